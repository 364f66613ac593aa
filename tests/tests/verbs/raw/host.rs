//! What a process holds and is allowed, and what a fork does to that.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use verbatim_rdma::conformance::rig::{Checked, Rig, pattern};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Cause, Config, ConfigError, Endpoint, Error, Event, ListenConfig, Opcode, RetryPolicy, Setup,
    Step, await_event,
};
use verbatim_verbs::Verbs;

use super::{CLIENT, MS, SERVER, address, is_iwarp, link, listening, shell};

/// The kernel's objects, this process's descriptors, and the endpoints' tables, with only a listener left.
fn footprint(rig: &mut Rig<Verbs>) -> Checked<(String, usize, usize)> {
    // An id outlives its connection until the peer has answered its disconnect.
    let mut objects = String::new();
    for _ in 0..300 {
        rig.run_for(100 * MS)?;
        objects = shell("rdma resource show")?;
        if objects.contains(" cm_id 1 ") {
            break;
        }
    }
    assert!(objects.contains(" cm_id 1 "), "{objects}");
    let tables = [SERVER, CLIENT].map(|node| {
        let engine = rig[node].engine();
        let pending: usize = engine.listeners().map(|listener| listener.pending()).sum();
        engine.connections().count() + engine.completion_queues() + pending
    });
    Ok((objects, std::fs::read_dir("/proc/self/fd")?.count(), tables.iter().sum()))
}

/// Fails `count` attempts on one handle, by turns before and after the acceptor has allocated.
fn fail_and_retry(rig: &mut Rig<Verbs>, address: SocketAddr, count: u32) -> Checked {
    let policy = RetryPolicy::new().attempts(u32::MAX).delays(MS, MS);
    let small = Config::new().send_depth(2).receive_depth(2);
    let client = rig.connect(CLIENT, address, small.clone().retry(policy))?;
    for cycle in 0..count {
        rig.set_up(client, 1)?;
        if cycle % 2 == 0 {
            rig.incoming(SERVER)?.reject_busy();
        } else {
            let server = rig.accept(SERVER, small.clone())?;
            rig.setup(server)?;
            rig[server].remove(server.connection)?;
            assert!(rig.ended(server).and(rig.released(server))?.is_empty());
        }
        let retrying = await_event!(rig, CLIENT, Event::Ended { retrying, .. } => retrying)?;
        rig.done(client, Opcode::Receive)?;
        assert!(rig.released(client)?.is_empty());
        // A policy does not retry what the peer's program has refused.
        if !retrying {
            rig[client].start(client.connection, address)?;
        }
    }
    rig.set_up(client, 0)?;
    let server = rig.accept(SERVER, small)?;
    rig.set_up(server, 0).and(rig.exchange(client, server))?;
    for end in [client, server] {
        rig[end].remove(end.connection)?;
    }
    rig.released(client).and(rig.released(server))?;
    rig.inboxes.iter_mut().for_each(|inbox| inbox.clear());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn five_hundred_cycles_of_connect_fail_and_retry_leave_nothing_behind() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    fail_and_retry(&mut rig, address, 2)?;
    let before = footprint(&mut rig)?;
    fail_and_retry(&mut rig, address, 500)?;
    assert_eq!(footprint(&mut rig)?, before);
    rig.shut_down()
}

/// Has a child use its heap, pass `check`, and drop its copy of `inherited`.
pub fn fork<T>(inherited: T, check: impl FnOnce(&T) -> bool) -> T {
    // SAFETY: the other threads of this process are idle, and hold no lock that the child takes.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let heap = vec![pattern(100_000, 1); 10];
        let passed = check(&inherited);
        drop(inherited);
        // SAFETY: the child must not return into the test harness.
        unsafe { libc::_exit(i32::from(!passed || heap[9] != pattern(100_000, 1))) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    inherited
}

#[test]
#[ignore = "needs the lab"]
fn a_forked_child_can_use_its_heap_and_drop_what_it_inherited() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let (client, server) = link(&mut rig, address)?;
    let pool = rig.domain(server)?.pool(100, 2)?;
    let (posted, spare) = (pool.allocate()?, pool.copy_of(b"parent")?);
    assert_eq!(posted.as_ptr().addr() % 4096, 0, "a pool starts on a page of its own");
    rig[server].receive(server.connection, posted, 0)?;
    rig[server].flush();

    let (mut rig, _pool, spare) = fork((rig, pool, spare), |(_, pool, _)| {
        let result = pool.domain().allocate(1);
        matches!(result, Err(Error::Registration { failure, .. }) if failure.call == Call::AfterFork)
    });

    rig.send(client, b"after the fork", 0)?;
    assert_eq!(rig.contents(server, Opcode::Receive)?, b"after the fork");
    assert_eq!(&spare[..], b"parent");
    link(&mut rig, address)?;
    rig.shut_down()
}

