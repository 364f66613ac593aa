//! Pools, ranges, exposure and domains.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use verbatim_mock::{Profile, Resource};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::trace::Recorder;
use verbatim_rdma::{
    Access, Buffers, Config, Domain, Endpoint, EndpointConfig, Error, Event, Opcode, WorkError,
    await_event,
};

use super::scene::*;

fn domain() -> Checked<(Scene, Domain)> {
    let scene = Scene::new(Profile::Roce)?;
    let domain = scene[CLIENT].new_domain(scene[CLIENT].devices()?[0].id)?;
    Ok((scene, domain))
}

#[test]
fn all_that_may_cross_threads_can() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(
        Domain,
        Buffers,
        verbatim_rdma::Pool,
        verbatim_rdma::ExposedRegion,
        verbatim_rdma::CancelToken,
    )>();
    shared::<(verbatim_rdma::Incoming, Event, Error)>();
    sent::<(
        verbatim_rdma::Endpoint<verbatim_mock::Mock>,
        verbatim_rdma::Endpoint<verbatim_verbs::Verbs>,
    )>();
}

#[test]
fn a_pool_buffer_goes_back_with_its_last_piece_and_shows_nothing_of_its_past() -> Checked {
    let (_scene, domain) = domain()?;
    let pool = domain.pool(8, 1)?;
    let mut head = pool.copy_of(b"secrets")?;
    let tail = head.split_off(3)?.freeze();
    let piece = tail.slice(1, 2)?;
    assert_eq!((&head[..], &tail[..], &piece[..]), (&b"sec"[..], &b"rets"[..], &b"et"[..]));
    assert!(
        tail.slice(3, 2).is_err()
            && tail.slice(usize::MAX, 2).is_err()
            && head.split_off(4).is_err()
    );
    drop((head, tail));
    assert_eq!(pool.allocate().unwrap_err(), Error::PoolExhausted { count: 1 });
    drop(piece);

    let mut again = pool.allocate()?;
    assert_eq!(again.capacity(), pool.buffer_size());
    assert!(again.is_empty() && again.resize(9, 0).is_err());
    again.resize(8, 0)?;
    assert_eq!(&again[..], [0; 8]);
    Ok(())
}

#[test]
fn only_neighbours_from_one_buffer_join_and_a_gap_is_never_shown() -> Checked {
    let (_scene, domain) = domain()?;
    let pool = domain.pool(4, 2)?;
    let (mut head, next_slot) = (pool.copy_of(b"abcd")?, pool.copy_of(b"efgh")?);
    assert!(head.join(next_slot).is_err());
    let mut tail = head.split_off(2)?;
    let mut head = tail.join(head).unwrap_err();
    assert!(head.join(tail).is_ok() && &head[..] == b"abcd");

    let tail = head.split_off(2)?;
    head.truncate(1);
    assert!(head.join(tail).is_ok());
    assert_eq!((&head[..], head.capacity()), (&b"a"[..], 4));
    Ok(())
}

#[test]
fn a_vec_is_registered_and_given_back_without_a_copy() -> Checked {
    let (scene, domain) = domain()?;
    let bytes = pattern(100, 0);
    let start = bytes.as_ptr();
    scene.hosts[CLIENT].fail(Call::RegMr, 0, Errno::ENOMEM);
    let mut buffer = domain.register(domain.register(bytes).unwrap_err().into_inner())?;
    let tail = buffer.split_off(50)?;
    let buffer = buffer.deregister().unwrap_err().into_inner().unwrap();
    drop(tail);
    let bytes = buffer.deregister()?.into_vec().unwrap();
    assert_eq!((bytes.as_ptr(), bytes), (start, pattern(100, 0)));
    assert_eq!(scene.hosts[CLIENT].held(Resource::Regions), 0);
    for empty in
        [domain.allocate(0).err(), domain.pool(0, 1).err(), domain.pool(usize::MAX, 2).err()]
    {
        assert_eq!(empty, Some(Error::BadSize));
    }
    Ok(())
}

#[test]
fn opaque_memory_is_never_sent_inline_and_its_owner_outlives_the_registration() -> Checked {
    for deregistration_fails in [false, true] {
        let mut scene = Scene::new(Profile::Roce)?;
        let (client, server) = scene.link(1)?;
        let owner = Arc::new(*b"opaque");
        // SAFETY: the clone keeps the bytes, and they are only read.
        let buffer = unsafe {
            scene.domain(client)?.register_opaque(NonNull::from(&owner[..]), owner.clone())
        }?;
        scene[client].send(client.connection, buffer, 0)?;
        assert_eq!(scene.contents(server, Opcode::Receive)?, b"opaque");
        assert!(scene.posted(CLIENT).iter().all(|request| !request.inline));
        if deregistration_fails {
            scene.hosts[CLIENT].fail(Call::DeregMr, 0, Errno::EBUSY);
        }
        drop(scene.done(client, Opcode::Send)?);
        assert_eq!(Arc::strong_count(&owner), 1 + usize::from(deregistration_fails));
    }
    Ok(())
}

