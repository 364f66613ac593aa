//! Trying again, by policy.

use std::time::Duration;

use verbatim_mock::Profile;
use verbatim_rdma::{
    Cause, Config, Event, ListenConfig, RejectReason, RetryPolicy, Setup, State, await_event,
};

use super::scene::*;

/// Waits for a release, and gives the backoff that follows it.
fn backoff(scene: &mut Scene) -> Checked<Option<Duration>> {
    let retry_at = await_event!(scene, CLIENT, Event::Released { retry_at, .. } => retry_at)?;
    Ok(retry_at.map(|at| at.since(scene.network.now())))
}

#[test]
fn backoff_is_capped_and_jittered_and_resets_only_after_a_stable_period() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let policy = RetryPolicy::new().attempts(u32::MAX).delays(100 * MS, 800 * MS).reconnect(true);
    let client = scene.start(Config::new().retry(policy))?;
    let mut delays = Vec::new();
    let brief = [100, 200, 400, 800, 800, 800].map(|ceiling| (MS, ceiling));
    for (lasts, ceiling) in brief.into_iter().chain([(11 * SECOND, 100), (MS, 200)]) {
        scene.set_up(client, 0)?;
        let server = scene.accept(SERVER, Config::new())?;
        scene.set_up(server, 1).and(scene.ready(client))?;
        scene.run_for(lasts)?;
        // It fails on first use: the message is longer than the receive.
        scene.send(client, &[0; 5000], 0)?;
        let delay = backoff(&mut scene)?.unwrap();
        assert!((ceiling * MS / 2..=ceiling * MS).contains(&delay), "{delay:?} for {ceiling} ms");
        delays.push(delay);
    }
    assert!(delays[3] != delays[4] && delays[4] != delays[5]);
    assert_eq!(scene.posted(CLIENT).len(), 8, "no send was replayed");
    scene.finish()
}

#[test]
fn a_thousand_clients_at_once_are_told_busy_and_all_get_in() -> Checked {
    for setup in [Setup::Cm, Setup::Carrier] {
        let mut scene = Scene::with(Profile::Roce, ListenConfig::new().max_pending(100), setup, 1)?;
        let config = Config::new().send_depth(1).receive_depth(1).retry(RetryPolicy::new());
        for _ in 0..1000 {
            scene.start(config.clone())?;
        }
        let (mut ready, mut most_pending) = (0, 0);
        scene.run_until("all to be ready", |rig| {
            for node in [SERVER, CLIENT] {
                rig[node].take_journal().for_each(drop);
                for event in std::mem::take(&mut rig.inboxes[node]) {
                    match event {
                        Event::Incoming(request) => drop(rig[node].accept(request, config.clone())),
                        Event::Setup { connection, .. } => rig[node].proceed(connection).unwrap(),
                        Event::Ready { .. } => ready += 1,
                        _ => {}
                    }
                }
            }
            most_pending =
                most_pending.max(rig[SERVER].engine().listeners().map(|it| it.pending()).sum());
            ready == 2000
        })?;
        let failed = scene[CLIENT].counters().failed;
        assert_eq!((most_pending, failed.keys().copied().collect::<Vec<_>>()), (100, vec!["busy"]));
        assert_eq!(scene[SERVER].counters().refused, failed);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_policy_gives_up_after_its_attempts_and_never_retries_a_refusal() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (config, nowhere) =
        (Config::new().retry(RetryPolicy::new().attempts(3)), scene.hosts[SERVER].address(9));
    let client = scene.connect(CLIENT, nowhere, config.clone())?;
    for more in [true, true, false] {
        scene.set_up(client, 0)?;
        assert_eq!(await_event!(scene, CLIENT, Event::Ended { retrying, .. } => retrying)?, more);
        assert_eq!(backoff(&mut scene)?.is_some(), more);
    }
    assert_eq!(scene[client].state(client.connection)?, State::Closed);

    let client = scene.start(config)?;
    scene.set_up(client, 0)?;
    drop(scene.incoming(SERVER)?);
    assert!(matches!(scene.ended(client)?, Cause::Rejected { reason: RejectReason::Refused, .. }));
    assert_eq!(backoff(&mut scene)?, None);
    scene.finish()
}
