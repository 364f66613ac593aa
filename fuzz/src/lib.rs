//! The bodies of the fuzz targets. Each takes any bytes, and panics on a finding.
//!
//! `docs/fuzzing.md` says what each one checks and how to run it.

#![forbid(unsafe_code)]

mod bench;
#[cfg(test)]
mod corpus;
mod dice;
mod engine;
#[path = "../../core/tests/machines/executor.rs"]
mod executor;
mod frames;
mod handshake;
mod iwarp;
mod simulation;
mod trace;

pub use engine::engine;
pub use frames::frames;
pub use handshake::handshake;
pub use iwarp::iwarp;
pub use simulation::{channels, lifecycle};
pub use trace::trace;

/// Makes a target of a body. Built without cargo-fuzz, it runs the files that it is given.
#[macro_export]
macro_rules! target {
    ($body:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $crate::$body(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let mut paths = std::env::args_os().skip(1);
            paths.try_for_each(|path| std::fs::read(path).map(|bytes| $crate::$body(&bytes)))
        }
    };
}
