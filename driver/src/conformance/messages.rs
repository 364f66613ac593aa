//! Sends and receives.

use std::time::Duration;

use super::rig::{Checked, ensure, pattern};
use super::{Bench, CLIENT, SERVER, checks};
use crate::backend::Backend;
use crate::device::Extensions;
use crate::{
    Access, Allocation, Buffers, Config, Error, Event, Opcode, Refusal, Work, await_event,
};

checks! {
    messages_of_every_size_arrive_whole_and_in_order,
    a_vectored_message_is_gathered_and_scattered,
    a_full_queue_of_sends_completes_in_order,
    batches_are_posted_and_polled_whole,
    the_acceptor_can_queue_a_send_during_set_up,
    immediate_data_arrives_or_iwarp_refuses_it,
    a_send_waits_for_a_late_receive_except_on_iwarp,
    a_large_registration_comes_back_as_an_event,
}

fn messages_of_every_size_arrive_whole_and_in_order<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let inline = bench.rig[client].info(client.connection)?.capacity.inline as usize;
    let sizes = [0, 1, inline, inline + 1, 1023, 1025, 4096, 4097, 70_001];
    for size in sizes {
        bench.rig.receive(server, size + 1, 0)?;
    }
    for size in sizes {
        bench.rig.send(client, &pattern(size, size as u64), 0)?;
    }
    for size in sizes {
        ensure!(bench.rig.contents(server, Opcode::Receive)? == pattern(size, size as u64), size);
        ensure!(bench.rig.done(client, Opcode::Send)?.result?.length as usize == size, size);
    }
    Ok(())
}

fn a_vectored_message_is_gathered_and_scattered<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let rig = &mut bench.rig;
    for length in [20, 3000] {
        let bytes = pattern(length, 1);
        let (head, body) = (rig.buffer(client, &bytes[..7])?, rig.buffer(client, &bytes[7..])?);
        let domain = rig.domain(server)?;
        let sink = vec![domain.allocate(11)?, domain.allocate(4096)?];
        rig[server].receive(server.connection, sink, 0)?;
        rig[server].flush();
        let parts: Vec<Buffers> =
            vec![head.into(), rig.buffer(client, &[])?.into(), body.freeze().into()];
        rig[client].send(client.connection, parts, 0)?;
        let arrived = rig.done(server, Opcode::Receive)?.buffers;
        ensure!(
            matches!(&arrived, Buffers::Vectored(parts) if parts[0][..] == bytes[..11] && parts[1][..] == bytes[11..]),
            arrived
        );
    }
    Ok(())
}

fn a_full_queue_of_sends_completes_in_order<B: Backend>(bench: &mut Bench<B>) -> Checked {
    const DEPTH: u64 = 24;
    let (client, server) =
        bench.link_with(Config::new().send_depth(DEPTH as u32), Config::new())?;
    let rig = &mut bench.rig;
    let (sources, sinks) = (rig.domain(client)?.pool(200, 25)?, rig.domain(server)?.pool(200, 24)?);
    for round in 0..4 {
        let contexts = round * DEPTH..(round + 1) * DEPTH;
        for context in contexts.clone() {
            rig[server].receive(server.connection, sinks.allocate()?, context)?;
            rig[client].send(
                client.connection,
                sources.copy_of(&pattern(200, context))?,
                context,
            )?;
        }
        rig[server].flush();
        let extra =
            rig[client].send(client.connection, sources.allocate()?, 0).map_err(Error::from);
        ensure!(extra == Err(Refusal::QueueFull.into()), extra);
        for context in contexts {
            ensure!(rig.done(client, Opcode::Send)?.context == context, context);
            ensure!(rig.contents(server, Opcode::Receive)? == pattern(200, context), context);
        }
        await_event!(rig, CLIENT, Event::Writable { .. } => ())?;
    }
    Ok(())
}

