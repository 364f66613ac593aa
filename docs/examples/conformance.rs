//! Runs the conformance suite on the device that has the given IP address, or with none on the mock.

#![forbid(unsafe_code)]

use std::error::Error;
use std::net::IpAddr;
use std::process::ExitCode;

use verbatim_docs::Choice;
use verbatim_mock::{Profile, pair};
use verbatim_rdma::conformance::{self, Report};

fn check() -> Result<Vec<(String, Report)>, Box<dyn Error + Send + Sync>> {
    let (backend, arguments) = Choice::from_arguments()?;
    let Some(address) = arguments.first() else {
        let on_mock = |&profile: &Profile| {
            let (server, client) = pair(profile);
            let address = server.address(0).ip();
            let report = conformance::run(|| server.backend(), || client.backend(), address);
            (format!("the mock's {profile}"), report)
        };
        return Ok(Profile::ALL.iter().map(on_mock).collect());
    };
    let address: IpAddr = address
        .parse()
        .map_err(|_| "usage: conformance [IP ADDRESS OF A DEVICE] [--backend verbs|tcp]")?;
    backend.open()?;
    let open = || backend.open().expect("it opened a moment ago");
    Ok(vec![(address.to_string(), conformance::run(open, open, address))])
}

fn main() -> ExitCode {
    match check() {
        Ok(reports) => {
            reports.iter().for_each(|(device, report)| println!("{report} on {device}"));
            ExitCode::from(u8::from(reports.iter().any(|(_, report)| !report.passed())))
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
