//! Connects that fail halfway, and what they leave behind.

use verbatim_core::action::Action;
use verbatim_core::notice::CmEvent;
use verbatim_mock::{Fault, Kind, Profile, Resource as Kernel};
use verbatim_rdma::failure::{Call, Errno, Failure};
use verbatim_rdma::{
    Cause, Config, Event, ListenConfig, Protection, RejectReason, Resource, Setup, State, Step,
    await_event,
};

use super::scene::*;

/// Each call of a connector on RoCE that can be late, with how many of its kind come before.
const CALLS: [(Call, u64); 12] = [
    (Call::CreateId, 0),
    (Call::ResolveAddr, 0),
    (Call::SetOption, 0),
    (Call::ResolveRoute, 0),
    (Call::CreateCq, 0),
    (Call::CreateQp, 0),
    (Call::ModifyQp, 0),
    (Call::Connect, 0),
    (Call::ModifyQp, 1),
    (Call::ModifyQp, 2),
    (Call::ModifyQp, 3),
    (Call::Establish, 0),
];

#[test]
fn each_failure_event_at_each_step_gives_one_cause_and_a_fresh_attempt_succeeds() -> Checked {
    let errno = Errno::ETIMEDOUT;
    let events = [
        (CmEvent::AddressError { status: -110 }, Some(Cause::AddressUnresolved { errno })),
        (CmEvent::RouteError { status: -110 }, Some(Cause::RouteUnresolved { errno })),
        (CmEvent::ConnectError { status: -110 }, Some(Cause::ConnectFailed { errno })),
        (CmEvent::Unreachable { status: -110 }, Some(Cause::Unreachable { errno })),
        (
            CmEvent::Rejected { status: 10, data: vec![] },
            Some(Cause::Rejected { reason: RejectReason::Other(10), data: vec![] }),
        ),
        (CmEvent::DeviceRemoval, Some(Cause::DeviceLost)),
        (CmEvent::Other { code: 99, status: -1 }, None),
    ];
    for ((call, skip), (event, wanted)) in
        CALLS.into_iter().flat_map(|at| events.clone().map(|it| (at, it)))
    {
        let mut scene = Scene::new(Profile::Roce)?;
        scene.hosts[CLIENT].delay_result(call, skip, 2 * SECOND);
        let client = scene.start(Config::new().timeout(SECOND))?;
        let first = scene.attempt(client);
        scene.play(10 * MS)?;
        scene.inject(CLIENT, first, event);
        let cause = scene.ended(client)?;
        assert!(
            wanted.map_or(matches!(cause, Cause::TimedOut { .. }), |it| it == cause),
            "{cause}"
        );

        let target = scene.target.clone();
        scene[client].start(client.connection, target)?;
        scene.play(3 * SECOND)?;
        assert_eq!(scene.story(client), ["Released", "Ready"], "after {cause} during {call:?}");
        assert_ne!(scene.attempt(client), first);
        scene.finish()?;
    }
    Ok(())
}

fn releases(scene: &mut Scene) -> Vec<Resource> {
    let released = |action| match action {
        Action::DestroyQueuePair { .. } => Some(Resource::QueuePair),
        Action::DestroyId { .. } => Some(Resource::Id),
        Action::DestroyCompletionQueue { .. } => Some(Resource::CompletionQueue),
        Action::ReleaseDomain { .. } => Some(Resource::Domain),
        _ => None,
    };
    scene.actions(CLIENT).into_iter().filter_map(released).collect()
}

