//! A replay as rows for people.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::BufRead;

use serde::Serialize;
use verbatim_core::Input;
use verbatim_core::id::ConnectionId;
use verbatim_core::time::Instant;
use verbatim_core::work::{Opcode, Status};
use verbatim_rdma::journal::{Answer, Entry};
use verbatim_rdma::trace::{Body, ReadError, Record};

use super::describe::{Weight, describe, weight};
use super::{Replay, words};

/// Who speaks to whom in a [`Row`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RowKind {
    /// The program calls the engine.
    Call,
    /// The engine tells the device to do something.
    Action,
    /// The device answers.
    Result,
    /// The network or the device speaks unasked.
    Notice,
    /// The engine tells the program.
    Event,
    /// A summary of the data path since the row before.
    Traffic,
    /// The program's own remark, a payload, or a line that this release cannot decode.
    Note,
    /// The replay diverges at this line, and the rows from here on are only as recorded.
    Divergence,
}

/// One line of a timeline. Its text is safe to print, whatever the trace holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its line in the trace.
    pub line: u64,
    /// The time on the recorded clock.
    #[serde(rename = "time_ns")]
    pub time: Instant,
    /// The connection or listener that it is about, or nothing.
    pub subject: String,
    /// Who speaks to whom.
    pub kind: RowKind,
    /// What is said.
    pub text: String,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}", self.kind).to_lowercase();
        let Self { line, time, subject, text, .. } = self;
        write!(f, "{line:>6} {:>12}  {subject:<5} {kind:<7} {text}", time.to_string())
    }
}

/// What the data path did between two rows.
#[derive(Debug, Default)]
struct Traffic {
    latest: (u64, Instant),
    posted: [u64; Opcode::ALL.len()],
    completed: u64,
    flushed: u64,
}

impl Traffic {
    fn count(&mut self, entry: &Entry) {
        match entry {
            Entry::Input(_, Ok(Answer::Post(_, requests))) => {
                for (request, _) in requests {
                    self.posted[request.opcode as usize] += 1;
                }
            }
            Entry::Input(Input::Completion(it), _) if it.status == Status::FLUSHED => {
                self.flushed += 1
            }
            _ => self.completed += 1,
        }
    }

    fn into_row(self) -> Row {
        let plural = |count: u64| if count == 1 { "" } else { "s" };
        let several = |opcode: &Opcode, count| match opcode.to_string().split_once(' ') {
            Some((noun, rest)) => format!("{noun}{} {rest}", plural(count)),
            None => format!("{opcode}{}", plural(count)),
        };
        let posted = Opcode::ALL
            .iter()
            .zip(self.posted)
            .map(|(it, n)| (n, format!("{} posted", several(it, n))));
        let rest = [
            (self.completed, format!("completion{}", plural(self.completed))),
            (self.flushed, "flushed".into()),
        ];
        let parts = posted.chain(rest).filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, what)| format!("{count} {what}")).collect();
        let ((line, time), text) = (self.latest, parts.join(", "));
        Row { line, time, subject: String::new(), kind: RowKind::Traffic, text }
    }
}

/// The rows of a trace: each control step and failure, with the data path summed up between them.
///
/// It goes on after a divergence, so it shows a trace of any release to its end.
#[derive(Debug)]
pub struct Timeline<R> {
    replay: Replay<R>,
    everything: bool,
    /// By slot, since the device knows a connection only by its attempt.
    connections: BTreeMap<usize, ConnectionId>,
    traffic: Option<Traffic>,
    ready: VecDeque<Result<Row, ReadError>>,
}

impl<R: BufRead> Timeline<R> {
    /// Reads the header.
    ///
    /// # Errors
    ///
    /// As for [`Replay::new`].
    pub fn new(source: R) -> Result<Self, ReadError> {
        Ok(Self {
            replay: Replay::new(source)?,
            everything: false,
            connections: BTreeMap::new(),
            traffic: None,
            ready: VecDeque::new(),
        })
    }

    /// Gives every operation, result and payload a row of its own (off).
    #[must_use]
    pub const fn everything(mut self, everything: bool) -> Self {
        self.everything = everything;
        self
    }

    /// The replay, for its header, its ending and its divergence.
    pub const fn replay(&self) -> &Replay<R> {
        &self.replay
    }

    fn take(&mut self, record: &Record) {
        let diverges = self.replay.divergence().is_some_and(|it| it.line == record.line);
        if diverges {
            let text = "from here on, the rows are only as recorded";
            self.show(record, String::new(), RowKind::Divergence, text);
        }
        let source = record.source.map(|id| id.to_string());
        match &record.body {
            Body::Entry(entry) => {
                if let Entry::Input(_, Ok(Answer::Connection(id))) = entry {
                    self.connections.insert(id.slot(), *id);
                }
                match weight(entry) {
                    _ if matches!(entry, Entry::Input(Input::Tick { .. }, _)) => {}
                    Weight::Traffic if !self.everything && !diverges => {
                        let traffic = self.traffic.get_or_insert_default();
                        traffic.latest = (record.line, record.time);
                        traffic.count(entry);
                    }
                    Weight::Detail if !self.everything && !diverges => {}
                    _ => {
                        let (kind, text) = describe(entry);
                        let subject = source.or_else(|| self.subject(entry)).unwrap_or_default();
                        self.show(record, subject, kind, &text);
                    }
                }
            }
            Body::Payload { opcode, bytes } if self.everything => {
                let text = format!("the {opcode} brought {}", words::quoted(bytes));
                self.show(record, source.unwrap_or_default(), RowKind::Note, &text);
            }
            Body::Note(text) => self.show(record, String::new(), RowKind::Note, text),
            Body::Unknown { json, .. } => {
                self.show(record, String::new(), RowKind::Note, &words::unknown(json));
            }
            _ => {}
        }
    }

    fn subject(&self, entry: &Entry) -> Option<String> {
        let of_slot = |slot: usize| self.connections.get(&slot).map(ConnectionId::to_string);
        let value = match entry {
            Entry::Input(Input::Completion(completion), _) => return of_slot(completion.id.slot()),
            Entry::Input(input, answer) => words::value((answer.as_ref().ok(), input)),
            Entry::Action(ticket, _) => words::value(ticket),
            Entry::Event(event) => words::value(event),
            _ => return None,
        };
        let name = words::first_name(&value)?;
        let slot = name.strip_prefix('a').and_then(|it| it.split('.').next()?.parse().ok());
        slot.and_then(of_slot).or_else(|| Some(name.into()))
    }

    fn show(&mut self, record: &Record, subject: String, kind: RowKind, text: &str) {
        self.sum_up();
        let text = words::clip(text, if self.everything { 2000 } else { 200 });
        self.ready.push_back(Ok(Row { line: record.line, time: record.time, subject, kind, text }));
    }

    fn sum_up(&mut self) {
        self.ready.extend(self.traffic.take().map(|traffic| Ok(traffic.into_row())));
    }
}

impl<R: BufRead> Iterator for Timeline<R> {
    type Item = Result<Row, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.replay.next() {
                Some(Ok(record)) => self.take(&record),
                last => {
                    self.sum_up();
                    self.ready.extend(last.and_then(Result::err).map(Err));
                    break;
                }
            }
        }
        self.ready.pop_front()
    }
}
