//! An endpoint in a real mio loop must never sleep on work, nor wake for long without any.

use std::io::{self, Read, Write};
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::id::{DomainId, Ticket};
use verbatim_core::notice::{DeviceEvent, Notice};
use verbatim_core::work::{Batch, Completion};
use verbatim_mock::{Fault, Kind, Mock, MockHost, Profile, pair};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report};
use verbatim_rdma::{
    Access, CancelToken, Cause, Config, Endpoint, Event, Instant, ListenConfig, Opcode, await_event,
};

use super::scene::{CLIENT, Checked, End, MS, Rig, SERVER};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Moment {
    Post,
    BeforeArm,
    /// Never; and its clock stands still, so that nothing happens merely because time has passed.
    Frozen,
}

/// Lets held messages through at the worst moment.
struct Meddler(Mock, std::cell::Cell<Option<Moment>>);

impl Meddler {
    fn meddle(&self, moment: Moment) {
        if self.1.get() == Some(moment) {
            self.1.set(None);
            self.0.mock_host().network().release();
        }
    }
}

// SAFETY: every call goes to the mock unchanged.
unsafe impl Backend for Meddler {
    fn host(&self) -> Arc<dyn Host> {
        self.0.host()
    }
    fn now(&self) -> Instant {
        if self.1.get() == Some(Moment::Frozen) { Instant::ZERO } else { self.0.now() }
    }
    fn seed(&mut self) -> u64 {
        self.0.seed()
    }
    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.0.attach(registry, waker)
    }
    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        // SAFETY: the caller's promise.
        unsafe { self.0.submit(ticket, action) }
    }
    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.0.register(ticket, domain, memory, access) }
    }
    fn poll(&mut self) -> Option<Report> {
        self.0.poll()
    }
    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        self.meddle(Moment::Post);
        // SAFETY: the caller's promise.
        unsafe { self.0.post(batch) }
    }
    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        self.0.poll_completions(completions)
    }
    /// Like a real device, and unlike the mock, it does not mention what came before the arming.
    fn arm(&mut self) -> Option<Instant> {
        self.meddle(Moment::BeforeArm);
        self.0.arm().filter(|&due| due != Instant::ZERO)
    }
}

fn linked(config: &Config) -> Checked<(Rig<Meddler>, MockHost, End, End)> {
    let (server, client) = pair(Profile::InfiniBand);
    let mut rig =
        Rig::real_time([&server, &client].map(|host| Meddler(host.backend(), None.into())))?;
    let address = rig.listen(SERVER, server.address(0), ListenConfig::new())?;
    let (ours, theirs) =
        rig.link((CLIENT, config.clone()), (SERVER, config.clone()), address.into(), 0)?;
    Ok((rig, client, ours, theirs))
}

#[test]
fn a_message_that_lands_during_a_post_or_just_before_arming_is_not_slept_on() -> Checked {
    for moment in [Moment::Post, Moment::BeforeArm] {
        let (mut rig, host, client, server) = linked(&Config::new())?;
        rig.receive(client, 8, 0)?;
        host.network().hold(|choice| choice.kind() == Kind::Transmit);
        rig.send(server, b"racing", 0)?;
        rig.run_for(5 * MS)?;
        rig[client].backend().1.set(Some(moment));
        let buffer = rig.buffer(client, &[0; 8])?;
        rig[client].receive(client.connection, buffer, 1)?;
        assert_eq!(rig.contents(client, Opcode::Receive)?, b"racing", "{moment:?}");
    }
    Ok(())
}

#[test]
fn work_past_one_wakes_budget_yields_and_wakes_the_loop_again() -> Checked {
    const COUNT: usize = 5000;
    let (mut rig, _, client, server) = linked(&Config::new().send_depth(5000).receive_depth(5000))?;
    let (sinks, byte) = (rig.domain(client)?.pool(1, COUNT)?, rig.buffer(server, b"x")?.freeze());
    while let Ok(sink) = sinks.allocate() {
        rig[client].receive(client.connection, sink, 0)?;
        rig[server].send(server.connection, byte.clone(), 0)?;
    }
    rig[client].flush();
    rig[server].flush();
    let in_one_go = std::iter::from_fn(|| rig[client].poll_event()).count();
    assert!((1..COUNT).contains(&in_one_go), "{in_one_go}");
    rig.run_until("the rest", |rig| rig.inboxes[CLIENT].len() == COUNT - in_one_go)
}

#[test]
fn one_edge_is_enough_for_any_number_of_events_and_a_spurious_one_does_nothing() -> Checked {
    let (mut rig, host, client, _) = linked(&Config::new())?;
    rig.run_for(MS)?;
    assert!(rig[client].poll_event().is_none() && rig[client].poll_event().is_none());
    let device = rig.domain(client)?.device();
    for _ in 0..1000 {
        host.inject(Notice::Device { device, event: DeviceEvent::PortUp(1) });
    }
    host.network().strike(Fault::PortDown { host: host.id(), device: 0 });
    let mut events = std::iter::from_fn(|| rig[client].poll_event());
    let event = events.find(|event| !matches!(event, Event::Device { .. }));
    assert!(matches!(event, Some(Event::Ended { cause: Cause::PortDown, .. })), "{event:?}");
    Ok(())
}

