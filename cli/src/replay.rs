//! `verbatim replay`.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use serde::Serialize;
use verbatim_mock::replay::{Diagram, Replay, Timeline};
use verbatim_rdma::trace::{Damage, Ending, ReadError, printable};

use crate::common::{Context, Failure, Output, Result};

/// Run a trace through the engine again, and show its timeline and any divergence
#[derive(Debug, clap::Args)]
pub struct Rerun {
    /// A trace from --record or `Endpoint::record`, or - for standard input
    file: PathBuf,
    /// Draw the timeline as a Mermaid sequence diagram
    #[arg(long, conflicts_with = "json")]
    mermaid: bool,
    /// Show every operation, result and payload, and not only the control steps
    #[arg(long)]
    all: bool,
}

impl Rerun {
    pub fn run(self, output: Output) -> Result {
        let name = printable(&self.file.to_string_lossy());
        let source: Box<dyn BufRead> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(File::open(&self.file).context(&name)?)),
        };
        let mut timeline = Timeline::new(source).context(&name)?.everything(self.all);
        if self.mermaid {
            output.print(&Diagram::START)?;
        }
        let mut damage = None;
        for row in &mut timeline {
            match row {
                Ok(row) if self.mermaid => output.print(&Diagram(&row).to_string())?,
                Ok(row) => output.print(&row)?,
                Err(error) => damage = Some(error),
            }
        }
        let replay = timeline.replay();
        divergence(replay).context(&name)?;
        damage.map_or(Ok(()), Err).context(&name)?;
        let cut_after =
            if let Some(Ending::Cut { after }) = replay.ending() { Some(after) } else { None };
        let verdict = Verdict { release: replay.header().release.clone(), cut_after };
        if self.mermaid {
            output.print(&format!("    Note over P,D: {verdict}"))
        } else {
            output.print(&verdict)
        }
    }
}

fn divergence(replay: &Replay<impl BufRead>) -> Result {
    let Some(divergence) = replay.divergence() else { return Ok(()) };
    let remedy = match &replay.header().release {
        same if same == env!("CARGO_PKG_VERSION") => {
            "if the trace is as this build recorded it, report this as a bug, with the trace".into()
        }
        other => format!("replay it with release {:.40}, which recorded it", printable(other)),
    };
    Err(Failure::new(divergence, remedy))
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error.damage {
            Damage::Io(error) => error.into(),
            Damage::Syntax(_) if error.line == 1 => Self::new(error, "copy it afresh"),
            Damage::Syntax(_) | Damage::OutOfSequence { .. } | Damage::TooLong => {
                let good = error.line - 1;
                Self::new(error, format_args!("copy it afresh, or replay its first {good} lines"))
            }
            Damage::Empty | Damage::Foreign => {
                Self::new(error, "make a trace with `verbatim ping --record FILE`")
            }
            _ => Self::plain(error),
        }
    }
}

#[derive(Debug, Serialize)]
struct Verdict {
    release: String,
    cut_after: Option<u64>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("replayed without divergence")?;
        self.cut_after.iter().try_for_each(|line| {
            write!(f, ", up to line {line}, where the trace is cut off (a crash or a full disk)")
        })
    }
}
