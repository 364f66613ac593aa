//! A channel between two guests. Both run the same test: `a` dials, and `b` listens.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use verbatim_rdma::channel::{ChannelConfig, Fate, Filter};
use verbatim_rdma::{Cause, Config, Connection, Endpoint, Event, ListenConfig, RetryPolicy};
use verbatim_tests::channel::{config, pattern};
use verbatim_verbs::Verbs;

const KEEPALIVE: Duration = Duration::from_secs(10);
const REPORT: u64 = u64::MAX;

fn lab(name: &str) -> String {
    env::var(format!("VERBATIM_LAB_{name}")).expect("this test runs in a pair of the lab's guests")
}

fn shell(command: &str) -> Child {
    Command::new("bash").args(["-ec", command]).spawn().unwrap()
}

fn next(endpoint: &mut Endpoint<Verbs>) -> Event {
    endpoint.wait(Some(Duration::from_secs(120))).expect("nothing happened for two minutes")
}

/// Gives `a` the channel that it has begun to connect.
fn meet(port: u16, config: Config) -> (Endpoint<Verbs>, Option<Connection>) {
    let mut endpoint = Endpoint::new(Verbs::open().unwrap()).unwrap();
    let address = |host| SocketAddr::new(lab(host).parse().unwrap(), port);
    if lab("ROLE") == "b" {
        endpoint.listen(address("ADDR"), ListenConfig::new()).unwrap();
        assert!(matches!(next(&mut endpoint), Event::Listening { .. }));
    }
    assert!(shell("lab-barrier listening").wait().unwrap().success());
    let channel = (lab("ROLE") == "a").then(|| endpoint.connect(address("PEER"), config).unwrap());
    (endpoint, channel)
}

#[test]
#[ignore = "needs two guests, and crashes one"]
fn a_crashed_peer_is_given_up_within_the_keepalive_time() {
    // The device's own retries would take minutes, so only the keepalive can end it in time.
    let config = config(ChannelConfig::new().keepalive(Some(KEEPALIVE))).ack_timeout(23);
    let (mut endpoint, _) = meet(7491, config.clone().timeout(Duration::from_secs(60)));
    let mut crashed = None;
    loop {
        match next(&mut endpoint) {
            Event::Incoming(request) => drop(endpoint.accept(request, config.clone()).unwrap()),
            Event::Ready { connection, .. } if lab("ROLE") == "b" => {
                endpoint.send_copy(connection, 0, b"here").unwrap();
            }
            Event::Waiting { .. } => {
                assert!(shell("lab-crash-peer").wait().unwrap().success());
                crashed = Some(Instant::now());
            }
            Event::Ended { cause, .. } => {
                let waited = crashed.expect("it ended before the crash").elapsed();
                println!("ended {waited:.1?} after the crash, with a keepalive of {KEEPALIVE:?}");
                // The margin is for a guest that the host does not run for a while.
                return assert!(cause == Cause::Silent && waited < KEEPALIVE * 3 / 2, "{cause}");
            }
            _ => {}
        }
    }
}

fn message(tag: u64) -> Vec<u8> {
    pattern(tag, [10, 3000, 9000, 40_000][tag as usize % 4])
}

#[test]
#[ignore = "needs two guests"]
fn a_link_that_goes_down_and_up_reconnects_and_every_fate_is_true() {
    let policy = RetryPolicy::new().attempts(u32::MAX).reconnect(true);
    let patient =
        config(ChannelConfig::new().close_timeout(Duration::from_secs(60))).ack_timeout(19);
    match meet(7492, patient.clone().retry(policy)) {
        (endpoint, Some(channel)) => send_across_breaks(endpoint, channel),
        (endpoint, None) => check_the_fates(endpoint, &patient),
    }
}

/// Always has twenty messages under way, and takes the link down twice.
fn send_across_breaks(mut endpoint: Endpoint<Verbs>, channel: Connection) {
    let (mut fates, mut sent, mut since_ready) = (BTreeMap::new(), 0, 0);
    let (mut breaks, mut cutter) = (0, None);
    loop {
        match next(&mut endpoint) {
            Event::Sent { context, fate, payload, .. } => {
                assert!(
                    payload.into_vec() == message(context) && fates.insert(context, fate).is_none()
                );
                since_ready += 1;
                if since_ready == 40 && breaks < 2 {
                    cutter = Some(shell("ip link set $VERBATIM_LAB_LINK down"));
                }
            }
            Event::Ready { .. } => since_ready = 0,
            Event::Ended { cause, retrying, .. } => {
                assert!(retrying, "{cause}");
                since_ready = 41;
                if let Some(mut cutter) = cutter.take() {
                    println!("the link is down: {cause}");
                    assert!(
                        cutter.wait().unwrap().success()
                            && shell("lab-reset").wait().unwrap().success()
                    );
                    (breaks, since_ready) = (breaks + 1, -1000);
                }
            }
            _ => {}
        }
        let enough = breaks == 2 && since_ready >= 40;
        if enough && fates.len() as u64 == sent {
            break;
        }
        while !enough
            && sent - (fates.len() as u64) < 20
            && endpoint.send_message(channel, sent, message(sent), sent).is_ok()
        {
            sent += 1;
        }
    }
    let report: Vec<u8> = fates.into_values().map(|fate| fate as u8).collect();
    while let Err(refused) = endpoint.send_message(channel, REPORT, report.clone(), 0) {
        assert!(refused.error().would_block(), "{refused}");
        next(&mut endpoint);
    }
    endpoint.finish(channel).unwrap();
    loop {
        if let Event::Ended { cause, .. } = next(&mut endpoint) {
            return assert_eq!(cause, Cause::Finished);
        }
    }
}

fn check_the_fates(mut endpoint: Endpoint<Verbs>, config: &Config) {
    let (mut got, mut report, mut current) = (BTreeSet::new(), Vec::new(), None);
    for _ in 0..4 {
        endpoint.receive_message(Filter::ANY, Vec::with_capacity(1 << 20), 0).unwrap();
    }
    loop {
        match next(&mut endpoint) {
            Event::Incoming(request) => {
                let fresh = endpoint.accept(request, config.clone()).unwrap();
                current.replace(fresh).into_iter().for_each(|old| endpoint.close(old).unwrap());
            }
            Event::Received { result, payload, .. } => {
                match result.map(|envelope| envelope.tag()) {
                    Ok(REPORT) => report = payload.as_slice().unwrap().to_vec(),
                    Ok(tag) => {
                        assert!(payload.as_slice() == Some(&message(tag)) && got.insert(tag))
                    }
                    // A large message that a break cut off.
                    Err(error) => assert!(error.envelope().is_some(), "{error}"),
                }
                endpoint.receive_message(Filter::ANY, payload, 0).unwrap();
            }
            Event::Ended { cause: Cause::Goodbye, .. } => break,
            _ => {}
        }
    }
    let mut counts = BTreeMap::new();
    for (tag, fate) in (0..).zip(report) {
        let fate = [Fate::Delivered, Fate::NeverSent, Fate::Unknown]
            .into_iter()
            .find(|it| *it as u8 == fate)
            .unwrap();
        let arrived = got.remove(&tag);
        assert!(fate == Fate::Unknown || arrived == (fate == Fate::Delivered), "{tag}: {fate:?}");
        *counts.entry(format!("{fate:?}, arrived: {arrived}")).or_insert(0) += 1;
    }
    println!("{counts:?}");
    assert!(got.is_empty() && counts.len() > 1, "a break should have cost something");
}
