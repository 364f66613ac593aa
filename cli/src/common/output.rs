//! Results, for people or for programs.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde::Serialize;

use super::{Context, Result};

/// Standard output. Use it instead of `println!`, which panics once the reader has gone.
#[derive(Debug, Clone, Copy)]
pub struct Output {
    json: bool,
}

impl Output {
    pub const fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints a result, as its text or as one line of JSON, and ends the line.
    pub fn print(self, result: &(impl Display + Serialize)) -> Result {
        let mut stdout = io::stdout().lock();
        let written = if self.json {
            serde_json::to_writer(&mut stdout, result).map_err(io::Error::from)
        } else {
            write!(stdout, "{result}")
        };
        match written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()) {
            // The reader has all that it wants, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("writing to standard output"),
        }
    }
}

/// Bytes from a peer, shown so that they cannot steer a terminal. Padding is left out.
#[derive(Debug)]
pub struct Text<'a>(pub &'a [u8]);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.0.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        self.0[..end].escape_ascii().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_peers_text_loses_its_padding_and_its_control_characters() {
        assert_eq!(super::Text(b"no\x1b[2J\n\0\0").to_string(), r"no\x1b[2J\n");
    }
}
