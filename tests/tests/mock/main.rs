//! Endpoints on the mock. These need only Rust.

#[path = "../asynchronous/mod.rs"]
mod asynchronous;
mod channel;
mod cost;
#[path = "../defaults/mod.rs"]
mod defaults;
mod futures;
mod rails;
mod raw;
mod safe_defaults;
mod scale;
mod simulated;
mod trace;
mod watching;
