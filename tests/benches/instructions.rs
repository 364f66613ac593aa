//! Counts the library's own instructions with callgrind, which gives the same figure under any load.
//!
//! `cargo bench -p verbatim-tests --bench instructions [-- PART OF A NAME]`. The profiles stay in
//! `target/tmp`, for `callgrind_annotate`.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use verbatim_tests::workload::{Batched, Raw, Streamed, Tagged, Workload};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A name, what is counted, and how to make the workload.
type Case = (&'static str, &'static str, fn() -> Box<dyn Workload>);

const CASES: &[Case] = &[
    ("raw-batch-calls-64", "post and completion", || Box::new(Batched::new(64))),
    ("raw-batch-calls-32", "post and completion", || Box::new(Batched::new(32))),
    ("raw-batch-32", "post and completion", || Box::new(Raw::new(1, 32))),
    ("raw-batch-1", "post and completion", || Box::new(Raw::new(1, 1))),
    ("raw-100-connections", "event", || Box::new(Raw::new(100, 1))),
    ("raw-10000-connections", "event", || Box::new(Raw::new(10_000, 1))),
    ("tagged-batch-128", "message, both ends", || Box::new(Tagged::new(1, 128, 128))),
    ("tagged-batch-32", "message, both ends", || Box::new(Tagged::new(1, 32, 32))),
    ("tagged-batch-1", "message, both ends", || Box::new(Tagged::new(1, 1, 1))),
    ("tagged-100-channels", "message, both ends", || Box::new(Tagged::new(100, 1, 1))),
    ("tagged-10000-channels", "message, both ends", || Box::new(Tagged::new(10_000, 1, 1))),
    ("tagged-100-receives", "message, both ends", || Box::new(Tagged::new(1, 32, 100))),
    ("tagged-10000-receives", "message, both ends", || Box::new(Tagged::new(1, 32, 10_000))),
    ("stream", "1,000 bytes, both ends", || Box::new(Streamed::new())),
];

/// Of both the warm-up and the count. Each of 10,000 connections has its turn in either.
const UNITS: u64 = 40_000;

/// Callgrind counts only inside this function.
#[inline(never)]
fn counted(workload: &mut dyn Workload) -> u64 {
    black_box(workload.run(UNITS))
}

/// All instructions in a profile, and those inside calls to the backend.
fn totals(profile: &str) -> Result<(u64, u64)> {
    let is_backend = |name: &str| name.contains("loopback::");
    let (mut all, mut backend, mut caller, mut callee) = (0, 0, "", "");
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        match line.split_once(['=', ':']) {
            Some(("totals", count)) => all = count.trim().parse()?,
            Some(("fn", name)) => caller = name,
            Some(("cfn", name)) => callee = name,
            Some(("calls", _)) if callee.contains("Backend>::") && !is_backend(caller) => {
                let cost = lines.next().and_then(|line| line.split(' ').nth(1));
                backend += cost.unwrap_or("0").parse::<u64>()?;
            }
            _ => {}
        }
    }
    if backend == 0 || backend >= all {
        return Err("the profile does not show the backend's calls: are symbols stripped?".into());
    }
    Ok((all, backend))
}

/// The library's instructions for each unit, and the backend's.
fn count(name: &str) -> Result<(f64, f64)> {
    let profile = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.callgrind"));
    let output = Command::new("valgrind")
        .args([
            "--quiet",
            "--tool=callgrind",
            "--compress-strings=no",
            "--toggle-collect=*::counted",
        ])
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(env::current_exe()?)
        .args(["--run", name])
        .output()
        .map_err(|error| format!("cannot start valgrind ({error}): install it"))?;
    if !output.status.success() {
        return Err(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    let units: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
    let (all, backend) = totals(&fs::read_to_string(profile)?)?;
    Ok(((all - backend) as f64 / units, backend as f64 / units))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [flag, name] = &arguments[..]
        && flag == "--run"
    {
        let mut workload = CASES.iter().find(|case| case.0 == name).ok_or("no such case")?.2();
        workload.run(UNITS);
        println!("{}", counted(&mut *workload));
        std::process::exit(0);
    }
    let wanted = |name: &str| arguments.iter().all(|part| name.contains(part));
    if !CASES.iter().any(|case| wanted(case.0)) {
        return Err("no case has that in its name".into());
    }
    println!("{:<28}{:>9}{:>9}  instructions for each", "case", "library", "backend");
    for (name, unit, _) in CASES.iter().filter(|case| wanted(case.0)) {
        let (library, backend) = count(name)?;
        println!("{name:<28}{library:>9.1}{backend:>9.1}  {unit}");
    }
    Ok(())
}
