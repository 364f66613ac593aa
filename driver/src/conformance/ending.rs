//! Closing, failing, and getting every buffer back.

use std::time::Duration;

use super::rig::{Checked, ensure};
use super::{Bench, CLIENT, SERVER, checks};
use crate::backend::Backend;
use crate::{Cause, Config, Event, Opcode, Step, WorkError, await_event};

checks! {
    a_close_returns_posted_receives_and_tells_the_peer,
    messages_before_a_disconnect_come_before_its_event,
    a_message_too_long_for_its_receive_ends_both_sides,
    an_acceptor_that_closes_during_set_up_rejects,
    an_unanswered_connect_ends_at_its_deadline,
    connections_that_reuse_a_slot_are_kept_apart,
}

fn a_close_returns_posted_receives_and_tells_the_peer<B: Backend>(bench: &mut Bench<B>) -> Checked {
    for connector_closes in [true, false] {
        let (rig, config) = (&mut bench.rig, Config::new);
        let (client, server) =
            rig.link((CLIENT, config()), (SERVER, config()), bench.address.into(), 3)?;
        let (closer, other) = if connector_closes { (client, server) } else { (server, client) };
        rig[closer].close(closer.connection)?;
        for (end, wanted) in [(closer, Cause::Closed), (other, Cause::Disconnected)] {
            let cause = rig.ended(end)?;
            ensure!(cause == wanted, cause);
            for context in 0..3 {
                let done = rig.done(end, Opcode::Receive)?;
                let got = (done.context, done.result, done.buffers.capacity());
                ensure!(got == (context, Err(WorkError::Flushed), 4096), done);
            }
            ensure!(rig.released(end)?.is_empty() && rig[end].held(end.connection)?.is_empty());
        }
    }
    Ok(())
}

fn messages_before_a_disconnect_come_before_its_event<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (rig, config) = (&mut bench.rig, Config::new);
    let (client, server) =
        rig.link((CLIENT, config()), (SERVER, config()), bench.address.into(), 5)?;
    for number in 0..3 {
        rig.send(client, &[number], 0)?;
    }
    for _ in 0..3 {
        rig.contents(client, Opcode::Send)?;
    }
    rig[client].close(client.connection)?;
    rig.released(server)?;
    let successes = |event: &&Event| matches!(event, Event::Completed { result: Ok(_), .. });
    ensure!(rig.inboxes[SERVER].iter().take_while(successes).count() == 3, rig.inboxes[SERVER]);
    Ok(())
}

fn a_message_too_long_for_its_receive_ends_both_sides<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let rig = &mut bench.rig;
    rig.receive(server, 100, 0)?;
    rig.send(client, &[1; 101], 0)?;
    let done = rig.done(server, Opcode::Receive)?;
    ensure!(done.result.is_err() && done.buffers.is_empty(), done);
    rig.ended(server).and(rig.ended(client)).map(drop)
}

fn an_acceptor_that_closes_during_set_up_rejects<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let rig = &mut bench.rig;
    let client = rig.connect(CLIENT, bench.address, Config::new())?;
    rig.set_up(client, 2)?;
    let server = rig.accept(SERVER, Config::new())?;
    rig.setup(server)?;
    rig.receive(server, 8, 0)?;
    rig[server].close(server.connection)?;
    let cause = rig.ended(client)?;
    ensure!(matches!(cause, Cause::Rejected { .. }), cause);
    Ok(())
}

fn an_unanswered_connect_ends_at_its_deadline<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let rig = &mut bench.rig;
    // On a slow machine the deadline can pass at an earlier step, so it is doubled until it does not.
    for millis in [200, 400, 800, 1600, 3200, 6400] {
        let (timeout, started) = (Duration::from_millis(millis), rig[CLIENT].now());
        let client = rig.connect(CLIENT, bench.address, Config::new().timeout(timeout))?;
        let event = await_event!(rig, CLIENT, event @ (Event::Setup { .. } | Event::Ended { .. }) => event)?;
        if matches!(event, Event::Setup { .. }) {
            rig[client].proceed(client.connection)?;
            let cause = rig.ended(client)?;
            ensure!(matches!(cause, Cause::TimedOut { .. }), cause);
            ensure!(rig[CLIENT].now().since(started) >= timeout);
            if cause == (Cause::TimedOut { step: Step::AwaitAnswer }) {
                return Ok(());
            }
        }
    }
    Err("no request was sent in time".into())
}

fn connections_that_reuse_a_slot_are_kept_apart<B: Backend>(bench: &mut Bench<B>) -> Checked {
    // This one keeps the completion queue, and whatever the others leave in it.
    let lasting = bench.link()?;
    for _ in 0..4 {
        let (client, server) = bench.link()?;
        bench.rig.exchange(client, server)?;
        for end in [client, server] {
            bench.rig.receive(end, 8, 9)?;
        }
        for end in [client, server] {
            bench.rig[end].remove(end.connection)?;
        }
        bench.rig.released(client).and(bench.rig.released(server))?;
    }
    bench.rig.exchange(lasting.0, lasting.1)
}
