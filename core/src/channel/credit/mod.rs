//! Flow control, at two levels.
//!
//! A [`Window`] counts posted receives, so that no SEND ever finds none. A channel empties each
//! packet as it arrives, so these credits come back whatever its user does, and control frames
//! always get through. A [`Budget`] counts the bytes that wait for the user, so a slow reader slows
//! its sender.

mod budget;
#[cfg(test)]
mod tests;
mod window;

pub use budget::Budget;
pub use window::Window;
