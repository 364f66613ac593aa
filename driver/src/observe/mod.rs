//! What looks at an endpoint and never acts on it.

mod counters;
mod history;
pub mod journal;
mod tap;
mod throttle;

pub use counters::{ConnectionCounters, Counters, DeviceCounters, Latency, Tally, Traffic};
pub use history::History;
pub(crate) use history::Moment;
#[cfg(feature = "trace")]
pub(crate) use tap::Scribe;
pub(crate) use tap::Tap;
pub(crate) use throttle::Throttle;
