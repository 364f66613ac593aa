//! Flow control, at two levels.
//!
//! A [`Window`] counts posted receives, so that no SEND ever finds none. A channel empties each
//! packet as it arrives, so these credits come back whatever its user does, and control frames
//! always get through. A [`Budget`] counts the bytes that wait for the user, so a slow reader slows
//! its sender.
//!
//! ```
//! use verbatim_core::channel::credit::Window;
//!
//! let [mut ours, mut theirs] = [Window::new(4, 4); 2];
//! while theirs.vacancies() > 0 {
//!     theirs.post();
//! }
//! ours.open(theirs.advertise());
//!
//! // The last credit is kept for a packet that returns some.
//! let mut sent = 0;
//! while let Some(credits) = ours.depart() {
//!     theirs.arrive(credits)?;
//!     sent += 1;
//! }
//! assert_eq!(sent, 3);
//! # Ok::<(), verbatim_core::channel::wire::Violation>(())
//! ```

mod budget;
#[cfg(test)]
mod tests;
mod window;

pub use budget::Budget;
pub use window::Window;
