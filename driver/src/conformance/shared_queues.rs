//! Shared receive queues, or their refusal.

use super::rig::{Checked, End, ensure};
use super::{Bench, SERVER, checks};
use crate::backend::Backend;
use crate::{
    Cause, Config, Error, Event, Opcode, Pool, Refusal, SharedQueue, SharedQueueConfig, WorkError,
    await_event,
};

checks! {
    each_message_on_a_shared_queue_is_its_connections_and_low_water_comes_once,
    a_shared_queue_outlives_a_connection_that_fails_and_its_close_brings_every_buffer_back,
}

struct Shared {
    queue: SharedQueue,
    pool: Pool,
    /// Each client's end, and the server's.
    links: [(End, End); 2],
}

/// A queue of four receives of 8 bytes, and two connections. A device without one must refuse it.
fn share<B: Backend>(bench: &mut Bench<B>) -> Checked<Option<Shared>> {
    let has_address = |it: &crate::device::DeviceInfo| {
        it.ports.iter().any(|it| it.addresses.contains(&bench.address.ip()))
    };
    let device = bench.rig[SERVER].devices()?.into_iter().find(has_address).ok_or("no device")?;
    let domain = bench.rig[SERVER].new_domain(device.id)?;
    let queue =
        bench.rig[SERVER].shared_queue(&domain, SharedQueueConfig::new().depth(4).low_water(3));
    if device.limits.shared_depth == 0 {
        ensure!(queue == Err(Refusal::SharedQueuesUnsupported.into()), queue);
        return Ok(None);
    }
    let (queue, pool) = (queue?, domain.pool(8, 5)?);
    for context in 0..4 {
        bench.rig[SERVER].receive_shared(queue, pool.allocate()?, context)?;
    }
    let mut link = || bench.link_with(Config::new(), Config::new().shared_queue(queue));
    Ok(Some(Shared { queue, pool, links: [link()?, link()?] }))
}

fn each_message_on_a_shared_queue_is_its_connections_and_low_water_comes_once<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let Some(Shared { queue, pool, links }) = share(bench)? else { return Ok(()) };
    let own = bench.rig[SERVER].receive(links[0].1.connection, pool.allocate()?, 0);
    ensure!(own.map_err(Error::from) == Err(Refusal::WrongQueue.into()));
    let fifth = bench.rig[SERVER].receive_shared(queue, pool.allocate()?, 0);
    ensure!(fifth.map_err(Error::from) == Err(Refusal::SharedQueueFull { depth: 4 }.into()));
    for (turn, (client, server)) in (0..).zip([links[1], links[0], links[0], links[1]]) {
        bench.rig.send(client, &[turn; 3], 0)?;
        ensure!(bench.rig.contents(server, Opcode::Receive)? == [turn; 3]);
        let low =
            bench.rig.inboxes[SERVER].drain(..).filter(|it| matches!(it, Event::LowWater { .. }));
        ensure!(low.count() == usize::from(turn == 1), turn);
    }
    Ok(())
}

fn a_shared_queue_outlives_a_connection_that_fails_and_its_close_brings_every_buffer_back<
    B: Backend,
>(
    bench: &mut Bench<B>,
) -> Checked {
    let Some(Shared { queue, pool, links: [(rude, failing), (client, server)] }) = share(bench)?
    else {
        return Ok(());
    };
    bench.rig.send(rude, b"this is too long", 0)?;
    ensure!(bench.rig.done(failing, Opcode::Receive)?.result.is_err());
    ensure!(bench.rig.released(failing)?.is_empty());
    bench.rig.send(client, b"still on", 0)?;
    ensure!(bench.rig.contents(server, Opcode::Receive)? == b"still on");
    bench.rig[SERVER].close_shared_queue(queue);
    ensure!(bench.rig.ended(server)? == Cause::SharedQueueClosed);
    for context in 2..4 {
        await_event!(bench.rig, SERVER, Event::Unfilled { context: it, error: WorkError::Flushed, .. } if it == context => ())?;
    }
    await_event!(bench.rig, SERVER, Event::SharedQueueClosed { cause: Cause::Closed, leaked: false, .. } => ())?;
    ensure!(pool.available() == 5, pool);
    Ok(())
}
