//! The machines, driven through an `Engine` with nothing else around it.

mod alone;
mod completing;
mod executor;
mod exposing;
mod listening;
mod out_of_band;
mod posting;
mod redaction;
mod retrying;
mod rig;
mod runs;
mod setting_up;
mod sharing;
mod tearing_down;
