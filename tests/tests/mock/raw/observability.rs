//! Counters and logs.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id, Record};
use verbatim_mock::Profile;
use verbatim_rdma::{Config, Opcode, Resource};

use super::scene::*;

#[test]
fn counters_tell_connects_failures_traffic_and_what_is_held() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (gone, peer) = scene.link(0)?;
    scene.exchange(gone, peer)?;
    scene[gone].remove(gone.connection)?;
    scene.released(gone)?;
    let (client, server) = scene.link(2)?;
    scene.exchange(client, server)?;
    let nowhere = scene.hosts[SERVER].address(9);
    let refused = scene.dial(CLIENT, nowhere, Config::new())?;
    scene.released(refused)?;
    scene.start(Config::new())?;

    let counters = scene[CLIENT].counters();
    assert_eq!(
        (counters.connecting, counters.connected.count, counters.completion_queues),
        (1, 2, 1)
    );
    assert!(!counters.connected.max.is_zero() && counters.connected.max < counters.connected.total);
    assert_eq!(
        (counters.failed, counters.ended),
        ([("rejected", 1)].into(), [("closed", 1)].into())
    );
    let ours = counters.connections.iter().find(|it| it.connection == client.connection).unwrap();
    assert_eq!(
        (ours.traffic.succeeded(Opcode::Send).bytes, ours.held.count(Resource::Buffer)),
        (10, 2)
    );
    let device = &counters.devices[&scene.domain(client)?.device()];
    assert_eq!(
        (device.traffic.succeeded(Opcode::Send).operations, device.held[&Resource::QueuePair]),
        (2, 1)
    );
    scene.finish()
}

/// Keeps each line, with the span that it was written in.
#[derive(Default)]
struct Log {
    spans: Mutex<Vec<String>>,
    entered: Mutex<Option<u64>>,
    lines: Arc<Mutex<Vec<String>>>,
}

fn fields(line: &mut String) -> impl tracing::field::Visit {
    |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
        write!(line, " {field}={value:?}").unwrap()
    }
}

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() <= tracing::Level::DEBUG
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (mut spans, mut name) = (self.spans.lock().unwrap(), span.metadata().name().to_owned());
        span.record(&mut fields(&mut name));
        spans.push(name);
        Id::from_u64(spans.len() as u64)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, event: &tracing::Event<'_>) {
        let span = event.parent().map(Id::into_u64).or(*self.entered.lock().unwrap());
        let span = span.map(|id| self.spans.lock().unwrap()[id as usize - 1].clone());
        let mut line = format!("{} {}:", event.metadata().level(), span.unwrap_or_default());
        event.record(&mut fields(&mut line));
        self.lines.lock().unwrap().push(line);
    }
    fn enter(&self, span: &Id) {
        *self.entered.lock().unwrap() = Some(span.into_u64());
    }
    fn exit(&self, _: &Id) {
        *self.entered.lock().unwrap() = None;
    }
}

fn logged(script: impl FnOnce() -> Checked) -> Checked<Vec<String>> {
    // With a single subscriber, tracing lets whichever thread comes first switch a log site off.
    let _second = tracing::Dispatch::new(Log::default());
    let log = Log::default();
    let lines = Arc::clone(&log.lines);
    tracing::subscriber::with_default(log, script)?;
    Ok(std::mem::take(&mut lines.lock().unwrap()))
}

#[test]
fn each_state_is_logged_in_the_connections_span_and_no_operation_is() -> Checked {
    let lines = logged(|| {
        let mut scene = Scene::new(Profile::Roce)?;
        let (client, server) = scene.link(0)?;
        (0..50).try_for_each(|_| scene.exchange(client, server))?;
        scene.finish()
    })?;
    for state in ["Connecting", "Ready", "Closing", "Closed"] {
        let state = format!("state={state}");
        assert!(
            lines
                .iter()
                .any(|it| it.starts_with("DEBUG connection id=c0.0:") && it.contains(&state)),
            "{lines:#?}"
        );
    }
    assert!(lines.len() < 20, "{lines:#?}");
    Ok(())
}

#[test]
fn repeated_failures_toward_one_peer_give_one_warning_a_period_without_its_text() -> Checked {
    let lines = logged(|| {
        let mut scene = Scene::new(Profile::Roce)?;
        for _ in 0..15 {
            let client = scene.start(Config::new())?;
            scene.set_up(client, 0)?;
            scene.incoming(SERVER)?.reject(*b"\x1b[2J\nforged line")?;
            scene.run_for(SECOND)?;
        }
        scene.finish()
    })?;
    let warnings: Vec<_> = lines.iter().filter(|line| line.starts_with("WARN")).collect();
    assert!(warnings.len() == 2 && warnings[1].ends_with("held_back=9"), "{warnings:#?}");
    assert!(lines.iter().all(|line| !line.contains("forged") && !line.contains('\x1b')));
    Ok(())
}
