//! A trace as the device saw it: what it was asked, and what it then said.

use std::collections::{BTreeMap, VecDeque};
use std::io::BufRead;

use verbatim_core::action::{Action, Outcome};
use verbatim_core::failure::Failure;
use verbatim_core::id::Ticket;
use verbatim_core::notice::Notice;
use verbatim_core::time::Instant;
use verbatim_core::work::{Completion, Opcode, WorkRequest};
use verbatim_core::{Input, channel};
use verbatim_rdma::journal::{Answer, Entry};
use verbatim_rdma::trace::{Body, DROPPED, Reader, Record};

use super::{Divergence, Error, words};

/// How far it reads ahead, for the payload of a completion and for the failure of a post.
const CUES_AHEAD: usize = 4096;
const BYTES_AHEAD: usize = 64 << 20;

#[derive(Debug)]
pub(super) enum Cue {
    Time(Instant),
    /// The program was given an event, so it must have its turn before anything more happens.
    Pause,
    /// The endpoint must start this action.
    Action(Ticket, Action),
    /// The endpoint must post this request.
    Request(WorkRequest),
    Outcome(Ticket, Outcome),
    Notice(Notice),
    Completion(Completion),
}

/// A line, and the bytes on it.
type Payload = (u64, Vec<u8>);

pub(super) struct Script {
    /// Gone at the end of what can be played.
    reader: Option<Reader<Box<dyn BufRead + Send>>>,
    whole_packets: bool,
    /// Each with its line.
    pub cues: VecDeque<(u64, Cue)>,
    /// By the connection's slot and whether it was a read.
    payloads: BTreeMap<(usize, bool), VecDeque<Payload>>,
    payload_bytes: usize,
    /// By the id of the first request that the device did not take.
    pub refusals: BTreeMap<u64, Failure>,
    /// Why the cues end early.
    pub error: Option<Error>,
}

impl Script {
    pub fn new(reader: Reader<Box<dyn BufRead + Send>>) -> Self {
        let mut script = Self {
            whole_packets: reader.header().payloads,
            reader: Some(reader),
            cues: VecDeque::new(),
            payloads: BTreeMap::new(),
            payload_bytes: 0,
            refusals: BTreeMap::new(),
            error: None,
        };
        script.read_ahead();
        script
    }

    pub fn front(&self) -> Option<&Cue> {
        self.cues.front().map(|(_, cue)| cue)
    }

    pub fn pop(&mut self) -> Option<(u64, Cue)> {
        let cue = self.cues.pop_front();
        self.read_ahead();
        cue
    }

    /// The next cue that the device has a part in.
    pub fn next_deed(&self) -> Option<&(u64, Cue)> {
        self.cues.iter().find(|(_, cue)| !matches!(cue, Cue::Time(_) | Cue::Pause))
    }

    pub fn is_over(&self) -> bool {
        self.reader.is_none() && self.next_deed().is_none()
    }

    pub fn abandon(&mut self, divergence: Divergence) {
        (self.reader, self.error) = (None, Some(divergence.into()));
        self.cues.clear();
    }

    /// The bytes that the completion on `line` brought, if they were recorded.
    pub fn payload(&mut self, line: u64, slot: usize, read: bool) -> Option<Vec<u8>> {
        let waiting = self.payloads.get_mut(&(slot, read))?;
        loop {
            let (recorded_on, bytes) = waiting.pop_front()?;
            self.payload_bytes -= bytes.len();
            if recorded_on > line {
                return Some(bytes);
            }
        }
    }

    fn read_ahead(&mut self) {
        while self.cues.len() < if self.payload_bytes < BYTES_AHEAD { CUES_AHEAD } else { 2 } {
            match self.reader.as_mut().and_then(Iterator::next) {
                Some(Ok(record)) => self.take(record),
                Some(Err(error)) => self.error = Some(error.into()),
                None => return self.reader = None,
            }
        }
    }

    fn take(&mut self, record: Record) {
        let Record { line, source, body, .. } = record;
        let mut keep = |opcode: Opcode, bytes: Vec<u8>| {
            let key = (source.map_or(0, |id| id.slot()), opcode.is_answered());
            self.payload_bytes += bytes.len();
            self.payloads.entry(key).or_default().push_back((line, bytes));
        };
        let cue = match body {
            Body::Payload { opcode, bytes } => return keep(opcode, bytes),
            Body::Entry(Entry::Input(Input::Channel(channel::Input::Packet(packet)), _))
                if !self.whole_packets =>
            {
                return keep(Opcode::Receive, packet.bytes().to_vec());
            }
            Body::Entry(Entry::Input(_, Ok(Answer::Post(_, requests)))) => {
                return self.cues.extend(requests.into_iter().map(|it| (line, Cue::Request(it.0))));
            }
            Body::Entry(Entry::Input(input, _)) => match input {
                Input::Tick { now } => Cue::Time(now),
                Input::Outcome { ticket, outcome } => Cue::Outcome(ticket, outcome),
                Input::Notice(notice) => Cue::Notice(notice),
                Input::Completion(completion) => Cue::Completion(completion),
                Input::PostFailed { taken, failure, .. } => return self.refuse(taken, failure),
                _ => return,
            },
            // The endpoint keeps these to itself.
            Body::Entry(Entry::Action(
                _,
                Action::AllocateDomain { .. } | Action::ReleaseDomain { .. } | Action::Sweep,
            )) => return,
            Body::Entry(Entry::Action(ticket, action)) => Cue::Action(ticket, action),
            Body::Entry(_) => Cue::Pause,
            Body::Note(text) if text == DROPPED => return self.reader = None,
            Body::Unknown { json, reason } => {
                let replayed = format!("nothing, since this release cannot decode it: {reason}");
                let divergence = Divergence { line, recorded: words::unknown(&json), replayed };
                return (self.reader, self.error) = (None, Some(divergence.into()));
            }
            _ => return,
        };
        self.cues.push_back((line, cue));
    }

    /// Takes back the requests of the latest batch that the device did not take.
    fn refuse(&mut self, taken: u32, failure: Failure) {
        let latest = self.cues.back().map(|(line, _)| *line);
        let batch = self.cues.iter().rev().take_while(|(line, _)| Some(*line) == latest).count();
        let first = self.cues.len() - batch + taken as usize;
        if let Some((_, Cue::Request(request))) = self.cues.get(first) {
            self.refusals.insert(request.id.0, failure);
            self.cues.truncate(first);
        }
    }
}
