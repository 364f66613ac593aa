//! Writing a trace, without ever getting in the connection's way.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, process};

use serde::Serialize;
use verbatim_core::id::ConnectionId;
use verbatim_core::{Engine, EngineConfig, Event, Input, Redactor};

use super::line::{End, FORMAT, Line, Payload};
use super::{Header, MAX_LINE, VERSION};
use crate::Opcode;
use crate::journal::{Answer, Entry};
use crate::observe::Scribe;

/// An endpoint that never rests writes whenever it has this much.
const BUFFER: usize = 64 << 10;

/// Where a trace goes, and what it holds.
///
/// Lines are written on the endpoint's thread: whenever it has nothing else to do, when a connection
/// ends, and otherwise every 64 KiB. So the sink needs no buffer of its own, and should not stall.
#[derive(derive_more::Debug)]
#[must_use]
#[debug("Recorder {{ name: {name:?}, .. }}")]
pub struct Recorder {
    sink: Box<dyn Write + Send>,
    name: String,
    payloads: bool,
}

impl Recorder {
    /// Records to `sink`.
    pub fn new(sink: impl Write + Send + 'static) -> Self {
        Self { sink: Box::new(sink), name: String::new(), payloads: false }
    }

    /// Records to the file at `path`, in place of what it held. Only its owner can read a new one,
    /// since a trace has addresses and remote keys.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path)
            .map(Self::new)
    }

    /// What to call the endpoint (nothing).
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Keeps private data, and the first MiB of each message that arrives (off).
    pub const fn payloads(mut self, keep: bool) -> Self {
        self.payloads = keep;
        self
    }

    /// Starts the trace of an engine that you run yourself, and made from `config` and `seed`.
    pub fn start(self, config: EngineConfig, seed: u64) -> Writer {
        let Self { sink, name, payloads } = self;
        let mut writer = Writer {
            sink: Some(sink),
            buffer: Vec::new(),
            lines: 1,
            redactor: (!payloads).then(Redactor::default),
            recording: Recording(Arc::default()),
            process: process::id(),
        };
        let (format, release) = (FORMAT.into(), env!("CARGO_PKG_VERSION").into());
        writer.append(&Header { format, version: VERSION, release, name, payloads, seed, config });
        writer.flush();
        writer
    }
}

/// Tells how a recording went, even after its endpoint has been dropped.
#[derive(Debug, Clone)]
pub struct Recording(Arc<OnceLock<io::Error>>);

impl Recording {
    /// What stopped it early. The trace then replays up to that point.
    pub fn failure(&self) -> Option<&io::Error> {
        self.0.get()
    }
}

/// A trace that is being written. Without [`finish`](Self::finish), it reads as cut off.
#[derive(derive_more::Debug)]
#[debug("Writer {{ lines: {lines}, .. }}")]
pub struct Writer {
    /// Gone once it has failed or the trace has ended.
    sink: Option<Box<dyn Write + Send>>,
    buffer: Vec<u8>,
    lines: u64,
    redactor: Option<Redactor>,
    recording: Recording,
    process: u32,
}

impl Writer {
    /// The handle that tells of a failure.
    pub fn recording(&self) -> Recording {
        self.recording.clone()
    }

    /// Adds what went into the engine or came out.
    pub fn push(&mut self, entry: Entry) {
        self.entry(entry, None);
    }

    /// Adds a line of your own.
    pub fn annotate(&mut self, text: impl fmt::Display) {
        self.note(text.to_string());
    }

    /// Ends the trace of `engine`.
    pub fn finish(mut self, engine: &Engine) {
        Scribe::finish(&mut self, engine);
    }

    fn line(&mut self, line: Line) {
        self.lines += 1;
        self.append(&Line { n: self.lines, ..line });
        if self.buffer.len() >= BUFFER {
            self.flush();
        }
    }

    fn append(&mut self, line: &impl Serialize) {
        if self.sink.is_none() {
            return;
        }
        let start = self.buffer.len();
        let error = match serde_json::to_writer(&mut self.buffer, line) {
            Ok(()) if self.buffer.len() - start <= MAX_LINE => return self.buffer.push(b'\n'),
            Ok(()) => io::Error::other("a line of the trace would be longer than 16 MiB"),
            Err(error) => error.into(),
        };
        self.buffer.truncate(start);
        self.flush();
        self.stop(error);
    }

    fn flush(&mut self) {
        // A forked child has a copy of lines that its parent will write.
        if let Some(sink) = &mut self.sink
            && !self.buffer.is_empty()
            && self.process == process::id()
            && let Err(error) = sink.write_all(&self.buffer).and_then(|()| sink.flush())
        {
            self.stop(error);
        }
        self.buffer.clear();
        self.buffer.shrink_to(2 * BUFFER);
    }

    fn stop(&mut self, error: io::Error) {
        tracing::warn!(%error, "the recording has stopped");
        self.sink = None;
        self.recording.0.get_or_init(|| error);
    }
}

impl Scribe for Writer {
    fn entry(&mut self, mut entry: Entry, on: Option<ConnectionId>) {
        if self.sink.is_none() {
            return;
        }
        if let Some(redactor) = &mut self.redactor {
            match &mut entry {
                Entry::Input(input, _) => redactor.input(input),
                Entry::Action(_, action) => redactor.action(action),
                Entry::Event(event) => redactor.event(event),
                _ => {}
            }
        }
        // A program may well exit on this news without polling again.
        let urgent = matches!(entry, Entry::Event(Event::Ended { .. }));
        let blank = Line { on, ..Line::default() };
        self.line(match entry {
            Entry::Input(Input::Tick { now }, _) => Line { time: Some(now), ..blank },
            Entry::Input(input, answer) => {
                let refused = answer.as_ref().err().copied();
                let reply = answer.ok().filter(|reply| *reply != Answer::done(&input));
                Line { input: Some(input), reply, refused, ..blank }
            }
            Entry::Action(ticket, action) => {
                Line { ticket: Some(ticket), action: Some(action), ..blank }
            }
            Entry::Event(event) => Line { event: Some(event), ..blank },
            Entry::Lent(_) | Entry::Told(_) | Entry::Touched(..) => return,
        });
        if urgent {
            self.flush();
        }
    }

    fn wants_payloads(&self) -> bool {
        self.sink.is_some() && self.redactor.is_none()
    }

    fn payload(&mut self, connection: ConnectionId, opcode: Opcode, bytes: Vec<u8>) {
        let payload = Some(Payload { opcode, bytes });
        self.line(Line { on: Some(connection), payload, ..Line::default() });
    }

    fn note(&mut self, text: String) {
        self.line(Line { note: Some(text), ..Line::default() });
    }

    fn rest(&mut self) {
        self.flush();
    }

    fn finish(&mut self, engine: &Engine) {
        let drained = !engine.has_actions() && !engine.has_events();
        self.line(Line { end: Some(End { drained }), ..Line::default() });
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Answer {
    /// The reply to `input` that a line leaves out.
    pub(super) const fn done(input: &Input<'_>) -> Self {
        match input {
            Input::Channel(_) => Self::Channel(verbatim_core::channel::Reply::Done),
            _ => Self::Done,
        }
    }
}