#[test]
fn an_exposed_buffer_is_reached_by_copying_until_it_comes_back() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(0)?;
    let buffer = scene.buffer(server, b"before")?;
    let exposure = scene[server].expose(server.connection, buffer, Access::RemoteRead, 4)?;
    let remote = await_event!(scene, SERVER, Event::Exposed { context: 4, remote, .. } => remote)?;
    let mut memory = scene[server].exposed(exposure).unwrap();
    assert!(
        memory.copy_in(1, b"during").is_err() && memory.copy_out(usize::MAX, &mut [0; 2]).is_err()
    );
    memory.copy_in(0, b"during")?;
    let sink = scene.buffer(client, &[0; 6])?;
    scene[client].read(client.connection, sink, remote, 0)?;
    assert_eq!(scene.contents(client, Opcode::Read)?, b"during");

    scene[server].revoke(exposure).and(scene[server].revoke(exposure))?;
    let buffers = await_event!(scene, SERVER, Event::Revoked { context: 4, result: Ok(()), buffers, .. } => buffers)?;
    // This receive takes the exposure's place in the endpoint's table.
    scene[server].receive(server.connection, buffers, 0)?;
    assert!(scene[server].exposed(exposure).is_none());
    scene.finish()
}

#[test]
fn an_exposure_that_cannot_be_registered_gives_its_buffer_back_and_one_that_cannot_be_revoked_leaks()
-> Checked {
    for call in [Call::RegMr, Call::DeregMr] {
        let mut scene = Scene::new(Profile::Roce)?;
        let (client, server) = scene.link(0)?;
        let buffer = scene.buffer(server, b"bytes")?;
        scene.hosts[SERVER].fail(call, 0, Errno::ENOMEM);
        let exposure = scene[server].expose(server.connection, buffer, Access::RemoteWrite, 0)?;
        scene[server].revoke(exposure)?;
        match await_event!(scene, SERVER, Event::Revoked { result, buffers, .. } => (call, result, buffers))?
        {
            (Call::RegMr, Err(WorkError::Registration(_)), Buffers::One(_)) => {}
            (Call::DeregMr, Err(WorkError::Leaked), Buffers::None) => {}
            other => panic!("{other:?}"),
        }
        scene.exchange(client, server)?;
    }
    Ok(())
}

#[test]
fn one_frozen_buffer_goes_to_many_peers_through_endpoints_that_share_a_domain() -> Checked {
    let (mut scene, domain) = domain()?;
    let (sibling, target) =
        (scene.add(scene.hosts[CLIENT].clone(), EndpointConfig::new())?, scene.target.clone());
    scene[sibling].share_domain(domain.clone())?;
    assert_eq!(scene[SERVER].share_domain(domain.clone()), Err(Error::ForeignDomain));
    let news = domain.register(b"to all".to_vec())?.freeze();
    for (node, config) in
        [(sibling, Config::new()), (CLIENT, Config::new().protection(domain.protection()))]
    {
        let (end, peer) =
            scene.rig.link((node, config), (SERVER, Config::new()), target.clone(), 1)?;
        scene[end].send(end.connection, news.clone(), 0)?;
        assert_eq!(scene.contents(peer, Opcode::Receive)?, b"to all");
    }
    assert_eq!(scene.hosts[CLIENT].held(Resource::Domains), 1);

    let gone = scene[CLIENT].new_domain(domain.device())?.protection();
    assert_eq!(scene[CLIENT].open(Config::new().protection(gone)), Err(Error::ForeignDomain));
    drop((news, domain));
    scene.finish()
}

#[test]
fn a_post_that_a_recorders_sink_panics_in_keeps_its_buffer_until_it_completes() -> Checked {
    struct Sink(Arc<AtomicBool>);
    impl io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            assert!(!self.0.swap(false, Ordering::Relaxed), "the sink panics, as planned");
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (mut scene, armed) = (Scene::new(Profile::Roce)?, Arc::new(AtomicBool::new(false)));
    let mut endpoint = Endpoint::new(scene.hosts[CLIENT].backend())?;
    endpoint.record(Recorder::new(Sink(Arc::clone(&armed))))?;
    let (node, target) = (scene.rig.add(endpoint)?, scene.target.clone());
    let (client, server) =
        scene.rig.link((node, Config::new()), (SERVER, Config::new()), target, 0)?;
    let pool = scene.domain(client)?.pool(8, 1)?;
    let buffer = pool.allocate()?;

    // A recorder writes at 64 KiB, so the line of the post will be the one that makes it.
    scene[node].annotate("x".repeat(64 << 10));
    scene[node].annotate("x".repeat((64 << 10) - 60));
    armed.store(true, Ordering::Relaxed);
    let post = AssertUnwindSafe(|| scene[node].receive(client.connection, buffer, 0));
    assert!(catch_unwind(post).is_err());
    assert_eq!(pool.available(), 0);

    scene.send(server, b"hello", 0)?;
    assert_eq!(scene.contents(client, Opcode::Receive)?, b"hello");
    assert_eq!(pool.available(), 1);
    Ok(())
}
