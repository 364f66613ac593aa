//! The protocol alone, and the backend against a peer that is a bare socket. The shared suites run
//! on this backend in the workspace's `tests`.

mod cutting;
mod extensions;
mod frames;
mod handshakes;
mod machine;
mod peer;
mod peers;
mod refusals;
mod transfers;
mod tshark;
