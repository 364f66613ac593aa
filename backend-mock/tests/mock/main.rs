//! The mock and its kit, and Verbatim under them.

mod channels;
mod exploration;
mod found;
mod kit;
mod network;
mod pair;
mod scale;
mod sweeps;
mod world;
