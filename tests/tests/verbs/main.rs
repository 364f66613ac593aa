//! Endpoints on real verbs. These are ignored unless asked for, and run in the lab.

#[path = "../asynchronous/mod.rs"]
mod asynchronous;
mod channel;
mod channel_pair;
#[path = "../defaults/mod.rs"]
mod defaults;
mod futures;
mod rails;
mod raw;
mod safe_defaults;
mod scale;