fn batches_are_posted_and_polled_whole<B: Backend>(bench: &mut Bench<B>) -> Checked {
    const COUNT: u64 = 24;
    let (client, server) = bench.link()?;
    let (rig, bytes) = (&mut bench.rig, |number: u64| pattern(9 * number as usize + 1, number));
    let (sources, sinks) = (rig.domain(client)?.pool(256, 24)?, rig.domain(server)?.pool(256, 24)?);
    for _ in 0..4 {
        let empty = std::iter::from_fn(|| sinks.allocate().ok());
        rig[server].receive_all(server.connection, empty.zip(0..COUNT))?;
        rig[server].flush();
        let full = (0..COUNT).map_while(|it| Some((sources.copy_of(&bytes(it)).ok()?, it)));
        rig[client].send_all(client.connection, full)?;

        let (mut done, limit) = ([Vec::new(), Vec::new()], rig[client].now() + rig.patience);
        while done.iter().any(|it| it.len() < COUNT as usize) {
            let others = [
                rig[client].poll_completed(&mut done[0]),
                rig[server].poll_completed(&mut done[1]),
            ];
            ensure!(matches!(others, [None, None]) && rig[client].now() < limit, others);
        }
        for (it, number) in done.into_iter().flat_map(|side| side.into_iter().zip(0..)) {
            let contents = it.buffers.into_buffer().ok_or("a buffer did not come back")?;
            ensure!(it.context == number && contents[..] == bytes(number), number);
        }
    }
    // Back from spinning to being woken.
    ensure!(rig[client].poll_event().is_none() && rig[server].poll_event().is_none());
    Ok(())
}

fn the_acceptor_can_queue_a_send_during_set_up<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let rig = &mut bench.rig;
    let client = rig.connect(CLIENT, bench.address, Config::new())?;
    rig.set_up(client, 1)?;
    rig.send(client, b"from the connector", 0)?;
    let server = rig.accept(SERVER, Config::new())?;
    rig.set_up(server, 1)?;
    rig.send(server, b"from the acceptor", 0)?;
    ensure!(rig.contents(server, Opcode::Receive)? == b"from the connector");
    ensure!(rig.contents(client, Opcode::Receive)? == b"from the acceptor");
    Ok(())
}

fn immediate_data_arrives_or_iwarp_refuses_it<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let rig = &mut bench.rig;
    let region = rig.domain(server)?.expose(100, Access::RemoteWrite)?;
    rig.receive(server, 8, 0)?;
    rig.receive(server, 8, 0)?;
    let send = Work::send(rig.buffer(client, b"abc")?).immediate(0x0102_0304);
    let write = Work::write(rig.buffer(client, &[9; 100])?, region.remote()).immediate(7);
    let port = rig[client].info(client.connection)?.attachment.ok_or("there is no port")?;
    let writes = !bench.iwarp || port.limits.extensions == Extensions::Shared;
    for (work, allowed) in [(send, !bench.iwarp), (write, writes)] {
        let result = rig[client].post(client.connection, work, 0).map(drop).map_err(Error::from);
        let wanted = if allowed { Ok(()) } else { Err(Refusal::ImmediateUnsupported.into()) };
        ensure!(result == wanted, result);
    }
    if !writes {
        return Ok(());
    }
    let arrivals = [(3, Some(0x0102_0304), false, 3), (100, Some(7), true, 0)];
    for wanted in arrivals.into_iter().skip(bench.iwarp.into()) {
        let done = rig.done(server, Opcode::Receive)?;
        let got = done.result?;
        ensure!((got.length, got.immediate, got.written, done.buffers.len()) == wanted, done);
    }
    let mut written = [0; 100];
    region.copy_out(0, &mut written)?;
    ensure!(written == [9; 100]);
    Ok(())
}

fn a_send_waits_for_a_late_receive_except_on_iwarp<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    bench.rig.send(client, b"early", 0)?;
    if bench.iwarp {
        return bench.rig.ended(client).and(bench.rig.ended(server)).map(drop);
    }
    bench.rig.run_for(Duration::from_millis(20))?;
    bench.rig.receive(server, 8, 0)?;
    ensure!(bench.rig.contents(server, Opcode::Receive)? == b"early");
    Ok(())
}

fn a_large_registration_comes_back_as_an_event<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let (rig, bytes) = (&mut bench.rig, pattern(300_000, 5));
    let domain = rig.domain(client)?;
    rig[client].register(&domain, Allocation::from(bytes.clone()), 5)?;
    let buffer = await_event!(rig, CLIENT, Event::Registered { context: 5, result } => result)??;
    rig.receive(server, bytes.len(), 0)?;
    rig[client].send(client.connection, buffer, 0)?;
    ensure!(rig.contents(server, Opcode::Receive)? == bytes);
    Ok(())
}
