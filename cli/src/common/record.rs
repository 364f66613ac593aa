//! `--record`, for any subcommand that has an endpoint.

use std::path::PathBuf;

use verbatim_rdma::Endpoint;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::trace::{Recorder, Recording, printable};

use super::{Context, Result};

#[derive(Debug, clap::Args)]
pub struct Record {
    /// Write a trace to FILE, for `verbatim replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep private data and the bytes that arrive in the trace too
    #[arg(long, requires = "record")]
    record_payloads: bool,
}

impl Record {
    /// `endpoint` must be unused. Keep the result until the endpoint has been dropped.
    pub fn start<B: Backend>(&self, endpoint: &mut Endpoint<B>, name: &str) -> Result<Watch> {
        let Some(path) = &self.record else { return Ok(Watch(None)) };
        let shown = printable(&path.to_string_lossy());
        let recorder = Recorder::create(path).context(format_args!("recording to {shown}"))?;
        let recording = endpoint.record(recorder.name(name).payloads(self.record_payloads))?;
        Ok(Watch(Some((shown, recording))))
    }
}

/// Warns, when it is dropped, of a recording that stopped early. That fails no command.
pub struct Watch(Option<(String, Recording)>);

impl Drop for Watch {
    fn drop(&mut self) {
        use std::io::{Write, stderr};

        if let Some((path, recording)) = &self.0
            && let Some(error) = recording.failure()
        {
            let _ = writeln!(stderr(), "warning: the trace in {path} is cut off: {error}");
        }
    }
}
