//! Reading each endpoint's journal: for the checkers, the summary and the trace.

use std::fmt;

use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::{Event as Told, Input, State};
use verbatim_rdma::journal::Entry;
use verbatim_rdma::{Event, Instant};

use super::run::Run;
use super::{Mark, NodeId, Summary};
use crate::Breach;
use crate::check::contract;

/// The lines of a trace, if one is kept.
pub(super) struct Log(pub Option<Vec<String>>);

impl Log {
    pub fn write(&mut self, now: Instant, node: Option<NodeId>, text: fmt::Arguments<'_>) {
        if let Some(lines) = &mut self.0 {
            let who = node.map(|node| node.to_string()).unwrap_or_default();
            let text: String = text.to_string().chars().take(160).collect();
            lines.push(format!("{:>12} {who:7} {text}", now.to_string()));
        }
    }

    pub fn event(&mut self, now: Instant, node: NodeId, event: &Event) {
        let mut write = |text: fmt::Arguments<'_>| self.write(now, Some(node), text);
        match event {
            Event::Setup { connection, .. } => write(format_args!("{connection} Setup")),
            Event::Descriptor { connection, .. } => write(format_args!("{connection} Descriptor")),
            Event::Ready { connection, .. } => write(format_args!("{connection} Ready")),
            Event::Completed { connection, opcode, result: Ok(moved), .. } => {
                write(format_args!("{connection} {opcode} of {} bytes", moved.length));
            }
            Event::Completed { connection, opcode, result: Err(error), .. } => {
                write(format_args!("{connection} {opcode} failed: {error}"));
            }
            Event::Ended { connection, cause, .. } => {
                write(format_args!("{connection} Ended: {cause}"))
            }
            Event::Released { connection, leaked, .. } => {
                write(format_args!("{connection} Released, having leaked {leaked}"));
            }
            Event::Incoming(incoming) => write(format_args!("Incoming from {}", incoming.peer())),
            other => write(format_args!("{other:?}")),
        }
    }

    /// Shows what the program did to its connections, and the bad news that its events explain.
    fn entry(&mut self, now: Instant, node: NodeId, entry: &Entry) {
        let Entry::Input(input, _) = entry else { return };
        let mut write = |text: fmt::Arguments<'_>| self.write(now, Some(node), text);
        match input {
            Input::Outcome { outcome: Err(failure), .. } | Input::PostFailed { failure, .. } => {
                write(format_args!("  {failure}"));
            }
            Input::Notice(Notice::Cm { attempt, event }) => match event {
                CmEvent::AddressResolved { .. }
                | CmEvent::RouteResolved
                | CmEvent::ConnectResponse(_)
                | CmEvent::Established(_)
                | CmEvent::TimewaitExit => {}
                CmEvent::Rejected { status, .. } => {
                    write(format_args!("  {attempt} Rejected ({status})"))
                }
                _ => write(format_args!("  {attempt} {event:?}")),
            },
            Input::Notice(Notice::Request { .. } | Notice::Carrier(_)) => {}
            Input::Notice(notice) => write(format_args!("  {notice:?}")),
            Input::Post { connection, work, .. } => {
                write(format_args!("  {connection} posts a {}", work.opcode))
            }
            Input::Close { .. }
            | Input::Cancel { .. }
            | Input::Remove { .. }
            | Input::Start { .. } => {
                write(format_args!("  {input:?}"));
            }
            _ => {}
        }
    }
}

impl Run<'_> {
    /// Checks all that an endpoint has done since the last time. The network has not moved since.
    pub fn watch(&mut self, index: usize) -> Result<(), Breach> {
        let Some(live) = &mut self.lives[index] else { return Ok(()) };
        let journal: Vec<_> = live.resident.with(|endpoint| endpoint.take_journal().collect());
        let (fabric, summary) = (self.network.lock(), &mut self.commons.lock().summary);
        for entry in journal {
            self.log.entry(self.now, NodeId(index), &entry);
            live.shadow.follow(&entry, &fabric.world, &mut self.channels)?;
            tally(summary, &entry);
            if let (Some(inputs), Entry::Input(..)) = (&mut self.inputs, &entry) {
                inputs.insert((self.steps, index));
            }
            if let Entry::Input(input, _) = &entry
                && let Some(step) = live.shadow.checked.step_after(input)
            {
                summary.count(Mark::Step(step), 1);
            }
        }
        contract(&fabric.world)
    }
}

fn tally(summary: &mut Summary, entry: &Entry) {
    let mut count = |mark| summary.count(mark, 1);
    match entry {
        Entry::Input(Input::Open { target, .. }, Ok(_)) => {
            count(Mark::State(if target.is_some() { State::Connecting } else { State::Init }));
        }
        Entry::Input(Input::Start { .. }, Ok(_)) => count(Mark::State(State::Connecting)),
        Entry::Event(Told::Ready { .. }) => count(Mark::State(State::Ready)),
        Entry::Event(Told::Ended { cause, .. }) => {
            count(Mark::State(State::Closing));
            count(Mark::Cause(cause.name()));
        }
        Entry::Event(Told::Released { leaked, retry_at, .. }) => {
            count(Mark::State(if retry_at.is_some() { State::Init } else { State::Closed }));
            if !leaked.is_empty() {
                count(Mark::Path("a leak was reported"));
            }
        }
        Entry::Event(Told::Interrupted { .. }) => {
            count(Mark::Path("a posted operation was interrupted"))
        }
        _ => {}
    }
}
