//! Reading a trace, one line at a time.
//!
//! A line has an envelope that no release will change (`n`, and the key that says what it is) and
//! a body made of the engine's types. A bad envelope is damage. A body that this release cannot
//! decode is not: it is handed on as text, so that any trace can still be shown.

use std::io::{BufRead, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;
use verbatim_core::Input;
use verbatim_core::id::ConnectionId;

use super::line::{FORMAT, Line};
use super::{Damage, Header, MAX_LINE, ReadError, VERSION, printable};
use crate::journal::{Answer, Entry};
use crate::{Instant, Opcode};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One line of a trace, after the header.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its line in the file, from 1.
    pub line: u64,
    /// The latest time that the engine had been told.
    pub time: Instant,
    /// The connection that a payload or a channel's packet arrived on.
    pub source: Option<ConnectionId>,
    /// What it says.
    pub body: Body,
}

/// What a [`Record`] says.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Body {
    /// Something went into the engine or came out.
    Entry(Entry),
    /// What a receive or read brought. For a channel, that is a whole packet.
    Payload { opcode: Opcode, bytes: Vec<u8> },
    /// A line of the program's own.
    Note(String),
    /// The recording was stopped. If it was `drained`, the engine had no output waiting.
    End { drained: bool },
    /// A line of valid `json` that this release cannot decode, for this printable `reason`.
    Unknown { json: String, reason: String },
}

/// How a trace ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The recording was stopped, or the endpoint dropped.
    Whole,
    /// The process died or the disk filled.
    Cut {
        /// The last line that is whole.
        after: u64,
    },
}

/// The records of a trace. It holds one line at a time, and yields nothing after an error.
///
/// It takes CRLF, a byte-order mark, blank lines, and a last line that is cut short.
#[derive(Debug)]
pub struct Reader<R> {
    lines: Lines<R>,
    header: Header,
    /// Of the latest record. It differs from the line where there are blank ones.
    number: u64,
    last_whole: u64,
    time: Instant,
    ended: bool,
    ending: Option<Ending>,
    failed: bool,
}

#[derive(Debug)]
struct Lines<R> {
    source: R,
    text: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// Moves to the next line that is not blank, if there is one.
    fn advance(&mut self) -> Result<bool, Damage> {
        loop {
            self.text.clear();
            self.number += 1;
            let room = (MAX_LINE + "\r\n".len()) as u64;
            let length = (&mut self.source).take(room).read_until(b'\n', &mut self.text)?;
            if self.number == 1 && self.text.starts_with(BYTE_ORDER_MARK) {
                self.text.drain(..BYTE_ORDER_MARK.len());
            }
            if length as u64 == room && !self.text.ends_with(b"\n") {
                return Err(Damage::TooLong);
            }
            // After a power cut, a file can end in zeros.
            if length == 0 || self.text.iter().any(|it| *it != 0 && !it.is_ascii_whitespace()) {
                return Ok(length > 0);
            }
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        let end = self.text.iter().rposition(|it| *it != 0 && !it.is_ascii_whitespace());
        serde_json::from_slice(&self.text[..end.map_or(0, |last| last + 1)])
    }

    fn header(&mut self) -> Result<Header, Damage> {
        #[derive(Deserialize)]
        struct Start {
            format: String,
            version: u64,
        }

        let found = self.advance();
        match self.text[..] {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
                return Err(Damage::Utf16);
            }
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(Damage::Compressed),
            _ if matches!(found, Err(Damage::TooLong)) => return Err(Damage::Foreign),
            _ if !found? => {
                self.number = 1;
                return Err(Damage::Empty);
            }
            _ => {}
        }
        let named = self.text.windows(FORMAT.len()).any(|it| it == FORMAT.as_bytes());
        match self.parse::<Start>() {
            Ok(Start { format, .. }) if format != FORMAT => Err(Damage::Foreign),
            Ok(Start { version, .. }) if version > VERSION => Err(Damage::Newer(version)),
            Err(_) if !named => Err(Damage::Foreign),
            Err(_) if self.text.windows(3).any(|it| it == b"}\r{") => {
                Err(Damage::BareCarriageReturns)
            }
            _ => self.parse().map_err(|error| Damage::Syntax(explain(&error))),
        }
    }
}

