//! `verbatim doctor`: `facts` looks at the host, `diagnosis` judges, `peer` tries the way to a
//! server, and `report` shows all that.

mod diagnosis;
mod facts;
mod peer;
mod report;
mod sockets;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::diagnosis::{Finding, Severity};
use self::facts::Facts;
use self::peer::Visit;
use self::report::Report;
use crate::common::{Address, BackendKind, Failure, Output, Result, Setup, seconds, visit};

/// Show this host's devices, ports, GIDs and limits, what would be chosen, and what is wrong
#[derive(Debug, clap::Args)]
pub struct Doctor {
    #[arg(value_name = "ADDR", help = "Also check the way to this `verbatim serve`")]
    address: Option<Address>,
    /// How to connect
    #[arg(long, value_enum, default_value_t, requires = "address")]
    setup: Setup,
    /// How long a connect may take
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = seconds)]
    #[arg(requires = "address")]
    timeout: Duration,
    /// Which backend to check
    #[arg(long, value_enum, default_value_t)]
    backend: BackendKind,
}

impl Doctor {
    pub fn run(self, output: Output) -> Result {
        let try_server =
            |address| visit(Some(address), self.backend, self.setup, Visit(self.timeout));
        if self.backend == BackendKind::Tcp {
            return sockets::run(self.address.as_ref().map(try_server).transpose()?, output);
        }
        let mut report = Report::new(&Facts::gather());
        let fault = report.findings.iter().find(|finding| finding.severity == Severity::Fault);
        let mut verdict = fault.map_or(Ok(()), |fault| {
            Err(Failure::new(&fault.problem, &fault.remedy).or(BackendKind::WITHOUT_A_DEVICE))
        });
        match self.address.as_ref().map(try_server).transpose() {
            Ok(route) => report.reached = route,
            Err(failure) => {
                let (problem, remedy) = failure.clone().into_parts();
                let (severity, remedy) = (Severity::Fault, remedy.unwrap_or_default());
                report.findings.push(Finding { severity, problem, remedy });
                verdict = verdict.and(Err(failure));
            }
        }
        output.print(&report).and(verdict)
    }
}
