//! Registered memory, and who may touch it.
//!
//! A `Region` is one registration. A `Range` is a claim on part of one, and the region lives until
//! the last claim is gone. The public types are ranges with rules: a [`Buffer`] has its bytes to
//! itself, a [`SharedBuffer`] shares them and never writes, and an [`OpaqueBuffer`] never looks.
//!
//! Posting moves a range into the endpoint, so while a device may use it nobody else has it.

mod allocation;
mod buffer;
mod buffers;
mod domain;
mod exposed;
mod mirror;
mod opaque;
mod parts;
mod payload;
mod pins;
mod pool;
mod region;
mod shared;
mod slots;
mod word;

pub use allocation::Allocation;
pub use buffer::Buffer;
pub use buffers::Buffers;
pub(crate) use buffers::Segments;
pub use domain::Domain;
pub(crate) use domain::WeakDomain;
pub use exposed::{ExposedMemory, ExposedRegion};
pub(crate) use mirror::Mirrors;
pub use opaque::OpaqueBuffer;
pub(crate) use parts::{Parts, Span};
pub use payload::Payload;
pub(crate) use payload::copy;
pub(crate) use pins::Pin;
pub use pool::Pool;
pub use shared::SharedBuffer;
pub use word::AtomicWord;