#[test]
fn descriptors_are_read_before_sleeping_after_a_call_or_a_spin() -> Checked {
    let frozen = Meddler(pair(Profile::Roce).0.backend(), Some(Moment::Frozen).into());
    let mut rig = Rig::real_time([frozen])?;
    let carrier = ListenConfig::new().setup(verbatim_rdma::Setup::Carrier);
    let address = rig.listen(SERVER, ([127, 0, 0, 1], 0).into(), carrier)?;
    for (count, spins) in [(1, false), (2, true)] {
        if spins {
            assert!(rig[SERVER].poll_busy().is_none());
        } else {
            rig[SERVER].clear_timer(0);
        }
        // The stream stays open, and so counts as half open once it is accepted.
        std::mem::forget(std::net::TcpStream::connect(address)?);
        std::thread::sleep(50 * MS);
        assert!(rig[SERVER].poll_event().is_none());
        assert_eq!(rig[SERVER].engine().listeners().map(|it| it.pending()).sum::<usize>(), count);
    }
    Ok(())
}

#[tokio::test]
async fn a_task_that_takes_an_edge_between_two_events_reads_its_descriptors() -> Checked {
    let host = pair(Profile::Roce).0;
    let frozen = Meddler(host.backend(), Some(Moment::Frozen).into());
    let endpoint = verbatim_rdma::tokio::Endpoint::new(frozen)?;
    let carrier = ListenConfig::new().setup(verbatim_rdma::Setup::Carrier);
    let listener = endpoint.listen(([127, 0, 0, 1], 0).into(), carrier).await?;
    let (device, mut events) = (endpoint.devices()?[0].id, endpoint.device_events());
    for _ in 0..1000 {
        host.inject(Notice::Device { device, event: DeviceEvent::PortUp(1) });
    }
    events.next().await?;

    let mut stranger = std::net::TcpStream::connect(listener.address())?;
    stranger.write_all(&[0; 64])?;
    stranger.set_read_timeout(Some(Duration::from_secs(30)))?;
    std::thread::sleep(50 * MS);
    let answer = tokio::task::spawn_blocking(move || stranger.read(&mut [0; 64])).await?;
    assert!(!answer.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    Ok(())
}

#[test]
fn a_token_cancelled_on_another_thread_wakes_the_loop() -> Checked {
    let (mut rig, _, client, _) = linked(&Config::new())?;
    let (token, operation) = (CancelToken::new(), rig.receive(client, 8, 7)?);
    rig[client].tie(operation, &token)?;
    rig.run_for(MS)?;
    let canceller = std::thread::spawn(move || {
        std::thread::sleep(20 * MS);
        token.cancel();
    });
    await_event!(rig, CLIENT, Event::Interrupted { context: 7, .. } => ())?;
    canceller.join().unwrap();
    Ok(())
}

#[test]
fn an_endpoint_shares_a_poll_with_sockets_and_their_waker_and_is_silent_when_idle() -> Checked {
    let mut endpoint = Endpoint::new(pair(Profile::Roce).0.backend())?;
    let mut socket = mio::net::UdpSocket::bind(([127, 0, 0, 1], 0).into())?;
    let (mut poll, mut events) = (mio::Poll::new()?, mio::Events::with_capacity(4));
    let waker = mio::Waker::new(poll.registry(), mio::Token(2))?;
    poll.registry().register(&mut endpoint, mio::Token(0), mio::Interest::READABLE)?;
    poll.registry().register(&mut socket, mio::Token(1), mio::Interest::READABLE)?;
    socket.send_to(b"x", socket.local_addr()?)?;
    waker.wake()?;
    endpoint.set_timer(9, endpoint.now() + 10 * MS);

    let mut seen = [false; 3];
    while seen != [true; 3] {
        poll.poll(&mut events, Some(Duration::from_secs(30)))?;
        assert!(!events.is_empty(), "only {seen:?} came");
        for token in events.iter().map(|event| event.token().0) {
            seen[token] |= token > 0 || std::iter::from_fn(|| endpoint.poll_event()).count() == 1;
        }
    }
    // The alarm that has just gone off may still be reported once.
    poll.poll(&mut events, Some(Duration::ZERO))?;
    assert!(endpoint.poll_event().is_none());
    poll.poll(&mut events, Some(50 * MS))?;
    assert!(events.is_empty());
    Ok(())
}

/// A completion is polled before its event is read. If that event is then read between the next
/// arming and the sleep, the arming is gone.
#[test]
fn a_thread_that_is_preempted_just_after_arming_still_wakes() -> Checked {
    let (server, client) = pair(Profile::Roce);
    let mut rig = Rig::real_time([server.backend().preempted(MS), client.backend()])?;
    let address = rig.listen(SERVER, server.address(0), ListenConfig::new())?;
    let (ours, theirs) =
        rig.link((CLIENT, Config::new()), (SERVER, Config::new()), address.into(), 0)?;
    for _ in 0..20 {
        let [first, second] = [(); 2].map(|()| rig.buffer(ours, b"x"));
        (0..2).try_for_each(|_| rig.receive(theirs, 1, 0).map(drop))?;
        rig.run_for(MS)?;
        let now = rig[theirs].now();
        rig[theirs].set_timer(0, now);
        assert!(matches!(rig[theirs].poll_event(), Some(Event::Timer { .. })));
        rig[ours].send(ours.connection, first?, 0)?;
        rig[ours].flush();
        assert_eq!(std::iter::from_fn(|| rig[theirs].poll_event()).count(), 1);
        rig[ours].send(ours.connection, second?, 0)?;
        assert_eq!(rig.contents(theirs, Opcode::Receive)?, b"x");
    }
    Ok(())
}
