//! What two sides tell each other to connect without rdma_cm.

mod descriptor;
mod message;
mod reader;
#[cfg(test)]
mod tests;
mod veil;

pub(crate) use descriptor::MAX_24_BITS;
pub use descriptor::{Descriptor, DescriptorError};
pub use message::HandshakeError;
// The bytes are a promise, but these types are not: they will grow with the protocol.
pub use message::{MAX_BODY, Message, VERSION};
pub use reader::Reader;
pub(crate) use veil::Veil;
