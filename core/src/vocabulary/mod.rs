//! The plain data that passes between the machines and whoever runs them.

pub mod action;
mod atomic;
pub mod carrier;
pub mod device;
pub mod failure;
pub mod id;
mod key;
pub mod notice;
mod obstacle;
mod opcode;
pub mod time;
pub mod work;
