//! What the tests in this package share.

pub mod channel;
pub mod loopback;
pub mod scale;
pub mod workload;
