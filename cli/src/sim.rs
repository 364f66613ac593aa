//! `verbatim sim`: seeded fault runs of Verbatim's own scenarios, on the mock.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use verbatim_mock::scenarios;
use verbatim_mock::sim::{Plan, Simulation, Summary};

use crate::common::{Context, Failure, Output, Result};

/// Runs scenarios under faults on the mock, checks every promise, and says what was reached.
#[derive(Debug, Args)]
pub struct Sim {
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many seeds to run; each picks a scenario
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    runs: u64,
    /// Run only this scenario
    #[arg(long, value_name = "NAME", value_parser = names())]
    scenario: Option<String>,
    /// Run just this plan, as a failure prints it, and show its trace
    #[arg(long, requires = "scenario", conflicts_with_all = ["seed", "runs"])]
    plan: Option<Plan>,
    /// Write a trace of each endpoint of that run into this folder, for `verbatim replay`
    #[arg(long, value_name = "FOLDER", requires = "plan")]
    record: Option<PathBuf>,
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(scenarios::all().into_iter().map(|(name, _)| name))
}

impl Sim {
    pub fn run(self, output: Output) -> Result {
        let mut chosen = scenarios::all();
        chosen.retain(|(name, _)| self.scenario.as_deref().is_none_or(|only| only == *name));
        let (mut report, started) = (Report::default(), Instant::now());
        if let (Some(plan), [(name, simulation)]) = (&self.plan, &chosen[..]) {
            if let Some(folder) = &self.record {
                simulation
                    .record(plan, folder)
                    .context(format_args!("recording into {folder:?}"))?;
            }
            report.run(name, simulation, plan)?;
            (report.seed, report.trace) = (plan.seed(), simulation.trace(plan));
        } else {
            // It draws only on a terminal.
            let bar = ProgressBar::new(self.runs);
            let style =
                ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} runs, {eta} left");
            bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            let outcome = (0..self.runs).try_for_each(|run| {
                let seed = self.seed.wrapping_add(run);
                let (name, simulation) = &chosen[(seed % chosen.len() as u64) as usize];
                bar.inc(1);
                report.run(name, simulation, &simulation.plan(seed))
            });
            bar.finish_and_clear();
            outcome?;
            report.seed = self.seed;
        }
        output.print(&report.finish(started.elapsed().as_secs_f64()))
    }
}

#[derive(Debug, Default, Serialize)]
struct Report {
    seed: u64,
    runs: u64,
    steps: u64,
    seconds: f64,
    runs_per_second: f64,
    scenarios: BTreeMap<&'static str, u64>,
    reached: BTreeMap<&'static str, BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trace: Vec<String>,
    #[serde(skip)]
    summary: Summary,
}

impl Report {
    fn run(&mut self, name: &'static str, simulation: &Simulation, plan: &Plan) -> Result {
        let summary = simulation.run(plan).map_err(|mut failure| {
            failure.command = format!("verbatim sim --scenario {name} --plan {}", failure.plan);
            Failure::new(failure, "this is a fault in Verbatim: report it, with that command")
        })?;
        self.summary.add(&summary);
        *self.scenarios.entry(name).or_default() += 1;
        Ok(())
    }

    fn finish(mut self, seconds: f64) -> Self {
        (self.runs, self.steps) = (self.summary.runs(), self.summary.steps());
        (self.seconds, self.runs_per_second) = (seconds, self.runs as f64 / seconds);
        for (mark, count) in self.summary.marks() {
            self.reached.entry(mark.group()).or_default().insert(mark.to_string(), count);
        }
        self
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trace.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        let scenarios =
            self.scenarios.iter().map(|(name, runs)| ("scenarios", name.to_string(), *runs));
        let marks =
            self.summary.marks().map(|(mark, count)| (mark.group(), mark.to_string(), count));
        let (mut heading, mut width) = ("", 0);
        for (group, name, count) in scenarios.chain(marks) {
            let item = format!("{name} {count}");
            if group != heading {
                write!(f, "{}{group:10}", if heading.is_empty() { "" } else { "\n" })?;
                (heading, width) = (group, 0);
            } else if width + item.len() > 86 {
                write!(f, ",\n{:10}", "")?;
                width = 0;
            } else {
                f.write_str(", ")?;
            }
            f.write_str(&item)?;
            width += item.len() + 2;
        }
        let Self { seed, runs, steps, seconds, runs_per_second, .. } = self;
        write!(
            f,
            "\nevery promise kept on the mock, from seed {seed}: runs {runs}, steps {steps}, \
             {seconds:.2} s, {runs_per_second:.0} runs per second"
        )
    }
}