/// The parser's complaint, which may quote the file, and whose line is always 1.
fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
    let text = text.split_once(", expected one of").map_or(text, |(text, _)| text);
    let short: String = text.chars().take(120).collect();
    format!("{} at column {}", printable(&short), error.column())
}

impl Line {
    fn into_body(self) -> Option<Body> {
        let entry = match self {
            Self { time: Some(now), .. } => Entry::Input(Input::Tick { now }, Ok(Answer::Done)),
            Self { input: Some(input), reply, refused, .. } => {
                let reply = reply.unwrap_or(Answer::done(&input));
                Entry::Input(input, refused.map_or(Ok(reply), Err))
            }
            Self { ticket: Some(ticket), action: Some(action), .. } => {
                Entry::Action(ticket, action)
            }
            Self { event: Some(event), .. } => Entry::Event(event),
            Self { payload: Some(it), .. } => {
                return Some(Body::Payload { opcode: it.opcode, bytes: it.bytes });
            }
            Self { end: Some(end), .. } => return Some(Body::End { drained: end.drained }),
            Self { note, .. } => return note.map(Body::Note),
        };
        Some(Body::Entry(entry))
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    ///
    /// # Errors
    ///
    /// If `source` is not a trace, or is of a newer version of the format.
    pub fn new(source: R) -> Result<Self, ReadError> {
        let mut lines = Lines { source, text: Vec::new(), number: 0 };
        let header = lines.header().map_err(|damage| ReadError { line: lines.number, damage })?;
        Ok(Self {
            last_whole: lines.number,
            lines,
            header,
            number: 1,
            time: Instant::ZERO,
            ended: false,
            ending: None,
            failed: false,
        })
    }

    /// The first line.
    pub const fn header(&self) -> &Header {
        &self.header
    }

    /// How the trace ends, once all of it has been read without an error.
    pub const fn ending(&self) -> Option<Ending> {
        self.ending
    }

    fn read(&mut self) -> Result<Option<Record>, Damage> {
        if !self.lines.advance()? {
            return Ok(None);
        }
        if self.ended {
            return Err(Damage::AfterEnd);
        }
        let line = self.lines.number;
        let (found, source, body) = match self.decode() {
            Ok(decoded) => decoded,
            Err(error) if error.is_eof() && !self.lines.advance()? => return Ok(None),
            Err(error) => {
                self.lines.number = line;
                return Err(Damage::Syntax(explain(&error)));
            }
        };
        self.number += 1;
        if found != self.number {
            return Err(Damage::OutOfSequence { expected: self.number, found });
        }
        match body {
            Body::Entry(Entry::Input(Input::Tick { now }, _)) => self.time = self.time.max(now),
            Body::End { .. } => self.ended = true,
            _ => {}
        }
        self.last_whole = line;
        Ok(Some(Record { line, time: self.time, source, body }))
    }

    fn decode(&self) -> serde_json::Result<(u64, Option<ConnectionId>, Body)> {
        #[derive(Deserialize)]
        struct Envelope {
            n: u64,
        }

        // Serde would read a struct from an array too.
        if !self.lines.text.trim_ascii_start().starts_with(b"{") {
            self.lines.parse::<std::collections::BTreeMap<String, IgnoredAny>>()?;
        }
        let reason = match self.lines.parse::<Line>().map(|it| (it.n, it.on, it.into_body())) {
            Ok((number, source, Some(body))) => return Ok((number, source, body)),
            Ok(_) => "it is of no kind that this release knows".into(),
            Err(error) => explain(&error),
        };
        let Envelope { n } = self.lines.parse()?;
        let json = String::from_utf8_lossy(self.lines.text.trim_ascii()).into_owned();
        Ok((n, None, Body::Unknown { json, reason }))
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Record, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed || self.ending.is_some() {
            return None;
        }
        let next = self.read().map_err(|damage| ReadError { line: self.lines.number, damage });
        match next {
            Ok(Some(_)) => {}
            Ok(None) if self.ended => self.ending = Some(Ending::Whole),
            Ok(None) => self.ending = Some(Ending::Cut { after: self.last_whole }),
            Err(_) => self.failed = true,
        }
        next.transpose()
    }
}
