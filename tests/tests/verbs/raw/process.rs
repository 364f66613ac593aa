//! The process around the library: its children, its signals and its mappings.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use memmap2::MmapOptions;
use verbatim_rdma::conformance::rig::{Checked, Rig, pattern};
use verbatim_rdma::failure::Obstacle;
use verbatim_rdma::{
    Access, Cause, Config, Endpoint, Error, Event, ListenConfig, Opcode, Setup, await_event,
};
use verbatim_verbs::Verbs;

use super::{CLIENT, MS, SERVER, address, is_iwarp, link, listening};

#[test]
#[ignore = "needs the lab"]
fn a_child_that_only_sleeps_keeps_no_connection_open_and_no_port_bound() -> Checked {
    for setup in [Setup::Cm, Setup::Carrier].into_iter().take(if is_iwarp() { 1 } else { 2 }) {
        let mut rig = Rig::real_time([Verbs::open()?, Verbs::open()?])?;
        let config = ListenConfig::new().setup(setup);
        let bound = rig.listen(SERVER, SocketAddr::new(address("ADDR"), 7100), config.clone())?;
        let ends = [CLIENT, SERVER].map(|node| (node, Config::new()));
        let (client, _) = rig.link(ends[0].clone(), ends[1].clone(), setup.target(bound), 0)?;

        let (mut alarm, bell) = std::io::pipe()?;
        // SAFETY: the child only closes a descriptor, waits, and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(bell);
            // SAFETY: the child must not return into the test harness.
            unsafe { libc::_exit(alarm.read(&mut [0]).is_err().into()) };
        }

        rig[SERVER].close_all();
        assert_eq!(rig.ended(client)?, Cause::Disconnected);
        rig.run_until("the server to close", |rig| rig[SERVER].is_idle())?;
        rig.inboxes.iter_mut().for_each(|inbox| inbox.clear());
        // siw's own socket lingers, whatever the process does.
        if !is_iwarp() {
            rig.listen(SERVER, bound, config)?;
            rig.link(ends[0].clone(), ends[1].clone(), setup.target(bound), 0)?;
        }

        drop(bell);
        // SAFETY: a null status is allowed.
        assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
        rig.shut_down()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_storm_of_signals_fails_no_connect() -> Checked {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing. It has no SA_RESTART, so every wait is interrupted.
    let this_thread = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as libc::sighandler_t;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        libc::pthread_self()
    };
    let calm = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !calm.load(Ordering::Relaxed) {
                // SAFETY: the thread outlives this scope, and the signal has a handler.
                unsafe {
                    (
                        libc::pthread_kill(this_thread, libc::SIGUSR1),
                        libc::kill(libc::getpid(), libc::SIGUSR1),
                    )
                };
                std::thread::sleep(MS);
            }
        });
        let mut setups =
            [Setup::Cm, Setup::Carrier].into_iter().take(if is_iwarp() { 1 } else { 2 });
        let result = setups.try_for_each(|setup| connect_to_itself(setup, 10));
        calm.store(true, Ordering::Relaxed);
        result
    })
}

fn connect_to_itself(setup: Setup, count: u32) -> Checked {
    let mut endpoint = Endpoint::new(Verbs::open()?)?;
    endpoint.listen(SocketAddr::new(address("ADDR"), 0), ListenConfig::new().setup(setup))?;
    let mut ready = 0;
    while ready < 2 * count {
        match endpoint.wait(None) {
            Some(Event::Listening { address, .. }) => {
                for _ in 0..count {
                    endpoint.connect(setup.target(address), Config::new())?;
                }
            }
            Some(Event::Incoming(incoming)) => _ = endpoint.accept(incoming, Config::new())?,
            Some(Event::Setup { connection, .. }) => endpoint.proceed(connection)?,
            Some(Event::Ready { .. }) => ready += 1,
            Some(Event::Ended { cause, .. } | Event::ListenerClosed { cause, .. }) => {
                return Err(cause.into());
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_read_only_mapping_is_a_source_for_sends_and_reads_and_asking_for_more_is_named() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let (client, server) = link(&mut rig, address)?;
    let (domain, contents) = (rig.domain(client)?, pattern(4000, 3));
    std::fs::write("/dev/shm/read-only", &contents)?;
    let file = File::open("/dev/shm/read-only")?;
    // SAFETY: nothing writes the file any more.
    let (private, shared) = unsafe {
        (MmapOptions::new().map_copy_read_only(&file)?, MmapOptions::new().map(file.as_raw_fd())?)
    };
    let obstacle = |error| match error {
        Error::Registration { failure, .. } => failure.obstacle,
        _ => None,
    };

    // SAFETY: the registration fails, so no device gets the memory.
    let error = unsafe { domain.register_opaque(NonNull::from(&private[..]), ()) }.unwrap_err();
    assert!(error.to_string().contains("mapped read-only; register it with"), "{error}");
    // Whether this works depends on the kernel.
    if let Err(error) = domain.register_read_only(shared) {
        println!("{error}");
        assert_eq!(obstacle(error), Some(Obstacle::SharedReadOnlyMemory));
    }

    let bytes = domain.register_read_only(private)?;
    rig.receive(server, 4096, 0)?;
    rig[client].send(client.connection, bytes.clone(), 0)?;
    assert_eq!(rig.contents(server, Opcode::Receive)?, contents);

    rig[client].expose(client.connection, bytes, Access::RemoteRead, 0)?;
    let remote = await_event!(rig, CLIENT, Event::Exposed { remote, .. } => remote)?;
    let sink = rig.domain(server)?.allocate(contents.len())?;
    rig[server].read(server.connection, sink, remote, 0)?;
    assert_eq!(rig.contents(server, Opcode::Read)?, contents);
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn a_software_device_refuses_a_dma_buf_and_says_why() -> Checked {
    let mut endpoint = Endpoint::new(Verbs::open()?)?;
    let (domain, file) =
        (endpoint.shared_domain(endpoint.devices()?[0].id)?, tempfile::tempfile()?);
    // SAFETY: nothing else uses the file.
    let error = unsafe { domain.register_dma_buf(&file, 0, 4096) }.unwrap_err();
    assert!(error.to_string().contains("has no dma-buf"), "{error}");
    Ok(())
}
