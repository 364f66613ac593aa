//! The network's handles for tests, and its two clocks.

use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::id::{AttemptId, Owner, Ticket};
use verbatim_mock::{Kind, Mock, Profile};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::failure::Call;
use verbatim_rdma::{Config, Endpoint, Event, ListenConfig};

use crate::pair::{CLIENT, Pair, SERVER};

/// Goes along with set-up, and says whether the connection is ready.
fn go_along(end: &mut Endpoint<Mock>, event: Event) -> bool {
    match event {
        Event::Incoming(incoming) => _ = end.accept(incoming, Config::new()).unwrap(),
        Event::Setup { connection, .. } => end.proceed(connection).unwrap(),
        Event::Ended { cause, .. } => panic!("{cause}"),
        _ => return matches!(event, Event::Ready { .. }),
    }
    false
}

/// Connects, and stops when `side` is ready.
fn until_ready(pair: &mut Pair, side: usize) {
    while let Some((whose, event)) = pair.next() {
        if go_along(&mut pair.ends[whose], event) && whose == side {
            return;
        }
    }
    panic!("side {side} is never ready");
}

fn dialling() -> Pair {
    let mut pair = Pair::new(Profile::Roce);
    let address = pair.hosts[SERVER].address(7471);
    pair.ends[SERVER].listen(address, ListenConfig::new()).unwrap();
    pair.ends[CLIENT].connect(address, Config::new()).unwrap();
    pair
}

#[test]
fn what_is_held_stays_in_flight_until_it_is_released() {
    let mut pair = dialling();
    pair.network.hold(|choice| choice.kind() == Kind::ReadyToUse);
    until_ready(&mut pair, CLIENT);
    pair.network.advance_to(pair.network.now() + Duration::from_secs(1));
    assert!(pair.ends[SERVER].poll_event().is_none());
    assert_eq!(
        pair.network.held().iter().map(|it| it.kind()).collect::<Vec<_>>(),
        [Kind::ReadyToUse]
    );
    pair.network.release();
    until_ready(&mut pair, SERVER);
}

#[test]
fn delays_add_up_on_the_virtual_clock() {
    let mut pair = dialling();
    pair.hosts[SERVER].delay(Call::Accept, 0, Duration::from_secs(2));
    pair.hosts[CLIENT].delay_result(Call::ModifyQp, 1, Duration::from_secs(3));
    until_ready(&mut pair, CLIENT);
    assert_eq!(pair.network.now().as_nanos() / 1_000_000, 5_000);
}

#[test]
fn endpoints_on_two_threads_wake_each_other_across_real_latency() {
    let (server, client) = verbatim_mock::pair(Profile::InfiniBand);
    server.network().set_latency(Duration::from_millis(5));
    let mut ends = [&server, &client].map(|host| Endpoint::new(host.backend()).unwrap());
    ends[SERVER].listen(server.address(7471), ListenConfig::new()).unwrap();
    assert!(matches!(ends[SERVER].poll_event(), Some(Event::Listening { .. })));
    ends[CLIENT].connect(server.address(7471), Config::new()).unwrap();
    let threads = ends.map(|mut end| {
        std::thread::spawn(move || {
            while end.wait(None).is_none_or(|event| !go_along(&mut end, event)) {}
            end
        })
    });
    let _ends = threads.map(|thread| thread.join().unwrap());
    // The address, the route, the request, the reply and the last packet.
    assert!(server.network().now().as_nanos() >= 25_000_000);
}

#[test]
#[should_panic = "host 1 broke a rule in ibv_destroy_qp: a queue pair is used only from its"]
fn a_broken_rule_stops_the_run() {
    let mut backend = verbatim_mock::pair(Profile::Roce).1.backend();
    let action = Action::DestroyQueuePair { attempt: AttemptId::new(0, 0) };
    // SAFETY: no memory is registered.
    unsafe { backend.submit(Ticket { owner: Owner::Engine, step: 0 }, action) };
}
