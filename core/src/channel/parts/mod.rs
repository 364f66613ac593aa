//! The parts that a channel is assembled from. None knows of the connection or of another part.

mod blocks;
mod layout;
mod opening;
mod outgoing;
mod queue;
mod spares;
mod transfers;
mod turn;

pub(super) use blocks::{Blocks, Direction, Kind};
pub(super) use layout::Layout;
pub(super) use opening::{Opening, Standing};
pub(super) use outgoing::{Body, Cargo, Home, Outgoing};
pub(super) use queue::Queue;
pub(super) use spares::Spares;
pub(super) use transfers::{Source, Transfer, Transfers};
pub(super) use turn::Turn;

pub(super) use crate::table::Table;
