//! Addresses to listen on, and requests that wait.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use verbatim_mock::Profile;
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Cause, Config, ConfigError, EndpointConfig, Error, Event, ListenConfig, Refusal, RejectReason,
    Setup, Step, await_event,
};

use super::scene::*;

fn is_busy(cause: &Cause) -> bool {
    matches!(cause, Cause::Rejected { reason: RejectReason::Busy, .. }) && cause.is_retryable()
}

#[test]
fn a_listener_works_on_either_family_on_wildcards_and_on_port_zero() -> Checked {
    for way @ (_, setup) in WAYS {
        let mut scene = Scene::way(way)?;
        let (v4, v6) =
            (scene.hosts[SERVER].address(0).ip(), scene.hosts[SERVER].device_address_v6(0, 0).ip());
        for (bound, dialled) in [
            (v4, v4),
            (v6, v6),
            (Ipv4Addr::UNSPECIFIED.into(), v4),
            (Ipv6Addr::UNSPECIFIED.into(), v6),
        ] {
            let port = scene
                .listen(SERVER, SocketAddr::new(bound, 0), ListenConfig::new().setup(setup))?
                .port();
            scene.target = setup.target(SocketAddr::new(dialled, port));
            let (client, server) = scene.link(0)?;
            assert_eq!(
                scene[server].info(server.connection)?.local,
                Some(SocketAddr::new(dialled, port))
            );
            scene.exchange(client, server)?;
        }
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn half_open_connections_are_capped_whether_they_are_accepted_or_not() -> Checked {
    for (profile, setup) in WAYS {
        let mut scene = Scene::with(profile, ListenConfig::new().max_pending(2), setup, 1)?;
        let target = scene.target.clone();
        scene.dial(CLIENT, target.clone(), Config::new())?;
        let accepted = scene.accept(SERVER, Config::new())?;
        scene.dial(CLIENT, target, Config::new())?;
        let waiting = scene.incoming(SERVER)?;
        let third = scene.start(Config::new())?;
        if setup == Setup::Cm {
            scene.set_up(third, 0)?;
        }
        assert!(is_busy(&scene.ended(third)?));
        assert!(is_busy(&*await_event!(scene, SERVER, Event::Refused { cause, .. } => cause)?));

        scene.set_up(accepted, 0).and(scene.ready(accepted))?;
        scene.link(0)?;
        drop(waiting);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_request_that_nobody_answers_is_rejected_at_its_deadline_and_cannot_be_accepted_later()
-> Checked {
    for (profile, setup) in WAYS {
        let mut scene = Scene::with(profile, ListenConfig::new().timeout(SECOND), setup, 1)?;
        let client = scene.start(Config::new())?;
        scene.set_up(client, 0)?;
        let incoming = scene.incoming(SERVER)?;
        let cause = await_event!(scene, SERVER, Event::Refused { cause, .. } => *cause)?;
        assert_eq!(
            (cause, scene.network.now()),
            (Cause::TimedOut { step: Step::AwaitRequest }, incoming.deadline())
        );
        assert!(matches!(scene.ended(client)?, Cause::Rejected { .. }));

        let connection = scene[SERVER].accept(incoming, Config::new())?;
        let cause = scene.ended(End { node: SERVER, connection })?;
        assert!(matches!(cause, Cause::RequestGone | Cause::TimedOut { .. }), "{cause}");
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn closing_a_listener_rejects_its_requests_and_leaves_its_connections() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let (client, server) = scene.link(0)?;
        let waiting = scene.start(Config::new())?;
        scene.set_up(waiting, 0)?;
        let incoming = scene.incoming(SERVER)?;
        scene[SERVER].close_listener(incoming.listener())?;
        assert!(matches!(scene.ended(waiting)?, Cause::Rejected { .. }));
        scene.exchange(client, server)?;
        drop(incoming);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_rejection_that_fails_because_the_peer_left_is_no_leak() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let client = scene.start(Config::new())?;
    scene.set_up(client, 0)?;
    scene.hosts[SERVER].fail(Call::Reject, 0, Errno::EINVAL);
    drop(scene.incoming(SERVER)?);
    scene.run_for(MS)?;
    scene.finish()
}

#[test]
fn a_request_comes_back_from_a_call_that_cannot_take_it() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let full = scene.add(scene.hosts[SERVER].clone(), EndpointConfig::new().max_connections(0))?;
    let client = scene.start(Config::new())?;
    scene.set_up(client, 0)?;
    let too_long = |length, limit| Error::from(ConfigError::PrivateDataTooLong { length, limit });

    let (error, incoming) = scene.incoming(SERVER)?.reject([0; 149]).unwrap_err().into_parts();
    assert_eq!(error, too_long(149, 148));
    let wordy = Config::new().private_data([0; 197]);
    let (error, incoming) = scene[SERVER].accept(incoming, wordy).unwrap_err().into_parts();
    assert_eq!(error, too_long(197, 196));
    let (error, incoming) = scene[CLIENT].accept(incoming, Config::new()).unwrap_err().into_parts();
    assert_eq!(error, Error::ForeignRequest);
    let error = Error::from(scene[full].accept(incoming, Config::new()).unwrap_err());
    assert_eq!(error, Refusal::TooManyConnections { limit: 0 }.into());
    assert!(is_busy(&scene.ended(client)?));
    scene.finish()
}
