//! Why a file cannot be read as a trace.

use std::io;

use super::{MAX_LINE, VERSION};

/// What is wrong with a trace, and where. Its message is safe to print, whatever the file holds.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {damage}")]
#[non_exhaustive]
pub struct ReadError {
    /// The line of the file, from 1.
    pub line: u64,
    /// What is wrong there.
    pub damage: Damage,
}

/// What is wrong with one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message covers its variant")]
pub enum Damage {
    #[error("reading failed: {0}")]
    Io(#[from] io::Error),
    #[error("the file is empty: nothing was recorded")]
    Empty,
    #[error("this is not a Verbatim trace, which starts with {{\"format\":\"verbatim-trace\"")]
    Foreign,
    #[error("the file is UTF-16, and a trace is UTF-8: convert it with `iconv -f utf-16 -t utf-8`")]
    Utf16,
    #[error("its lines end in a bare CR: convert them with `tr '\\r' '\\n'`")]
    BareCarriageReturns,
    #[error("the file is compressed: unpack it first")]
    Compressed,
    #[error(
        "the trace has format version {0}, and this release reads up to {VERSION}: use a newer one"
    )]
    Newer(u64),
    #[error("the line is longer than {} MiB, which none in a trace is", MAX_LINE >> 20)]
    TooLong,
    #[error("the line is damaged: {0}")]
    Syntax(String),
    #[error("this is record {found}, where {expected} is due: lines were removed, added or moved")]
    OutOfSequence { expected: u64, found: u64 },
    #[error("the trace has ended, yet the file goes on: keep each trace in a file of its own")]
    AfterEnd,
}
