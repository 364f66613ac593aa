//! The `verbatim` command. Each subcommand has a module, and `common` holds what they share.

#![forbid(unsafe_code)]

mod bench;
mod common;
mod doctor;
mod ping;
mod replay;
mod serve;
mod sim;
mod size;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

use crate::common::Output;

/// Checks, measures and simulates RDMA connections.
///
/// The exit status is 0 on success, 1 on failure and 2 on wrong usage.
#[derive(Debug, Parser)]
#[command(name = "verbatim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    /// Log to stderr: failed peers; twice for each state change; three times for each action
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Debug, Subcommand)]
enum Command {
    Serve(serve::Serve),
    Ping(ping::Ping),
    Replay(replay::Rerun),
    Doctor(doctor::Doctor),
    Sim(sim::Sim),
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    log_to_stderr(cli.verbose);
    let output = Output::new(cli.json);
    let result = match cli.command {
        Command::Serve(serve) => serve.run(output),
        Command::Ping(ping) => ping.run(output),
        Command::Replay(replay) => replay.run(output),
        Command::Doctor(doctor) => doctor.run(output),
        Command::Sim(sim) => sim.run(output),
        Command::Bench(bench) => bench.run(output),
    };
    result.map_or_else(
        |failure| {
            // If stderr is gone too, the status is all that is left to say it with.
            let _ = writeln!(io::stderr(), "{failure}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn log_to_stderr(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    log.with_max_level(level).with_target(false).init();
}
