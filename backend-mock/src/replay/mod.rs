//! Running a recorded [trace](verbatim_rdma::trace) again, on any machine.
//!
//! - [`check`] and [`Replay`] give its inputs to a fresh engine, and compare every output.
//! - [`Timeline`] does the same and describes it, and [`Diagram`] draws that.
//! - [`play`] runs your program against what the recorded device and peer did.
//!
//! ```
//! use verbatim_mock::replay::{Tape, check};
//! use verbatim_mock::{Network, Profile};
//! use verbatim_rdma::trace::Recorder;
//! use verbatim_rdma::{Config, Endpoint};
//!
//! let (host, tape) = (Network::new(1).host(Profile::Roce), Tape::new());
//! let mut endpoint = Endpoint::new(host.backend())?;
//! endpoint.record(Recorder::new(tape.clone()))?;
//! endpoint.connect(host.address(7471), Config::new())?;
//! drop(endpoint);
//!
//! check(&tape.bytes()[..])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod describe;
mod diagram;
mod player;
mod script;
mod stage;
mod timeline;
mod words;

use std::io::{self, BufRead};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbatim_core::{Engine, Redactor};
use verbatim_rdma::journal::{Answer, Entry};
use verbatim_rdma::trace::{Body, Ending, Header, ReadError, Reader, Record};

pub use diagram::Diagram;
pub use player::{Player, play};
pub use timeline::{Row, RowKind, Timeline};

/// Why a trace did not replay.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Something else happened this time.
    #[error(transparent)]
    Diverged(#[from] Divergence),
}

/// The first place where a replay differs from its trace. Its text is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: the replay diverges\n  recorded: {recorded}\n  replayed: {replayed}")]
#[non_exhaustive]
pub struct Divergence {
    /// The line of the file, from 1.
    pub line: u64,
    /// What that line says.
    pub recorded: String,
    /// What happened instead.
    pub replayed: String,
}

/// Replays all of a trace, and says how it ends.
///
/// # Errors
///
/// With the first line that is damaged or diverges.
pub fn check(source: impl BufRead) -> Result<Ending, Error> {
    let mut replay = Replay::new(source)?;
    while let Some(record) = replay.next() {
        record?;
        if let Some(divergence) = replay.divergence.take() {
            return Err(divergence.into());
        }
    }
    Ok(replay.ending().unwrap_or(Ending::Whole))
}

/// The records of a trace, each held against a fresh engine as it is read.
///
/// After a divergence the records still come, and the engine stays as it was then.
#[derive(Debug)]
pub struct Replay<R> {
    reader: Reader<R>,
    engine: Engine,
    /// An output must be redacted as the recorded one was.
    redactor: Option<Redactor>,
    divergence: Option<Divergence>,
}

impl<R: BufRead> Replay<R> {
    /// Reads the header.
    ///
    /// # Errors
    ///
    /// As for [`Reader::new`].
    pub fn new(source: R) -> Result<Self, ReadError> {
        let reader = Reader::new(source)?;
        let &Header { config, seed, payloads, .. } = reader.header();
        let redactor = (!payloads).then(Redactor::default);
        Ok(Self { reader, engine: Engine::new(config, seed), redactor, divergence: None })
    }

    /// The trace's first line.
    pub const fn header(&self) -> &Header {
        self.reader.header()
    }

    /// The engine, after the latest record.
    pub const fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The first divergence so far.
    pub const fn divergence(&self) -> Option<&Divergence> {
        self.divergence.as_ref()
    }

    /// How the trace ends, once all of it has been read without an error.
    pub const fn ending(&self) -> Option<Ending> {
        self.reader.ending()
    }

    fn next_action(&mut self) -> Option<Entry> {
        let (ticket, mut action) = self.engine.poll_action()?;
        self.redactor.iter_mut().for_each(|redactor| redactor.action(&mut action));
        Some(Entry::Action(ticket, action))
    }

    fn next_event(&mut self) -> Option<Entry> {
        let mut event = self.engine.poll_event()?;
        self.redactor.iter().for_each(|redactor| redactor.event(&mut event));
        Some(Entry::Event(event))
    }

    /// What was recorded and what was replayed, if they differ.
    fn compare(&mut self, body: &Body) -> Option<(String, String)> {
        let (recorded, replayed) = match body {
            Body::Entry(recorded @ Entry::Input(input, _)) => {
                let answer = self.engine.handle(input.clone()).map(Answer::from);
                (recorded, Some(Entry::Input(input.clone(), answer)))
            }
            Body::Entry(recorded @ Entry::Action(..)) => (recorded, self.next_action()),
            Body::Entry(recorded) => (recorded, self.next_event()),
            Body::End { drained: true } => {
                let extra = self.next_action().or_else(|| self.next_event())?;
                return Some(("the end".into(), words::entry(&extra)));
            }
            Body::Unknown { json, reason } => {
                let replayed = format!("nothing, since this release cannot decode it: {reason}");
                return Some((words::unknown(json), replayed));
            }
            _ => return None,
        };
        (replayed.as_ref() != Some(recorded)).then(|| {
            (words::entry(recorded), replayed.as_ref().map_or("nothing".into(), words::entry))
        })
    }
}

impl<R: BufRead> Iterator for Replay<R> {
    type Item = Result<Record, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.reader.next()?;
        if let Ok(Record { line, body, .. }) = &next
            && self.divergence.is_none()
            && let Some((recorded, replayed)) = self.compare(body)
        {
            self.divergence = Some(Divergence { line: *line, recorded, replayed });
        }
        Some(next)
    }
}

/// Memory to record to. Clones share it, so one can be read after another was given away.
#[derive(Debug, Clone, Default)]
pub struct Tape(Arc<Mutex<Vec<u8>>>);

impl Tape {
    /// An empty tape.
    pub fn new() -> Self {
        Self::default()
    }

    /// A copy of what has been written.
    pub fn bytes(&self) -> Vec<u8> {
        lock(&self.0).clone()
    }
}

impl io::Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
