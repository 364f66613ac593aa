//! Any file, to the reader, the replay, the timeline and the diagram.

use verbatim_mock::replay::{Diagram, Timeline};

pub fn trace(bytes: &[u8]) {
    read(bytes);
    // Nearly every change to a trace breaks its numbering, and nothing after that is read.
    read(&renumbered(bytes));
}

fn read(bytes: &[u8]) {
    let mut timeline = match Timeline::new(bytes) {
        Ok(timeline) => timeline.everything(bytes.len().is_multiple_of(2)),
        Err(error) => return assert_plain(&error.to_string()),
    };
    let (mut latest, mut failed) = (0, false);
    for row in &mut timeline {
        assert!(!failed, "a row follows an error");
        match row {
            Ok(row) => {
                assert!(row.line >= std::mem::replace(&mut latest, row.line));
                assert_plain(&row.to_string());
                let drawn = Diagram(&row).to_string();
                let (_, label) = drawn.split_once(": ").expect("an arrow and a label");
                assert!(!label.contains(['%', '<', ':', '$', '&', '\n']), "{label} is not text");
            }
            Err(error) => {
                assert_plain(&error.to_string());
                failed = true;
            }
        }
    }
    assert_eq!(timeline.replay().ending().is_none(), failed);
    if let Some(divergence) = timeline.replay().divergence() {
        assert_plain(&divergence.recorded);
        assert_plain(&divergence.replayed);
    }
}

fn assert_plain(text: &str) {
    let steers = |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}');
    assert!(!text.contains(steers), "{text:?} could steer a terminal");
}

fn renumbered(bytes: &[u8]) -> Vec<u8> {
    let mut trace = Vec::new();
    for (line, number) in bytes.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        let digits = |rest: &[u8]| rest.iter().take_while(|it| it.is_ascii_digit()).count();
        match line.strip_prefix(br#"{"n":"#) {
            Some(rest) => trace
                .extend([format!(r#"{{"n":{number}"#).as_bytes(), &rest[digits(rest)..]].concat()),
            None => trace.extend(line),
        }
    }
    trace
}
