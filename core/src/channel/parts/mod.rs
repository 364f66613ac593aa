//! The parts that a channel is assembled from. None knows of the connection or of another part.

mod blocks;
mod loans;
mod outgoing;
mod queue;
mod spares;
mod table;
mod transfers;
mod turn;

pub(super) use blocks::{Blocks, Direction, Kind};
pub(super) use loans::{Loan, Stage};
pub(super) use outgoing::{Cargo, Outgoing};
pub(super) use queue::Queue;
pub(super) use spares::Spares;
pub(super) use table::Table;
pub(super) use transfers::{Source, Transfer, Transfers};
pub(super) use turn::Turn;
