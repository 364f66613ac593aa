//! Peers that break the rules, stall or flood, beside one that does not.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verbatim_rdma::backend::notice::QueuePairEvent;
use verbatim_rdma::conformance::rig::{Checked, pattern};
use verbatim_rdma::{Access, Buffers, Cause, Event, Opcode, RemoteMemory, Status, await_event};
use verbatim_tcp::Settings;

use crate::frames::{self, read, send, write};
use crate::peer::{SERVER, Scene, unless_blocked};

/// More than the sockets of both sides hold.
const LARGE: usize = 48 << 20;

#[test]
fn a_bad_frame_ends_only_its_own_connection_and_the_peer_hears_why() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (client, server) = scene.link()?;
    let too_long = Cause::WorkFailed { opcode: Opcode::Receive, status: Status::LOCAL_LENGTH };
    for (frame, code, cause) in [
        (write(1, 0, &[0; 9000]), 0x1100, Cause::QueuePairError(QueuePairEvent::AccessViolation)),
        (send(7, b""), 0x1203, Cause::QueuePairError(QueuePairEvent::InvalidRequest)),
        (send(1, &[0; 4097]), 0x1205, too_long),
    ] {
        let (mut peer, victim) = scene.stranger()?;
        peer.say(&frame)?;
        assert_eq!(frames::terminate_code(&scene.hear_all(&mut peer)?), Some(code));
        assert_eq!(scene.rig.ended(victim)?, cause);
        scene.rig.exchange(client, server)?;
    }
    scene.rig.shut_down()
}

#[test]
fn a_read_that_the_peer_refuses_fails_with_the_reason() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (client, _) = scene.link()?;
    let sink = scene.rig.domain(client)?.allocate(8)?;
    scene.rig[client].read(client.connection, sink, RemoteMemory::new(0, 8, 1), 0)?;
    let cause = Cause::WorkFailed { opcode: Opcode::Read, status: Status::REMOTE_ACCESS };
    assert_eq!(scene.rig.ended(client)?, cause);
    scene.rig.shut_down()
}

#[test]
fn peers_that_stall_trickle_or_never_read_hold_nobody_up() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (client, server) = scene.link()?;
    let [(mut staller, _), (mut trickler, slow), (mut deaf, full)] =
        [scene.stranger()?, scene.stranger()?, scene.stranger()?];
    staller.say(&send(1, &[0; 100])[..50])?;
    let region = scene.rig.domain(full)?.expose(LARGE, Access::RemoteRead)?;
    let (key, address) = (region.remote().key(), region.remote().address());
    (1..=4).try_for_each(|sequence| deaf.say(&read(sequence, key, address, LARGE as u32)))?;
    for byte in send(1, b"drop by drop") {
        trickler.say(&[byte])?;
        scene.rig.exchange(client, server)?;
    }
    assert_eq!(scene.rig.contents(slow, Opcode::Receive)?, b"drop by drop");

    // What waits for it is four requests, not their answers, and there is no room for a fifth.
    deaf.say(&read(5, key, address, 1))?;
    assert_eq!(scene.rig.ended(full)?, Cause::QueuePairError(QueuePairEvent::InvalidRequest));
    let heard = scene.hear_all(&mut deaf)?;
    assert!(heard.len() < LARGE && frames::terminate_code(&heard) == Some(0x1202));
    scene.rig.shut_down()
}

#[test]
fn a_peer_that_floods_gets_only_its_turn() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (client, server) = scene.link()?;
    let (mut peer, _) = scene.stranger()?;
    peer.0.set_nonblocking(false)?;
    peer.0.set_write_timeout(Some(Duration::from_millis(50)))?;
    let (flood, over) = (write(0, 0, b"").repeat(50_000), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut at = 0;
            while !over.load(Ordering::Relaxed) {
                at += unless_blocked(peer.0.write(&flood[at..])).unwrap().unwrap_or(0);
                at %= flood.len();
            }
        });
        let served = (0..5).try_for_each(|_| scene.rig.exchange(client, server));
        over.store(true, Ordering::Relaxed);
        served
    })?;
    assert!(!scene.rig.inboxes[SERVER].iter().any(|it| matches!(it, Event::Ended { .. })));
    Ok(())
}

