//! Runs `verbatim bench` and its peers in alternating rounds, and judges each ratio.
//!
//! `tests/compare` installs the peers and starts this.

mod agent;
mod programs;
mod rows;
mod statistics;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use clap::{Parser, value_parser};

use self::agent::Remote;
use self::programs::Program;
use self::rows::{LOOPBACK_ROWS, ROWS, Row};
use self::statistics::{Estimate, Verdict};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const AGENT_PORT: u16 = 18_500;

#[derive(Parser)]
enum Role {
    /// Start each program's server when the other host asks, for one comparison
    Serve { address: IpAddr },
    /// Run the clients, and print the comparison
    Run(Run),
}

#[derive(clap::Args)]
struct Run {
    /// The server's address. A loopback address compares the TCP backend
    address: IpAddr,
    /// That address is this host's: run the servers too
    #[arg(long)]
    alone: bool,
    /// Rounds for every row. Fewer than 6 give no interval
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// Go on with the rows that are still inconclusive until this many seconds have passed in all
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Multiplies the number of messages. 1 suits emulation, and a NIC needs 100 or more
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    scale: u32,
    /// Only the rows that have this in their name
    #[arg(long, default_value = "")]
    only: String,
}

/// Each program's figure, by round.
type Figures = BTreeMap<Program, BTreeMap<u32, f64>>;

struct Judged {
    ours: f64,
    rival: Program,
    theirs: f64,
    ratio: Estimate,
    verdict: Verdict,
}

/// Holds a row against the rival that it does worst against, round by round. Their own medians
/// would not tell which that is, since the machine's speed drifts.
fn judge(row: &Row, figures: &Figures) -> Judged {
    let against = |&rival: &Program| {
        let pairs = (figures[&row.ours].iter())
            .filter_map(|(round, &ours)| Some((ours, *figures[&rival].get(round)?)));
        let estimate = |figure: fn((f64, f64)) -> f64| Estimate::of(pairs.clone().map(figure));
        let (ours, theirs) = (estimate(|it| it.0).median, estimate(|it| it.1).median);
        let ratio = estimate(|(ours, theirs)| ours / theirs);
        Judged { ours, rival, theirs, ratio, verdict: ratio.against(row.target) }
    };
    let all = row.rivals.iter().map(against);
    all.min_by(|a, b| a.ratio.median.total_cmp(&b.ratio.median)).expect("a row has a rival")
}

fn compare(run: &Run) -> Result {
    let all = if run.address.is_loopback() { LOOPBACK_ROWS } else { ROWS };
    let rows: Vec<&Row> = all.iter().filter(|row| row.name.contains(&run.only)).collect();
    if rows.is_empty() {
        return Err("no row has that in its name".into());
    }
    let address = SocketAddr::new(run.address, AGENT_PORT);
    if run.alone {
        let listener = TcpListener::bind(address)?;
        std::thread::spawn(move || agent::serve(&listener).inspect_err(|it| eprintln!("{it}")));
    }
    let (mut remote, mut figures) = (Remote::connect(address)?, Figures::new());
    let end = Instant::now() + Duration::from_secs(run.seconds.min(u32::MAX.into()));
    for round in 0..1000 {
        let undecided = |row: &Row| judge(row, &figures).verdict == Verdict::Inconclusive;
        let open =
            rows.iter().filter(|it| round < run.rounds || (Instant::now() < end && undecided(it)));
        let mut programs = Vec::new();
        for &program in open.flat_map(|row| [&row.ours].into_iter().chain(row.rivals)) {
            if !programs.contains(&program) {
                programs.push(program);
            }
        }
        if programs.is_empty() {
            break;
        }
        // A drift in the machine's speed then favours each side as often as the other.
        if round % 2 == 1 {
            programs.reverse();
        }
        for program in programs {
            let (figure, remark) = remote.measure(program, run.scale)?;
            eprintln!("round {}: {program}: {figure:.1} {}{remark}", round + 1, program.unit());
            figures.entry(program).or_default().insert(round, figure);
        }
    }
    print(&rows, &figures);
    Ok(())
}

fn print(rows: &[&Row], figures: &Figures) {
    println!(
        "| work | Verbatim | beside | its figure | ratio | 95% interval | rounds | target | |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for row in rows {
        let Judged { ours, rival, theirs, ratio, verdict } = judge(row, figures);
        let Estimate { median, interval, count } = ratio;
        let interval =
            interval.map_or("none".into(), |(low, high)| format!("{low:.2} to {high:.2}"));
        let (name, unit, target) = (row.name, rival.unit(), row.target);
        println!(
            "| {name} | {ours:.1} {unit} | `{rival}` | {theirs:.1} | {median:.2} | {interval} \
             | {count} | {target} | {verdict} |"
        );
    }
}

fn main() -> std::process::ExitCode {
    let result = match Role::parse() {
        Role::Run(run) => compare(&run),
        Role::Serve { address } => TcpListener::bind((address, AGENT_PORT))
            .map_err(Into::into)
            .and_then(|listener| agent::serve(&listener)),
    };
    u8::from(result.inspect_err(|error| eprintln!("compare: {error}")).is_err()).into()
}
