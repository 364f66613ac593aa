//! Endpoints on the mock. These need only Rust.

#[path = "../asynchronous/mod.rs"]
mod asynchronous;
mod channel;
mod cost;
mod futures;
mod raw;
mod scale;
mod shortcuts;
mod trace;
