//! What gets written, and when.

use std::io::{self, Write};
use std::time::Duration;

use verbatim_core::{Engine, EngineConfig};
use verbatim_mock::replay::{Tape, check};
use verbatim_mock::{Network, Profile};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::trace::{Ending, MAX_LINE, Recorder};
use verbatim_rdma::{Config, Endpoint, Error, History, RetryPolicy, Wake};

use super::{CLIENT, MESSAGE, PASSWORD, PLAIN, Plot, Scene, plots};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn payloads_and_private_data_are_left_out_unless_asked_for_and_both_kinds_replay() {
    for (plot, payloads) in plots().flat_map(|plot| [(plot, false), (plot, true)]) {
        for (trace, _) in Scene::new(Plot { payloads, ..plot }).finish() {
            assert_eq!(check(trace.as_bytes()).unwrap(), Ending::Whole);
            // The carrier may split them anywhere.
            let holds = |secret: &[u8]| secret.windows(4).any(|part| trace.contains(&hex(part)));
            assert_eq!(holds(PASSWORD), payloads, "{trace}");
            assert_eq!(holds(MESSAGE), payloads && plot.rejection.is_none(), "{trace}");
        }
    }
}

#[test]
fn private_data_that_looks_like_verbatims_own_marks_replays() {
    for words in [&b"verbatim: busy, or so it says"[..], b"VRBC is how a hello starts", b"VRB"] {
        for plot in plots().filter(|plot| plot.rejection.is_some()) {
            for (trace, _) in Scene::new(Plot { rejection: Some(words), ..plot }).finish() {
                check(trace.as_bytes()).unwrap();
            }
        }
    }
}

#[test]
fn recording_changes_nothing_that_a_program_sees() {
    for plot in plots() {
        let logs = |scene: Scene| scene.finish().map(|(_, log)| log);
        assert_eq!(logs(Scene::new(plot)), logs(Scene::recorded(plot, |_, _| {})));
    }
}

struct Disk {
    tape: Tape,
    room: usize,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fits = bytes.len().min(self.room);
        self.room -= fits;
        if fits == 0 {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.tape.write(&bytes[..fits])
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_connection() {
    let mut recordings = Vec::new();
    let scene = Scene::recorded(PLAIN, |endpoint, tape| {
        recordings.push(endpoint.record(Recorder::new(Disk { tape, room: 5000 })).unwrap());
    });
    let [(trace, log), _] = scene.finish();
    assert_eq!(log.len(), 5, "{log:?}");
    assert_eq!(recordings[1].failure().unwrap().kind(), io::ErrorKind::StorageFull);
    let after = trace.matches('\n').count() as u64;
    assert_eq!((trace.len(), check(trace.as_bytes()).unwrap()), (5000, Ending::Cut { after }));
}

#[test]
fn an_endpoint_that_is_killed_in_its_sleep_has_written_everything() {
    let mut scene = Scene::new(PLAIN);
    scene.until(|client| client.heard == 2);
    let before = scene.tapes[CLIENT].bytes();
    assert!(matches!(check(&before[..]).unwrap(), Ending::Cut { .. }));
    scene.ends[CLIENT].0.stop_recording();
    let rest = String::from_utf8(scene.tapes[CLIENT].bytes().split_off(before.len())).unwrap();
    assert!(rest.lines().count() == 1 && rest.contains("\"end\""), "{rest}");
}

#[test]
fn an_endpoint_that_never_rests_holds_at_most_64_kib_of_its_trace() {
    let (host, tape) = (Network::new(0).host(Profile::Roce), Tape::new());
    let mut endpoint = Endpoint::new(host.backend()).unwrap();
    endpoint.record(Recorder::new(tape.clone())).unwrap();
    (0..10_000).for_each(|key| endpoint.clear_timer(key));
    let written = tape.bytes().len();
    endpoint.stop_recording();
    assert!(written > 300_000 && tape.bytes().len() - written < (64 << 10) + 100);
}

#[test]
fn a_line_that_no_reader_would_take_stops_the_recording_before_it() {
    let tape = Tape::new();
    let mut writer = Recorder::new(tape.clone()).start(EngineConfig::new(), 0);
    let recording = writer.recording();
    writer.annotate("kept");
    writer.annotate("x".repeat(MAX_LINE));
    writer.finish(&Engine::new(EngineConfig::new(), 0));
    assert!(recording.failure().unwrap().to_string().contains("16 MiB"));
    assert_eq!(check(&tape.bytes()[..]).unwrap(), Ending::Cut { after: 2 });
}

#[test]
fn an_endpoint_that_was_used_or_is_recorded_refuses_to_record() {
    let host = Network::new(0).host(Profile::Roce);
    let [mut used, mut recorded] = [0, 1].map(|_| Endpoint::new(host.backend()).unwrap());
    used.open(Config::new()).unwrap();
    recorded.record(Recorder::new(io::sink())).unwrap();
    for mut endpoint in [used, recorded] {
        assert!(matches!(endpoint.record(Recorder::new(io::sink())), Err(Error::TooLateToRecord)));
    }
}

fn history_of_dialling_nobody(config: Config, failing: Option<Call>) -> Vec<String> {
    let network = Network::new(0);
    let [here, there] = [0, 1].map(|_| network.host(Profile::Roce));
    failing.into_iter().for_each(|call| here.fail(call, 0, Errno::ENOMEM));
    let mut endpoint = Endpoint::new(here.backend()).unwrap();
    let connection = endpoint.connect(there.address(1), config).unwrap();
    while !endpoint.is_idle() {
        while let Some(event) = endpoint.poll_event() {
            if let verbatim_rdma::Event::Setup { .. } = event {
                endpoint.proceed(connection).unwrap();
            }
        }
        if let (None, Wake::At(at, _)) = (network.step(), endpoint.wake()) {
            network.advance_to(at);
        }
    }
    let history = endpoint.history(connection).unwrap().to_string();
    history.lines().map(|line| line.split_once("s  ").map_or(line, |it| it.1).into()).collect()
}

#[test]
fn a_connections_history_shows_the_call_that_failed_and_the_steps_around_it() {
    let steps = history_of_dialling_nobody(Config::new(), Some(Call::CreateQp));
    let failed = steps.iter().position(|step| step.contains("failed")).unwrap();
    assert_eq!(steps[..3], ["rdma_create_id", "rdma_resolve_addr", "heard ADDR_RESOLVED"]);
    assert_eq!(
        steps[failed - 1..failed + 2],
        ["ibv_create_qp", "ibv_create_qp failed (ENOMEM, out of memory)", "rdma_destroy_id"]
    );
    assert_eq!(steps.last().unwrap(), "event: Released");
}

#[test]
fn a_connections_history_keeps_only_its_last_steps() {
    let retry = RetryPolicy::new().attempts(20).delays(Duration::ZERO, Duration::ZERO);
    let steps = history_of_dialling_nobody(Config::new().retry(retry), None);
    assert!(steps.len() == History::LENGTH + 1 && steps[0].ends_with("earlier)"), "{steps:?}");
    assert!(steps.contains(&"heard REJECTED, status 8".into()), "{steps:?}");
}
