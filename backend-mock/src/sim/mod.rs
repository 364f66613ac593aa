//! A kit for testing a protocol under every lifecycle fault, in `cargo test`.
//!
//! Write each host's logic as a [`Program`], put the programs on hosts in a [`Scene`], and let a
//! [`Simulation`] run them on a virtual clock. Troubles strike and heal; then every program must
//! finish, every endpoint must close, and nothing may be left. All of Verbatim's own promises are
//! checked after every input. With the feature `tokio`, a program can also be async code, as it is.
//!
//! ```
//! use verbatim_mock::Profile;
//! use verbatim_mock::sim::{Node, Program, ProgramResult, Simulation, Trouble};
//! use verbatim_rdma::{Config, Event};
//!
//! /// Dials a port at which nobody listens.
//! struct Knock(std::net::SocketAddr, bool);
//!
//! impl Program for Knock {
//!     fn start(&mut self, node: &mut Node) -> ProgramResult {
//!         node.connect(self.0, Config::new())?;
//!         Ok(())
//!     }
//!
//!     fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
//!         match event {
//!             Event::Setup { connection, .. } => node.proceed(connection)?,
//!             Event::Ready { .. } => return Err("somebody answered".into()),
//!             Event::Released { .. } => self.1 = true,
//!             _ => {}
//!         }
//!         Ok(())
//!     }
//!
//!     fn is_finished(&self) -> bool {
//!         self.1
//!     }
//! }
//!
//! let simulation = Simulation::new(|scene| {
//!     let (door, visitor) = (scene.host(Profile::Roce), scene.host(Profile::Roce));
//!     scene.spawn(&visitor, move || Knock(door.address(7471), false));
//! });
//! simulation.seeds(0..100)?;
//! simulation.sweep(Trouble::FailCall)?;
//! # Ok::<(), Box<verbatim_mock::sim::Failure>>(())
//! ```

mod plan;
mod program;
mod report;
mod resident;
mod run;
#[cfg(feature = "tokio")]
mod runtime;
#[cfg(feature = "proptest")]
mod strategy;
#[cfg(feature = "tokio")]
mod tasks;
mod trouble;
mod watch;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{env, fmt, fs, io};

use plan::{Horizon, Pace, SPANS};
pub use plan::{ParsePlanError, Plan, Trouble};
pub use program::{Node, NodeId, Program, ProgramResult, Scene};
pub use report::{Failure, Mark, Summary};
use run::Run;
#[cfg(feature = "tokio")]
pub use tasks::AsyncNode;

use crate::{Breach, Promise};

/// With this variable set, [`Simulation::seeds`] and [`Simulation::sweep`] run only the plan in it.
pub const PLAN_VARIABLE: &str = "VERBATIM_PLAN";

/// The most runs spent on simplifying a failure.
const SHRINK_RUNS: usize = 400;

const UNREPEATABLE: &str = "\nthe same plan then passed, so a program depends on something else: the \
    real clock, a hash map's order, or a `select!` that is not `biased`, which takes \
    RUSTFLAGS=\"--cfg tokio_unstable\" to repeat";

/// A scene, and the ways to run it.
#[must_use]
pub struct Simulation {
    build: Box<dyn Fn(&mut Scene)>,
    troubles: Vec<Trouble>,
    patience: Duration,
    max_steps: u32,
    horizon: OnceCell<Horizon>,
}

type Outcome = Result<Summary, Box<Failure>>;

impl Simulation {
    /// `build` sets the scene for each run, and must depend on nothing but the scene's dice.
    pub fn new(build: impl Fn(&mut Scene) + 'static) -> Self {
        Self {
            build: Box::new(build),
            troubles: Trouble::FAULTS.to_vec(),
            patience: Duration::from_secs(1800),
            max_steps: 1_000_000,
            horizon: OnceCell::new(),
        }
    }

    /// The troubles that seeds, fuzz bytes and strategies draw from ([`Trouble::FAULTS`]).
    pub fn troubles(mut self, troubles: &[Trouble]) -> Self {
        self.troubles = troubles.to_vec();
        self
    }

