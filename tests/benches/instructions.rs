//! Counts the library's own instructions with callgrind, which gives the same figure under any load.
//!
//! `cargo bench -p verbatim-tests --bench instructions [-- PART OF A NAME]`. The profiles stay in
//! `target/tmp`, for `callgrind_annotate`. In a guest of the lab, it counts `verbatim-verbs`.

use std::error::Error;
use std::hint::black_box;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use verbatim_tests::workload::{
    Batched, Gathered, OneSided, Raw, Streamed, Tagged, TaggedBatches, Workload,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A name, what is counted, and how to make the workload.
type Case = (&'static str, &'static str, fn() -> Box<dyn Workload>);

const CASES: &[Case] = &[
    ("raw-batch-calls-64", "post and completion", || Box::new(Batched::new(64))),
    ("raw-batch-calls-32", "post and completion", || Box::new(Batched::new(32))),
    ("raw-batch-32", "post and completion", || Box::new(Raw::new(1, 32))),
    ("raw-batch-1", "post and completion", || Box::new(Raw::new(1, 1))),
    ("raw-guarded", "post and completion", || {
        Box::new(Raw::new(1, 1).beside_a_guarded_operation())
    }),
    ("raw-read", "post and completion", || Box::new(OneSided::<true>::default())),
    ("raw-write", "post and completion", || Box::new(OneSided::<false>::default())),
    ("raw-two-segments", "post and completion", || Box::new(Gathered::default())),
    ("raw-100-connections", "event", || Box::new(Raw::new(100, 1))),
    ("raw-10000-connections", "event", || Box::new(Raw::new(10_000, 1))),
    ("tagged-batch-calls-128", "message, both ends", || Box::new(TaggedBatches::new(128))),
    ("tagged-batch-128", "message, both ends", || Box::new(Tagged::new(1, 128, 128))),
    ("tagged-batch-32", "message, both ends", || Box::new(Tagged::new(1, 32, 32))),
    ("tagged-batch-1", "message, both ends", || Box::new(Tagged::new(1, 1, 1))),
    ("tagged-guarded", "message, both ends", || {
        Box::new(Tagged::new(1, 1, 1).beside_a_guarded_operation())
    }),
    ("tagged-100-channels", "message, both ends", || Box::new(Tagged::new(100, 1, 1))),
    ("tagged-10000-channels", "message, both ends", || Box::new(Tagged::new(10_000, 1, 1))),
    ("tagged-100-receives", "message, both ends", || Box::new(Tagged::new(1, 32, 100))),
    ("tagged-10000-receives", "message, both ends", || Box::new(Tagged::new(1, 32, 10_000))),
    ("stream", "1,000 bytes, both ends", || Box::new(Streamed::new())),
];

/// Those that need a device, and run only where `VERBATIM_LAB_ADDR` is its address.
const DEVICE_CASES: &[Case] = &[
    ("verbs-batch-32", "post and completion", || Box::new(Raw::on_device(device(), 32))),
    ("verbs-batch-1", "post and completion", || Box::new(Raw::on_device(device(), 1))),
];

fn device() -> SocketAddr {
    SocketAddr::new(env::var(DEVICE).unwrap().parse().unwrap(), 7471)
}

const DEVICE: &str = "VERBATIM_LAB_ADDR";

/// The cases that can run here, and the units of both the warm-up and the count.
fn cases() -> (&'static [Case], u64) {
    // Each of 10,000 connections has its turn in either.
    if env::var_os(DEVICE).is_some() { (DEVICE_CASES, 640) } else { (CASES, 40_000) }
}

/// Callgrind counts only inside this function.
#[inline(never)]
fn counted(workload: &mut dyn Workload, units: u64) -> u64 {
    black_box(workload.run(units))
}

/// The library's instructions in a profile, and the backend's without its calls into C.
fn totals(profile: &str) -> Result<(u64, u64)> {
    let is_backend = |name: &str| {
        ["loopback::", "apart::", "verbatim_verbs::"].iter().any(|it| name.contains(it))
    };
    let (mut all, mut backend, mut foreign) = (0, 0, 0);
    let (mut caller, mut callee, mut leaves_binary) = ("", "", false);
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        match line.split_once(['=', ':']) {
            Some(("totals", count)) => all = count.trim().parse()?,
            Some(("fn", name)) => caller = name,
            Some(("cfn", name)) => callee = name,
            Some(("cob", object)) => leaves_binary = object.contains(".so"),
            Some(("calls", _)) => {
                let cost: u64 =
                    lines.next().and_then(|line| line.split(' ').nth(1)).unwrap_or("0").parse()?;
                let waits = callee.contains("let_the_device_work");
                match (is_backend(caller), std::mem::take(&mut leaves_binary) || waits) {
                    (false, _) if callee.contains("Backend>::") => backend += cost,
                    (true, true) => foreign += cost,
                    _ => {}
                }
            }
            _ => {}
        }
    }
    if backend <= foreign || backend >= all {
        return Err("the profile does not show the backend's calls: are symbols stripped?".into());
    }
    Ok((all - backend, backend - foreign))
}

/// The library's instructions for each unit, and the backend's.
fn count(name: &str) -> Result<(f64, f64)> {
    // A guest cannot write to the host's folders.
    let folder =
        env::var_os(DEVICE).map_or(PathBuf::from(env!("CARGO_TARGET_TMPDIR")), |_| env::temp_dir());
    let profile = folder.join(format!("{name}.callgrind"));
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
    let (library, backend) = totals(&fs::read_to_string(profile)?)?;
    Ok((library as f64 / units, backend as f64 / units))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let (cases, units) = cases();
    if let [flag, name] = &arguments[..]
        && flag == "--run"
    {
        let mut workload = cases.iter().find(|case| case.0 == name).ok_or("no such case")?.2();
        workload.run(units);
        println!("{}", counted(&mut *workload, units));
        std::process::exit(0);
    }
    let wanted = |name: &str| arguments.iter().all(|part| name.contains(part));
    if !cases.iter().any(|case| wanted(case.0)) {
        return Err("no case has that in its name".into());
    }
    println!("{:<28}{:>9}{:>9}  instructions for each", "case", "library", "backend");
    for (name, unit, _) in cases.iter().filter(|case| wanted(case.0)) {
        let (library, backend) = count(name)?;
        println!("{name:<28}{library:>9.1}{backend:>9.1}  {unit}");
    }
    Ok(())
}
