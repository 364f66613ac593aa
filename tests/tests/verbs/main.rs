//! Endpoints on real verbs. These are ignored unless asked for, and run in the lab.

#[path = "../asynchronous/mod.rs"]
mod asynchronous;
mod channel;
mod channel_pair;
mod futures;
mod raw;
mod scale;