#[test]
fn memory_that_is_revoked_in_the_middle_of_a_write_comes_back_with_only_its_start() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (mut peer, server) = scene.stranger()?;
    let buffer = scene.rig.buffer(server, &[0; 20_000])?;
    scene.rig[server].expose(server.connection, buffer, Access::RemoteWrite, 0)?;
    let (exposure, remote) = await_event!(scene.rig, SERVER, Event::Exposed { exposure, remote, .. } => (exposure, remote))?;
    let frame = write(remote.key(), remote.address(), &[1; 20_000]);
    peer.say(&[&send(1, b"")[..], &frame[..16 + 500]].concat())?;
    scene.rig.contents(server, Opcode::Receive)?;
    scene.rig[server].revoke(exposure)?;
    let buffers = await_event!(scene.rig, SERVER, Event::Revoked { buffers, .. } => buffers)?;
    peer.say(&frame[16 + 500..])?;
    assert_eq!(frames::terminate_code(&scene.hear_all(&mut peer)?), Some(0x1100));
    let Buffers::One(buffer) = buffers else { panic!("{buffers:?}") };
    assert!(buffer[..500] == [1; 500] && buffer[500..] == [0; 19_500]);
    Ok(())
}

#[test]
fn a_region_that_another_thread_frees_in_the_middle_of_an_answer_is_read_no_further() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (mut peer, server) = scene.stranger()?;
    let region = scene.rig.domain(server)?.expose(LARGE, Access::RemoteRead)?;
    peer.say(&read(1, region.remote().key(), region.remote().address(), LARGE as u32))?;
    let mut heard = scene.hear(&mut peer, 100_000)?;
    // That unmaps it.
    let freeing = std::thread::spawn(move || drop(region));
    heard.extend(scene.hear(&mut peer, 1 << 20)?);
    freeing.join().unwrap();
    heard.extend(scene.hear_all(&mut peer)?);
    assert!(heard.len() < LARGE && frames::terminate_code(&heard) == Some(0x0100));
    Ok(())
}

#[test]
fn what_was_sent_before_a_close_arrives_although_the_peer_still_sends() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (mut peer, server) = scene.stranger()?;
    peer.say(&send(1, b""))?;
    // More than the peer's socket takes before it is read.
    let bytes = pattern(300_000, 1);
    scene.rig.send(server, &bytes, 0)?;
    scene.rig.contents(server, Opcode::Send)?;
    scene.rig[server].close(server.connection)?;
    scene.rig.released(server)?;
    peer.say(&send(2, b"too late"))?;
    let heard = scene.hear_all(&mut peer)?;
    assert!(frames::split(&heard).into_iter().flat_map(frames::payload).eq(&bytes));
    Ok(())
}

#[test]
fn keys_and_addresses_follow_no_pattern() -> Checked {
    let mut scene = Scene::new(Settings::new())?;
    let (_, server) = scene.link()?;
    let domain = scene.rig.domain(server)?;
    let regions = (0..100).map(|_| domain.expose(8, Access::RemoteRead).map(|it| it.remote()));
    let regions = regions.collect::<Result<Vec<_>, _>>()?;
    for (bits, of) in
        [(0..32, (|it| it.key().into()) as fn(&RemoteMemory) -> u64), (12..62, |it| it.address())]
    {
        let values: Vec<u64> = regions.iter().map(of).collect();
        let steps: BTreeSet<_> = values.windows(2).map(|it| it[1].wrapping_sub(it[0])).collect();
        let varies = |bit: u32| values.iter().any(|it| (it ^ values[0]) >> bit & 1 == 1);
        assert!(steps.len() > 90 && bits.into_iter().all(varies));
    }
    Ok(())
}

#[test]
fn an_endpoint_that_has_spun_on_one_connection_still_hears_another_and_is_woken_for_both() -> Checked
{
    let mut scene = Scene::new(Settings::new())?;
    let links = [scene.link()?, scene.link()?];
    let rig = &mut scene.rig;
    for (spun_on, next) in [(0, 0), (0, 1), (1, 0)] {
        for keeps_spinning in [false, true] {
            rig.exchange(links[spun_on].0, links[spun_on].1)?;
            let (client, server) = links[next];
            rig.receive(server, 8, 0)?;
            assert!((0..1000).all(|_| rig[SERVER].poll_busy().is_none()));
            assert!(keeps_spinning || rig[SERVER].poll_event().is_none());
            rig.send(client, b"awake?", 0)?;
            rig[client].flush();
            if keeps_spinning {
                let event = (0..10_000_000).find_map(|_| rig[SERVER].poll_busy());
                rig.inboxes[SERVER].push_back(event.ok_or("it never heard")?);
                assert!(rig[SERVER].poll_event().is_none());
            }
            assert_eq!(rig.contents(server, Opcode::Receive)?, b"awake?");
            rig.contents(client, Opcode::Send)?;
        }
    }
    rig.shut_down()
}
