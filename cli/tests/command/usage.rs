use std::fs::File;

use crate::{run, verbatim};

#[test]
fn wrong_usage_has_status_2_and_says_what_is_wrong() {
    for (arguments, words) in [
        ("", "Usage"),
        ("pong", "unrecognized subcommand"),
        ("serve", "<ADDR>"),
        ("serve 127.0.0.1", "the port is missing"),
        ("ping ::1", "[v6]:port"),
        ("ping 127.0.0.1:65536", "0 to 65535"),
        ("ping --count 0", "--count"),
        ("ping --count many", "--count"),
        ("ping --size 67108865", "67108864"),
        ("ping --size 65MiB", "67108864"),
        ("ping --size 4k", "kB or KiB"),
        ("bench --size many", "20MB"),
        ("ping --timeout 0", "seconds"),
        ("ping --timeout NaN", "seconds"),
        ("ping --timeout 1e99", "seconds"),
        ("ping --setup udp", "cm, tcp"),
        ("doctor now", "port is missing"),
    ] {
        let ran = run(verbatim(arguments));
        assert!(ran.status == Some(2) && ran.stdout.is_empty(), "{arguments}: {ran:#?}");
        assert!(ran.stderr.contains(words), "{arguments}: {ran:#?}");
    }
}

#[test]
fn help_and_version_go_to_stdout() {
    assert!(run(verbatim("--help")).succeeded().stdout.contains("doctor"));
    assert!(run(verbatim("ping --help")).succeeded().stdout.contains("--timeout <SECS>"));
    assert!(run(verbatim("--version")).succeeded().stdout.contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    for arguments in ["ping", "ping --json", "ping -vv", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = verbatim(arguments);
        command.stderr(writer.try_clone().unwrap()).stdout(writer);
        run(command).succeeded();
    }
}

#[test]
fn a_result_that_cannot_be_written_is_an_error() {
    let mut command = verbatim("ping");
    command.stdout(File::options().write(true).open("/dev/full").unwrap());
    run(command).failed("writing to standard output", "make room");
}