    /// The virtual time within which programs must finish, once all has healed (30 minutes).
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The most steps of one run (a million). A run that takes more has failed.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = steps;
        self
    }

    /// The plan that a seed stands for.
    pub fn plan(&self, seed: u64) -> Plan {
        Plan::draw(seed, &self.troubles, self.horizon())
    }

    /// One run for each seed, with up to five troubles.
    ///
    /// # Errors
    ///
    /// With the first run that breaks a promise, as for the three methods that follow.
    pub fn seeds(&self, seeds: impl IntoIterator<Item = u64>) -> Outcome {
        self.run_all(seeds.into_iter().map(|seed| self.plan(seed)))
    }

    /// One run for each point at which `trouble` can strike, and each program that it can strike.
    ///
    /// The points are the calls of an undisturbed run, or else its steps. Every action that can be
    /// late takes two steps here, so the trouble comes before it, during it and after it. A close
    /// or cancel comes after each step in which its endpoint has had any input.
    pub fn sweep(&self, trouble: Trouble) -> Outcome {
        let base = Plan { pace: Pace::Stepwise, ..Plan::calm(0) };
        let mut run = Run::new(self, &base, false);
        run.inputs = Some(BTreeSet::new());
        // If this fails, so will the first of the runs that are reported.
        let _ = run.play();
        let grid = |points: u64, targets: usize| {
            (0..points as u32).flat_map(|at| (0..targets).map(move |target| (at, target))).collect()
        };
        let points = match trouble {
            Trouble::FailCall => grid(run.summary().calls, 1),
            Trouble::DelayCall => grid(run.summary().calls, 2),
            Trouble::Close | Trouble::Cancel => run.inputs.take().unwrap_or_default(),
            _ => grid(run.summary().steps, run.lives.len()),
        };
        let lasts = SPANS[if trouble == Trouble::DelayCall { 4 } else { 3 }];
        let plan = |(at, target)| base.clone().with(trouble, at, target as u16, lasts);
        self.run_all(std::iter::once(base.clone()).chain(points.into_iter().map(plan)))
    }

    /// One run of the plan that `bytes` stand for: the body of a fuzz target.
    pub fn fuzz(&self, bytes: &[u8]) -> Outcome {
        self.run(&Plan::from_bytes(bytes, &self.troubles))
    }

    /// One run. If it fails, the plan is shrunk first.
    pub fn run(&self, plan: &Plan) -> Outcome {
        let mut run = Run::new(self, plan, false);
        match run.play() {
            Ok(()) => Ok(run.summary()),
            Err(breach) => Err(self.shrink(plan.clone(), breach)),
        }
    }

    /// What happens in a run, a line for each thing, whether it fails or not.
    pub fn trace(&self, plan: &Plan) -> Vec<String> {
        let mut run = Run::new(self, plan, true);
        let _ = run.play();
        run.into_trace()
    }

    /// Writes a [trace](verbatim_rdma::trace) of each endpoint of a run, whether that fails or not,
    /// to `node-N-E.jsonl` in `folder`. `E` counts the run's endpoints, restarts included.
    ///
    /// # Errors
    ///
    /// If the folder or a file cannot be written.
    pub fn record(&self, plan: &Plan, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut run = Run::new(self, plan, false);
        run.records = Some((folder, Vec::new()));
        let _ = run.play();
        let recordings = run.records.take().into_iter().flat_map(|(_, recordings)| recordings);
        drop(run);
        for recording in recordings {
            if let Some(error) = recording?.failure() {
                return Err(io::Error::new(error.kind(), error.to_string()));
            }
        }
        Ok(())
    }

    fn run_all(&self, plans: impl Iterator<Item = Plan>) -> Outcome {
        if let Some(text) = env::var_os(PLAN_VARIABLE) {
            return self.run(&text.to_string_lossy().parse().map_err(|error| {
                let breach = Promise::Program.broken(format!("{PLAN_VARIABLE}: {error}"));
                Box::new(Failure {
                    breach,
                    plan: Plan::default(),
                    trace: Vec::new(),
                    command: String::new(),
                })
            })?);
        }
        let mut all = Summary::default();
        for plan in plans {
            all.add(&self.run(&plan)?);
        }
        Ok(all)
    }

    /// The scene can vary with the seed, so this is the mean of a few.
    fn horizon(&self) -> Horizon {
        *self.horizon.get_or_init(|| {
            let mut all = Summary::default();
            for plan in (0..4).map(Plan::calm) {
                let mut run = Run::new(self, &plan, false);
                // If it fails, so will the runs that are reported.
                let _ = run.play();
                all.add(&run.summary());
            }
            Horizon { calls: (all.calls / 4) as u32, steps: (all.steps / 4) as u32 }
        })
    }

    fn shrink(&self, mut plan: Plan, mut breach: Breach) -> Box<Failure> {
        let mut budget = 0..SHRINK_RUNS;
        if Run::new(self, &plan, false).play().is_ok() {
            breach.detail += UNREPEATABLE;
            budget = 0..0;
        }
        loop {
            let mut tries = plan.simplifications().into_iter().zip(&mut budget);
            let simpler = tries.find_map(|(plan, _)| {
                let found = Run::new(self, &plan, false).play().err()?;
                (found.promise == breach.promise).then_some((plan, found))
            });
            let Some(simpler) = simpler else { break };
            (plan, breach) = simpler;
        }
        let command = format!("{PLAN_VARIABLE}={plan} {}", this_command());
        Box::new(Failure { breach, trace: self.trace(&plan), plan, command })
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("troubles", &self.troubles).finish_non_exhaustive()
    }
}

/// The test harness names each thread after its test.
fn this_command() -> String {
    let thread = std::thread::current();
    let test = thread.name().filter(|name| *name != "main");
    if let Some(test) = test {
        let package =
            env::var("CARGO_PKG_NAME").map(|name| format!(" -p {name}")).unwrap_or_default();
        return format!("cargo test{package} --all-features -- --include-ignored --exact {test}");
    }
    let quote = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        let plain = word.chars().all(|it| it.is_ascii_alphanumeric() || "/._-=:".contains(it));
        if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    env::args_os().map(quote).collect::<Vec<_>>().join(" ")
}
