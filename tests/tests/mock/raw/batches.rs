//! The calls that post and poll many operations at once.

use std::panic::{AssertUnwindSafe, catch_unwind};

use verbatim_mock::Profile;
use verbatim_rdma::{Config, Error, Event, Opcode, WorkError};

use super::scene::{Checked, MS, Scene};

#[test]
fn a_batch_stops_at_the_first_refusal_and_loses_no_buffer() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link_with(Config::new().send_depth(4), Config::new(), 8)?;
    let rig = &mut scene.rig;
    let (own, foreign) = (rig.domain(client)?.pool(8, 8)?, rig.domain(server)?.pool(8, 1)?);
    let pools = [&own, &own, &foreign, &own, &own, &own, &own];
    let mut batch = (0..).zip(pools).map(|(at, pool)| (pool.copy_of(&[at]).unwrap(), at.into()));

    let mut refusal = || {
        let (error, buffers) =
            rig[client].send_all(client.connection, batch.by_ref()).unwrap_err().into_parts();
        (error, buffers.into_buffer().unwrap()[0])
    };
    assert_eq!(refusal(), (Error::ForeignBuffer, 2));
    assert_eq!(refusal(), (verbatim_rdma::Refusal::QueueFull.into(), 5));
    assert_eq!(batch.count(), 1);
    for sent in [0, 1, 3, 4] {
        assert_eq!(rig.contents(server, Opcode::Receive)?, [sent]);
        assert_eq!(rig.done(client, Opcode::Send)?.context, u64::from(sent));
    }
    Ok(())
}

#[test]
fn what_an_iterator_gave_before_it_panicked_is_sent() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(8)?;
    let (rig, mut bytes) = (&mut scene.rig, 0..4);
    let pool = rig.domain(client)?.pool(8, 8)?;
    let mut send = |rig: &mut super::scene::Rig<_>, count| {
        let next = |_| (pool.copy_of(&[bytes.next().expect("this test's own panic")]).unwrap(), 0);
        rig[client].send_all(client.connection, (0..count).map(next)).is_ok()
    };
    assert!(catch_unwind(AssertUnwindSafe(|| send(rig, 9))).is_err());
    for sent in 0..4 {
        assert_eq!(rig.contents(server, Opcode::Receive)?, [sent]);
        rig.done(client, Opcode::Send)?.result?;
    }
    assert_eq!(pool.available(), 8);
    Ok(())
}

#[test]
fn successes_come_ahead_of_the_event_that_follows_them() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(3)?;
    let rig = &mut scene.rig;
    rig.send(client, b"one", 0).and(rig.send(client, b"three", 0))?;
    rig[client].flush();
    scene.network.advance_to(rig[client].now() + MS);
    rig[client].close(client.connection)?;

    let (mut done, mut others) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        let other = rig[server].poll_completed(&mut done);
        others.extend(other.map(|event| (done.len(), event)));
        rig[client].poll_busy();
        scene.network.advance_to(rig[client].now() + MS);
    }
    let arrived: Vec<_> = done.drain(..).filter_map(|it| it.buffers.into_buffer()).collect();
    assert_eq!([&arrived[0][..], &arrived[1][..]], [&b"one"[..], b"three"]);
    assert!(
        matches!(
            others[..],
            [
                (2, Event::Ended { .. }),
                (2, Event::Completed { result: Err(WorkError::Flushed), .. }),
                (2, Event::Released { .. }),
            ]
        ),
        "{others:?}"
    );
    Ok(())
}
