//! Runs every example on the mock. A new one is found by itself, and run with no arguments.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The arguments of an example, and words that it must print.
fn script(name: &str) -> (&'static [&'static str], &'static str) {
    match name {
        "core_only" => (&[], "client: got \"hello from the server\""),
        "counter" => (&[], "the counter is 880 of 880"),
        "echo" => (&[], "echo: three"),
        "find_a_bug" => (&["fixed"], "100 runs passed"),
        "kv_cache" => (&[], "key 3: 20 pages, all right"),
        "rc_pingpong" | "srq_pingpong" => (&["--mock", "-n", "300"], "300 iters"),
        "rpc" => (&[], "long: Cancelled"),
        "rping" => (&["-C", "60", "-S", "100", "-V", "-v"], "\nping data: rdma-ping-59: BCD"),
        "stream" => (&[], "420000 bytes came back"),
        "tagged" => (&[], "block 3: 1500000 bytes, all right: true"),
        "threads" => (&[], "6 clients got their echo"),
        _ => (&[], "\n"),
    }
}

/// `cargo test` builds the examples, unless it is told to run only some tests.
fn program(name: &str) -> PathBuf {
    let this = env::current_exe().unwrap();
    let program = this.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(program.exists(), "{name} is not built: run `cargo build --examples` first");
    program
}

#[test]
fn every_example_runs_on_the_mock() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let sources: Vec<PathBuf> =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(sources.len() >= 4);
    for name in sources.iter().map(|source| source.file_stem().unwrap().to_str().unwrap()) {
        let (arguments, expected) = script(name);
        let output = Command::new(program(name)).args(arguments).output().unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success() && stdout.contains(expected), "{name}:\n{stdout}{stderr}");
    }
}

#[test]
fn the_examples_run_between_two_processes_with_no_device() {
    let clients =
        ["echo send", "kv_cache use", "rpc call", "stream send", "tagged send", "threads send"];
    for (name, role) in clients.map(|it| it.split_once(' ').unwrap()) {
        let start = |role, address: &str| {
            let mut command = Command::new(program(name));
            command
                .args([role, address, "--backend", "tcp"])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut server = start("serve", "127.0.0.1:0");
        let line = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let output = start(role, line.strip_prefix("listening on ").unwrap()).wait_with_output();
        server.kill().and_then(|()| server.wait()).unwrap();
        let output = output.unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        let expected = if name == "tagged" { "block 3: delivered" } else { script(name).1 };
        assert!(output.status.success() && stdout.contains(expected), "{name}:\n{stdout}");
    }
}

#[test]
fn the_counter_is_exact_between_processes_with_no_device() {
    let output = Command::new(program("counter"))
        .args(["127.0.0.1:0", "--backend", "tcp"])
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains(script("counter").1), "{output:?}");
}

#[test]
fn the_tutorials_bug_is_found_and_its_printed_command_repeats_it() {
    let found = Command::new(program("find_a_bug")).output().unwrap();
    let report = String::from_utf8(found.stderr).unwrap();
    assert!(found.status.code() == Some(1) && report.contains("has not finished"), "{report}");

    let (_, command) = report.trim_end().split_once("repeat it with: ").unwrap();
    let shell = |command: &str| Command::new("sh").args(["-c", command]).output().unwrap();
    assert_eq!(String::from_utf8(shell(command).stderr).unwrap(), report);
    assert!(shell(&format!("{command} fixed")).status.success());
}

/// They are fragments, so this is how the compiler comes to check them.
#[test]
fn the_tutorials_snippets_are_excerpts_of_its_program() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let program = words(include_str!("../examples/find_a_bug.rs"));
    let blocks = include_str!("../tutorial-testing.md").split("```");
    let snippets: Vec<_> = blocks.filter_map(|it| it.strip_prefix("rust,ignore")).collect();
    assert!(!snippets.is_empty());
    for snippet in snippets {
        assert!(program.contains(&words(snippet)), "{snippet}");
    }
}
