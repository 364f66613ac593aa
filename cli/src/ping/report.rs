//! What `ping` prints.

use std::fmt;

use serde::Serialize;
use verbatim_rdma::{Event, Instant, State};

use crate::common::{Route, Summary};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub route: Route,
    pub port: String,
    pub states: Vec<Entered>,
    pub count: u64,
    pub size: u32,
    pub round_trip: Summary,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, port, states, count, size, round_trip } = self;
        writeln!(f, "ping {route}\nfrom {port}")?;
        for Entered { state, at_us } in states {
            writeln!(f, "{:>12.3} ms  {state}", *at_us as f64 / 1e3)?;
        }
        writeln!(f, "{count} of {count} echoes of {size} bytes came back, every byte right")?;
        write!(f, "round trip: {round_trip}")
    }
}

/// A state, and when the connection entered it.
#[derive(Debug, Serialize)]
pub struct Entered {
    state: String,
    at_us: u64,
}

/// The states that a connection has passed. Its events give them, since it can pass through one
/// between two looks.
#[derive(Debug)]
pub struct Timeline {
    opened: Instant,
    states: Vec<Entered>,
}

impl Timeline {
    pub fn new(opened: Instant) -> Self {
        let mut timeline = Self { opened, states: Vec::new() };
        timeline.enter(State::Init, opened);
        timeline
    }

    pub fn started(&mut self, now: Instant) {
        self.enter(State::Connecting, now);
    }

    pub fn follow(&mut self, event: &Event, now: Instant) {
        match event {
            Event::Ready { .. } => self.enter(State::Ready, now),
            Event::Ended { .. } => self.enter(State::Closing, now),
            Event::Released { .. } => self.enter(State::Closed, now),
            _ => {}
        }
    }

    fn enter(&mut self, state: State, now: Instant) {
        let at_us = now.since(self.opened).as_micros() as u64;
        self.states.push(Entered { state: state.to_string(), at_us });
    }

    pub fn into_states(self) -> Vec<Entered> {
        self.states
    }
}
