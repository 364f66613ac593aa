//! `verbatim doctor`: `facts` looks at the host, `diagnosis` judges, and `report` shows both.

mod diagnosis;
mod facts;
mod report;
mod sockets;
#[cfg(test)]
mod tests;

use self::diagnosis::Severity;
use self::facts::Facts;
use self::report::Report;
use crate::common::{BackendKind, Failure, Output, Result};

/// Show this host's devices, ports, GIDs and limits, what would be chosen, and what is wrong
#[derive(Debug, clap::Args)]
pub struct Doctor {
    /// Which backend to check
    #[arg(long, value_enum, default_value_t)]
    backend: BackendKind,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result {
        if self.backend == BackendKind::Tcp {
            return sockets::run(output);
        }
        let report = Report::new(&Facts::gather());
        output.print(&report)?;
        let fault = report.findings.iter().find(|finding| finding.severity == Severity::Fault);
        fault.map_or(Ok(()), |fault| {
            Err(Failure::new(&fault.problem, &fault.remedy).or(BackendKind::WITHOUT_A_DEVICE))
        })
    }
}
