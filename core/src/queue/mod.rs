//! A work queue, which knows nothing of the connection that has it.

mod batch;
mod ring;
mod rules;
mod slot;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub(crate) use ring::{Progress, Ring, Span, Taken, between};
pub(crate) use rules::Rules;
pub(crate) use slot::Marks;
pub use slot::Slot;