/// Runs `job` under a lower limit.
fn limited<T>(resource: libc::__rlimit_resource_t, soft: u64, job: impl FnOnce() -> T) -> T {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both values outlive their calls.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: soft, ..limit }), 0);
    }
    let result = job();
    // SAFETY: as above.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
    result
}

#[test]
#[ignore = "needs the lab"]
fn exhausted_limits_fail_only_what_is_new_and_name_the_remedy() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let (client, server) = link(&mut rig, address)?;
    let verbs = Verbs::open()?;
    let (endpoint, backend) =
        limited(libc::RLIMIT_NOFILE, 3, || (Endpoint::new(verbs), Verbs::open()));
    assert!(endpoint.is_err_and(|error| error.to_string().contains("ulimit -n")));
    assert!(backend.is_err_and(|error| error.remedy().contains("ulimit -n")));

    let domain = rig.domain(client)?;
    let result = limited(libc::RLIMIT_MEMLOCK, 1 << 20, || {
        domain.allocate(4 << 20).map_err(|it| it.to_string())
    });
    // Only siw holds root to the limit.
    assert_eq!(
        result.as_ref().is_err_and(|it| it.contains("the limit is 1 MiB; raise")),
        is_iwarp(),
        "{result:?}"
    );

    if !is_iwarp() {
        let any_port = SocketAddr::new(address.ip(), 0);
        let target = Setup::Carrier.target(rig.listen(
            SERVER,
            any_port,
            ListenConfig::new().setup(Setup::Carrier),
        )?);
        let starved = limited(libc::RLIMIT_NOFILE, 3, || {
            rig.connect(CLIENT, target.clone(), Config::new()).and_then(|end| rig.ended(end))
        })?;
        assert!(
            matches!(starved, Cause::Call(failure) if failure.errno == Errno::EMFILE),
            "{starved}"
        );

        // The listener cannot accept this line at first, and must come back to it unasked.
        let patient = rig.connect(CLIENT, target, Config::new())?;
        while rig[patient].step(patient.connection)? != Some(Step::AwaitPorts) {
            let event = rig[patient].wait(Some(MS));
            rig.inboxes[CLIENT].extend(event);
        }
        limited(libc::RLIMIT_NOFILE, 3, || rig.run_for(50 * MS))?;
        rig.setup(patient)?;
    }
    rig.exchange(client, server)?;
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn listeners_work_on_ipv6_and_on_wildcards() -> Checked {
    let (mut rig, _) = listening(Verbs::open()?)?;
    let (v4, v6) = (address("ADDR"), address("ADDR6"));
    for (bound, dialled) in
        [(v6, v6), (Ipv4Addr::UNSPECIFIED.into(), v4), (Ipv6Addr::UNSPECIFIED.into(), v6)]
    {
        let port = rig.listen(SERVER, SocketAddr::new(bound, 0), ListenConfig::new())?.port();
        let (client, server) = link(&mut rig, SocketAddr::new(dialled, port))?;
        rig.exchange(client, server)?;
    }
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn settings_past_what_the_device_has_are_lowered_or_named() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let greedy = Config::new().inline(4096).segments(32).read_depths(254, 254);
    let (client, server) =
        rig.link((CLIENT, greedy.clone()), (SERVER, greedy), address.into(), 0)?;
    rig.exchange(client, server)?;

    let deepest = Config::new().send_depth(Config::MAX_DEPTH).receive_depth(Config::MAX_DEPTH);
    let wordy = Config::new().private_data([1; 57]);
    // siw has room for both.
    for config in [deepest, wordy].into_iter().filter(|_| !is_iwarp()) {
        let end = rig.connect(CLIENT, address, config)?;
        let cause = rig.ended(end)?;
        let named = matches!(
            cause,
            Cause::Config(
                ConfigError::AboveDevice { .. }
                    | ConfigError::QueuesTooDeep { .. }
                    | ConfigError::PrivateDataTooLong { .. }
            )
        );
        assert!(named, "{cause}");
    }
    rig.shut_down()
}
