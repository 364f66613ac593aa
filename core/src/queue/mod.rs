//! Work queues, which know nothing of the connections that use them.

mod batch;
mod ring;
mod rules;
mod shared;
mod slot;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub(crate) use ring::{Progress, Ring, Span, Taken, between};
pub(crate) use rules::Rules;
pub(crate) use shared::SharedReceives;
pub use shared::{SharedQueue, SharedQueueConfig};
pub(crate) use slot::Marks;
pub use slot::Slot;
