//! Things that arrive out of turn while a connection is being set up.

use verbatim_core::notice::{CmEvent, Greeting};
use verbatim_mock::{Kind, Profile};
use verbatim_rdma::{Cause, Config, ListenConfig, Opcode, Setup, State, Step};

use super::scene::*;

#[test]
fn an_acceptor_posts_no_send_until_it_has_proof_that_the_connector_is_ready() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let client = scene.start(Config::new())?;
        scene.set_up(client, 2)?;
        scene.send(client, b"first", 0)?;
        let server = scene.accept(SERVER, Config::new())?;
        scene.hold(&[Kind::Reply, Kind::Bytes]);
        scene.set_up(server, 1)?;
        scene.send(server, b"early", 0)?;
        scene.run_for(SECOND)?;
        assert!(scene.posted(SERVER).iter().all(|it| it.opcode == Opcode::Receive), "{way:?}");

        scene.network.release();
        assert_eq!(scene.contents(client, Opcode::Receive)?, b"early");
        scene.run_for(SECOND)?;
        assert_eq!(scene.story(client), ["Ready", "Completed"], "only its own send is left");
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn the_answer_to_an_attempt_that_timed_out_changes_nothing_in_the_next() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    scene.hold(&[Kind::Reply]);
    let client = scene.start(Config::new().timeout(SECOND))?;
    let first = scene.attempt(client);
    scene.play(SECOND + MS)?;
    assert_eq!(scene.ended(client)?, Cause::TimedOut { step: Step::AwaitAnswer });
    scene.released(client)?;

    let target = scene.target.clone();
    scene[client].start(client.connection, target)?;
    scene.play(10 * MS)?;
    assert_ne!(scene.attempt(client), first);
    let before = scene[client].engine().connection(client.connection.id()).cloned();
    scene.inject(CLIENT, first, CmEvent::ConnectResponse(Greeting::default()));
    scene.inject(CLIENT, first, CmEvent::Unreachable { status: -110 });
    scene.run_alone(CLIENT);
    assert_eq!(scene[client].engine().connection(client.connection.id()).cloned(), before);

    scene.network.release();
    scene.play(10 * MS)?;
    assert_eq!(scene.story(client), ["Ready"]);
    scene.finish()
}

#[test]
fn two_hosts_that_dial_each_other_get_two_independent_connections() -> Checked {
    for (seed, (profile, setup)) in (0..40).zip(WAYS.into_iter().cycle()) {
        let mut scene = Scene::with(profile, ListenConfig::new(), setup, seed)?;
        let address = scene.hosts[CLIENT].address(0);
        let back = setup.target(scene.listen(CLIENT, address, ListenConfig::new().setup(setup))?);
        let there = scene.start(Config::new())?;
        let again = scene.connect(SERVER, back.clone(), Config::new())?;
        scene.set_up(there, 0).and(scene.set_up(again, 0))?;
        let pairs = [
            (there, scene.accept(SERVER, Config::new())?),
            (again, scene.accept(CLIENT, Config::new())?),
        ];
        scene.play(10 * MS)?;

        let unanswered = scene.dial(SERVER, back, Config::new().timeout(SECOND))?;
        assert!(matches!(scene.ended(unanswered)?, Cause::TimedOut { .. }));
        for (connector, acceptor) in pairs {
            scene.exchange(connector, acceptor)?;
            scene.exchange(acceptor, connector)?;
            assert_eq!([scene.story(connector), scene.story(acceptor)], [["Ready"], ["Ready"]]);
        }
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_message_that_overtakes_the_handshake_is_handed_over_after_ready() -> Checked {
    for profile in [Profile::Roce, Profile::InfiniBand] {
        for seed in 0..8 {
            let mut scene = Scene::with(profile, ListenConfig::new(), Setup::Cm, seed)?;
            scene.hold(&[Kind::ReadyToUse]);
            let client = scene.start(Config::new())?;
            scene.set_up(client, 0)?;
            scene.send(client, b"at once", 0)?;
            let server = scene.accept(SERVER, Config::new())?;
            scene.set_up(server, 1)?;
            scene.run_for(10 * MS)?;
            assert!(matches!(scene.inboxes[SERVER][0], verbatim_rdma::Event::Ready { .. }));
            assert_eq!(scene.contents(server, Opcode::Receive)?, b"at once");
            scene.finish()?;
        }
    }
    Ok(())
}

#[test]
fn with_a_probe_ready_needs_traffic_over_the_queue_pair_itself() -> Checked {
    let mut scene = Scene::way((Profile::Roce, Setup::Carrier))?;
    scene.hold(&[Kind::Transmit]);
    let client = scene.start(Config::new().timeout(SECOND))?;
    scene.play(SECOND / 2)?;
    assert_eq!(scene[client].step(client.connection)?, Some(Step::AwaitPeer));
    assert!(scene[SERVER].engine().connections().all(|it| it.state() == State::Connecting));
    assert_eq!(scene.ended(client)?, Cause::TimedOut { step: Step::AwaitPeer });
    scene.finish()
}

#[test]
fn ready_never_follows_a_close_even_if_it_was_already_queued() -> Checked {
    let mut scene = Scene::new(Profile::Iwarp)?;
    let client = scene.start(Config::new())?;
    scene.set_up(client, 0)?;
    let server = scene.accept(SERVER, Config::new())?;
    scene.set_up(server, 0)?;
    scene.run_alone(SERVER);
    // The timer's event goes ahead of Ready, so the user has a turn in between.
    let soon = scene.network.now() + MS;
    scene[client].set_timer(0, soon);
    scene.network.advance_to(soon);
    assert!(matches!(scene[client].poll_event(), Some(verbatim_rdma::Event::Timer { .. })));
    assert_eq!(scene[client].state(client.connection)?, State::Ready);

    scene[client].close(client.connection)?;
    scene.run_for(SECOND)?;
    assert_eq!(scene.story(client), ["Ended", "Released"]);
    scene.finish()
}
