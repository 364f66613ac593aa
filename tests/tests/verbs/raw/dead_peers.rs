//! Peers that never answer, and calls that block because of them.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use verbatim_rdma::conformance::rig::{Checked, End, Rig};
use verbatim_rdma::{
    Cause, Config, Descriptor, Event, Opcode, Setup, Step, Target, WorkError, await_event,
};
use verbatim_verbs::Verbs;

use super::{CLIENT, MS, address, is_iwarp, link, listening};

const DEADLINE: Duration = Duration::from_secs(3);

fn has_ended(rig: &Rig<Verbs>, end: End) -> bool {
    let ended = |event: &Event| matches!(event, Event::Ended { connection, .. } if *connection == end.connection);
    rig.inboxes[end.node].iter().any(ended)
}

#[test]
#[ignore = "needs the lab"]
fn a_connect_to_a_silent_host_ends_at_its_deadline_while_another_connection_answers() -> Checked {
    let (mut rig, server_address) = listening(Verbs::open()?)?;
    let (client, server) = link(&mut rig, server_address)?;
    let round_trip = |rig: &mut Rig<Verbs>| {
        let started = Instant::now();
        rig.exchange(client, server).and(rig.exchange(server, client)).map(|()| started.elapsed())
    };
    let undisturbed = (0..50).map(|_| round_trip(&mut rig).unwrap()).max();

    let (silent, started) = (SocketAddr::new(address("SILENT"), 7471), Instant::now());
    let doomed = rig.dial(CLIENT, silent, Config::new().timeout(DEADLINE))?;
    let mut times = Vec::new();
    while !has_ended(&rig, doomed) {
        times.push(round_trip(&mut rig)?);
    }
    let took = started.elapsed();
    // siw is still inside rdma_connect, and will be for two minutes.
    let step = if is_iwarp() { Step::Connect } else { Step::AwaitAnswer };
    assert_eq!(rig.ended(doomed)?, Cause::TimedOut { step });
    assert!(took >= DEADLINE && times.len() > 1, "{took:?} {times:?}");
    let (count, worst) = (times.len(), times.iter().max());
    println!(
        "ended after {took:?}; worst of {count} round trips {worst:?}, of 50 before {undisturbed:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_silent_address_leaves_the_next_its_turn_and_gives_its_buffers_back() -> Checked {
    let (mut rig, server_address) = listening(Verbs::open()?)?;
    let target = Setup::Cm.any([SocketAddr::new(address("SILENT"), 7471), server_address]);
    let client = rig.connect(CLIENT, target, Config::new().timeout(3 * DEADLINE))?;
    rig.set_up(client, 1)?;
    assert!(matches!(rig.ended(client)?, Cause::TimedOut { .. }));
    let flushed = rig.done(client, Opcode::Receive)?;
    assert_eq!((flushed.result, flushed.buffers.capacity()), (Err(WorkError::Flushed), 4096));
    assert!(rig.released(client)?.is_empty());

    rig.set_up(client, 0)?;
    let server = rig.accept(super::SERVER, Config::new())?;
    rig.set_up(server, 0)?;
    rig.exchange(client, server)?;
    rig.shut_down()
}

#[test]
#[ignore = "needs the lab"]
fn with_every_worker_blocked_new_connects_end_by_their_deadline() -> Checked {
    let (mut rig, server_address) = listening(Verbs::open()?.with_workers(NonZeroUsize::MIN))?;
    let (client, server) = link(&mut rig, server_address)?;
    if is_iwarp() {
        rig.dial(CLIENT, SocketAddr::new(address("SILENT"), 7471), Config::new())?;
    } else {
        // Each move to RTR waits a second for a neighbour that does not exist.
        let mut absent = Descriptor::new(5, 5);
        absent.gid = Some(address("ABSENT").into());
        for _ in 0..8 {
            rig.dial(CLIENT, Target::Answer(Box::new(absent)), Config::new())?;
        }
    }
    let queued = rig.connect(CLIENT, server_address, Config::new().timeout(DEADLINE))?;
    if is_iwarp() {
        rig.set_up(queued, 0)?;
    }
    rig.run_for(100 * MS)?;
    rig.exchange(client, server)?;
    let step = if is_iwarp() { Step::Connect } else { Step::ResolveRoute };
    assert_eq!(rig.ended(queued)?, Cause::TimedOut { step });
    // Its call never started, so it need not wait for a worker to be released.
    await_event!(rig, CLIENT, Event::Released { connection, .. } if connection == queued.connection => ())
}
