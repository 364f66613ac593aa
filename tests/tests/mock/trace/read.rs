//! Files as they reach a reader: saved again, cut, damaged or not traces at all.

use std::io::{self, BufReader, Read};

use verbatim_mock::replay::{Error, check};
use verbatim_rdma::trace::{Damage, Ending, ReadError, Reader};

use super::{PLAIN, Plot, line_of, trace};

#[track_caller]
fn damage(file: impl AsRef<[u8]>) -> (u64, Damage) {
    match check(file.as_ref()) {
        Err(Error::Read(ReadError { line, damage, .. })) => (line, damage),
        other => panic!("{other:?}"),
    }
}

#[test]
fn crlf_a_byte_order_mark_blank_lines_and_padding_change_only_line_numbers() {
    let trace = trace(PLAIN);
    let bodies = |file: &str| {
        assert_eq!(check(file.as_bytes()).unwrap(), Ending::Whole);
        Reader::new(file.as_bytes()).unwrap().map(|it| it.unwrap().body).collect::<Vec<_>>()
    };
    let spaced = format!("\u{feff}\r\n{}", trace.replace('\n', " \r\n\t\r\n"));
    for file in [&trace.replace('\n', "\r\n"), &format!("\u{feff}{trace}"), &spaced, trace.trim()] {
        assert_eq!(bodies(file), bodies(&trace));
    }
    assert_eq!(Reader::new(spaced.as_bytes()).unwrap().next().unwrap().unwrap().line, 4);
}

#[test]
fn a_trace_that_is_cut_at_any_byte_replays_up_to_the_cut_and_says_so() {
    let trace = trace(Plot { rounds: 1, channel: true, ..PLAIN });
    let header = trace.find('\n').unwrap();
    for cut in (header..header + 1000).chain((header..trace.len() - 1).step_by(61)) {
        let after = trace[..=cut].matches('\n').count() as u64;
        // An editor adds a newline, and a power cut leaves zeros.
        for tail in ["", "\n", "\0\0\0"] {
            let ending = check(format!("{}{tail}", &trace[..cut]).as_bytes());
            assert_eq!(ending.unwrap(), Ending::Cut { after }, "at {cut}");
        }
    }
}

#[test]
fn whichever_line_is_removed_or_repeated_that_is_the_error() {
    let trace = trace(Plot { rounds: 1, ..PLAIN });
    let lines: Vec<&str> = trace.split_inclusive('\n').collect();
    for at in 1..lines.len() - 1 {
        let removed = damage([&lines[..at], &lines[at + 1..]].concat().concat());
        let repeated = damage([&lines[..=at], &lines[at..]].concat().concat());
        assert_eq!((removed.0, repeated.0), (at as u64 + 1, at as u64 + 2));
        assert!(matches!(
            [removed.1, repeated.1],
            [Damage::OutOfSequence { .. }, Damage::OutOfSequence { .. }]
        ));
    }
}

#[test]
fn a_damaged_foreign_or_newer_file_gets_its_line_and_its_cause() {
    let trace = trace(PLAIN);
    let (ready, lines) = (line_of(&trace, "\"Ready\""), trace.lines().count() as u64);
    let with = |text: &str| {
        let swap = |(line, number)| if number == ready { text } else { line };
        trace.lines().zip(1..).map(swap).collect::<Vec<_>>().join("\n").into_bytes()
    };
    let utf16 = format!("\u{feff}{trace}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, u64, &str); 14] = [
        (Vec::new(), 1, "empty"),
        (b"\n\n".into(), 1, "empty"),
        (b"time,event\n1,up\n".into(), 1, "not a Verbatim trace"),
        (br#"{"format":"qlog","version":9}"#.into(), 1, "not a Verbatim trace"),
        (trace.split_once('\n').unwrap().1.into(), 1, "not a Verbatim trace"),
        (trace.replace('\n', "\r").into(), 1, "bare CR"),
        (utf16, 1, "UTF-16"),
        (b"\x1f\x8b\x08\0".into(), 1, "compressed"),
        (trace.replacen("\"version\":1", "\"version\":2", 1).into(), 1, "version 2"),
        (trace[..60].into(), 1, "damaged"),
        (with("{\"n\":1,\"eve"), ready, "damaged"),
        (with("{\"n\":\"\\u001b[2J\"}"), ready, r"\u{1b}[2J"),
        (with(&format!("[{ready}]")), ready, "damaged"),
        (trace.repeat(2).into(), lines + 1, "file of its own"),
    ];
    for (file, line, words) in cases {
        let (found, damage) = damage(file);
        assert!(found == line && damage.to_string().contains(words), "{words}: {found} {damage}");
    }
}

#[test]
fn an_endless_line_is_refused_at_the_limit() {
    let trace = trace(PLAIN);
    let header = trace.split_inclusive('\n').next().unwrap();
    for (start, words) in [("", "line 1: this is not"), (header, "line 2: the line is longer")] {
        let error = check(BufReader::new(start.as_bytes().chain(io::repeat(b'x')))).unwrap_err();
        assert!(error.to_string().starts_with(words), "{error}");
    }
}