#[test]
fn a_failed_allocation_frees_exactly_those_before_it_once_and_dependants_first() -> Checked {
    use Resource::{CompletionQueue, Domain, Id, QueuePair};
    let cases: [(Call, &[Resource], bool); 6] = [
        (Call::CreateId, &[], false),
        (Call::AllocPd, &[Id], false),
        (Call::CreateCq, &[Id, Domain], false),
        (Call::CreateQp, &[Id, CompletionQueue, Domain], false),
        (Call::ModifyQp, &[QueuePair, Id, CompletionQueue, Domain], false),
        (Call::Connect, &[QueuePair, Id, CompletionQueue, Domain], true),
    ];
    for (call, freed, own_step) in cases {
        let mut scene = Scene::new(Profile::Roce)?;
        scene.hosts[CLIENT].fail(call, 0, Errno::ENOMEM);
        let client = scene.start(Config::new().protection(Protection::Private))?;
        scene.play(10 * MS)?;
        let told = await_event!(scene, CLIENT, Event::Ended { cause, setup_reached, .. } => (cause, setup_reached))?;
        assert_eq!(told, (Cause::Call(Failure::new(call, Errno::ENOMEM)), own_step));
        scene[client].close(client.connection).and(scene[client].close(client.connection))?;
        scene.play(10 * MS)?;
        assert_eq!(scene.story(client), ["Released"]);
        assert_eq!(releases(&mut scene), freed, "{call:?}");
        assert_eq!(scene.hosts[CLIENT].held(Kernel::Domains), 0);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_close_during_any_call_frees_what_arrives_late_and_allocates_nothing_more() -> Checked {
    for (call, skip) in CALLS {
        let mut scene = Scene::new(Profile::Roce)?;
        scene.hosts[CLIENT].delay(call, skip, SECOND);
        let client = scene.start(Config::new())?;
        scene.play(10 * MS)?;
        let held = scene[client].held(client.connection)?;
        let late = u32::from(matches!(call, Call::CreateId | Call::CreateCq | Call::CreateQp));
        scene.actions(CLIENT);
        scene[client].close(client.connection).and(scene[client].close(client.connection))?;
        assert_eq!(scene.ended(client)?, Cause::Closed);
        assert_eq!(scene[client].state(client.connection)?, State::Closing);

        scene.play(2 * SECOND)?;
        assert_eq!(scene.story(client), ["Released"]);
        let freed = releases(&mut scene).len() as u32;
        assert_eq!(freed, held.iter().map(|(_, count)| count).sum::<u32>() + late, "{call:?}");
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_listener_that_fails_or_is_closed_at_any_step_frees_its_id_once() -> Checked {
    for call in [Call::CreateId, Call::BindAddr, Call::Listen] {
        for fails in [true, false] {
            let mut scene = Scene::new(Profile::Roce)?;
            let host = scene.hosts[CLIENT].clone();
            if fails {
                host.fail(call, 0, Errno::EMFILE)
            } else {
                host.delay(call, 0, SECOND)
            }
            let listener = scene[CLIENT].listen(host.address(0), ListenConfig::new())?;
            scene.run_for(MS)?;
            scene[CLIENT].close_listener(listener).and(scene[CLIENT].close_listener(listener))?;
            let cause = await_event!(scene, CLIENT, Event::ListenerClosed { cause, leaked: false, .. } => cause)?;
            assert_eq!(
                cause,
                if fails { Failure::new(call, Errno::EMFILE).into() } else { Cause::Closed }
            );
            scene.run_for(2 * SECOND)?;
            assert!(scene.inboxes[CLIENT].is_empty() && host.held(Kernel::CmIds) == 0);
            scene.finish()?;
        }
    }
    Ok(())
}

#[test]
fn an_acceptor_whose_peer_vanishes_or_gives_up_frees_everything_and_is_never_ready() -> Checked {
    for way in WAYS.into_iter().filter(|(profile, _)| *profile != Profile::Iwarp) {
        for vanishes in [true, false] {
            let mut scene = Scene::way(way)?;
            let client = scene.start(Config::new())?;
            scene.set_up(client, 0)?;
            let server = scene.accept(SERVER, Config::new().timeout(2 * SECOND))?;
            let accepted = scene.network.now();
            scene.setup(server)?;
            if vanishes {
                scene.network.strike(Fault::Crash(scene.hosts[CLIENT].id()));
            } else {
                scene[client].close(client.connection)?;
                scene.run_alone(CLIENT);
            }
            scene[server].proceed(server.connection)?;
            let cause = scene.ended(server)?;
            let waited = scene.network.now().since(accepted);
            assert!(
                if vanishes { waited <= 2 * SECOND } else { waited < SECOND },
                "{cause} in {way:?}"
            );
            assert!(scene.released(server)?.is_empty() && scene.story(server).is_empty());
            assert_eq!(scene.hosts[SERVER].held(Kernel::QueuePairs), 0);
        }
    }
    Ok(())
}

#[test]
fn the_deadline_holds_even_while_a_verb_blocks() -> Checked {
    let mut scene = Scene::new(Profile::Iwarp)?;
    scene.hosts[CLIENT].delay(Call::Connect, 0, 20 * SECOND);
    let (client, started) = (scene.start(Config::new().timeout(SECOND))?, scene.network.now());
    scene.set_up(client, 1)?;
    assert_eq!(scene.ended(client)?, Cause::TimedOut { step: Step::Connect });
    assert_eq!(scene.network.now().since(started), SECOND);
    assert_eq!(scene[client].held(client.connection)?.count(Resource::Buffer), 1);
    scene.finish()
}

#[test]
fn a_user_who_never_proceeds_is_told_so() -> Checked {
    let mut scene = Scene::with(Profile::Roce, ListenConfig::new(), Setup::Cm, 1)?;
    scene.hold(&[Kind::Request]);
    let client = scene.start(Config::new())?;
    let cause = scene.ended(client)?;
    assert_eq!(cause, Cause::TimedOut { step: Step::AwaitSetup });
    assert!(cause.remedy().contains("proceed"));
    scene.finish()
}
