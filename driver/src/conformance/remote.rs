//! Reads, writes, and the keys that allow them.

use super::rig::{Checked, End, ensure, pattern};
use super::{Bench, SERVER, checks};
use crate::backend::Backend;
use crate::{
    Access, Buffers, Config, Event, Exposure, Opcode, Protection, RemoteMemory, Work, await_event,
};

checks! {
    an_exposed_region_is_read_and_written,
    reads_past_the_depth_wait_and_all_complete_in_order,
    a_fenced_write_follows_the_read_before_it,
    an_exposed_buffer_comes_back_with_what_was_written,
    a_revoked_key_opens_nothing,
    a_key_opens_no_byte_past_its_range,
    a_key_for_reading_allows_no_write,
    a_key_opens_nothing_in_another_domain,
}

fn read<B: Backend>(bench: &mut Bench<B>, end: End, remote: RemoteMemory, context: u64) -> Checked {
    let sink = bench.rig.domain(end)?.allocate(remote.len() as usize)?;
    Ok(bench.rig[end].read(end.connection, sink, remote, context).map(drop)?)
}

fn write<B: Backend>(
    bench: &mut Bench<B>,
    end: End,
    remote: RemoteMemory,
    bytes: &[u8],
) -> Checked {
    let source = bench.rig.buffer(end, bytes)?;
    Ok(bench.rig[end].write(end.connection, source, remote, 0).map(drop)?)
}

/// Exposes the first 100 bytes of a buffer of 200 zeros.
fn expose<B: Backend>(
    bench: &mut Bench<B>,
    end: End,
    access: Access,
) -> Checked<(Exposure, RemoteMemory)> {
    let mut buffer = bench.rig.buffer(end, &[0; 200])?;
    buffer.truncate(100);
    bench.rig[end].expose(end.connection, buffer, access, 0)?;
    await_event!(bench.rig, end.node, Event::Exposed { exposure, remote, .. } => (exposure, remote))
}

fn revoked<B: Backend>(bench: &mut Bench<B>) -> Checked<Vec<u8>> {
    match await_event!(bench.rig, SERVER, Event::Revoked { result, buffers, .. } => (result, buffers))?
    {
        (Ok(()), Buffers::One(buffer)) => Ok(buffer.to_vec()),
        other => Err(format!("the exposed buffer came back as {other:?}").into()),
    }
}

fn an_exposed_region_is_read_and_written<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let region = bench.rig.domain(server)?.expose(100_000, Access::RemoteReadWrite)?;
    for (offset, length) in [(0, 1), (3, 40), (1000, 99_000)] {
        let bytes = pattern(length, offset as u64);
        let part = region.remote().slice(offset as u64, length as u64).ok_or("out of range")?;
        write(bench, client, part, &bytes)?;
        read(bench, client, part, 0)?;
        ensure!(bench.rig.contents(client, Opcode::Read)? == bytes, length);
        let mut there = vec![0; length];
        region.copy_out(offset, &mut there)?;
        ensure!(there == bytes, length);
    }
    Ok(())
}

fn reads_past_the_depth_wait_and_all_complete_in_order<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let (client, server) = bench.link_with(Config::new(), Config::new().read_depths(0, 2))?;
    let region = bench.rig.domain(server)?.expose(16, Access::RemoteReadWrite)?;
    region.copy_in(0, &pattern(16, 0))?;
    for at in 0..16 {
        read(bench, client, region.remote().slice(at, 1).ok_or("out of range")?, at)?;
    }
    for at in 0..16 {
        ensure!(bench.rig.contents(client, Opcode::Read)? == [at], at);
    }
    Ok(())
}

fn a_fenced_write_follows_the_read_before_it<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let region = bench.rig.domain(server)?.expose(60_000, Access::RemoteReadWrite)?;
    read(bench, client, region.remote(), 0)?;
    let last = region.remote().slice(59_999, 1).ok_or("out of range")?;
    let fenced = Work::write(bench.rig.buffer(client, &[1])?, last).fence();
    bench.rig[client].post(client.connection, fenced, 0)?;
    ensure!(bench.rig.contents(client, Opcode::Read)? == [0; 60_000]);
    bench.rig.contents(client, Opcode::Write).map(drop)
}

fn an_exposed_buffer_comes_back_with_what_was_written<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let (exposure, remote) = expose(bench, server, Access::RemoteWrite)?;
    write(bench, client, remote, &pattern(100, 2))?;
    // A receive makes the writes before it visible.
    bench.rig.exchange(client, server)?;
    bench.rig[server].revoke(exposure)?;
    ensure!(revoked(bench)? == pattern(100, 2));
    Ok(())
}

/// On iWARP a write completes when TCP has it, so only the end of the connection tells.
fn write_is_refused<B: Backend>(
    bench: &mut Bench<B>,
    client: End,
    remote: RemoteMemory,
) -> Checked {
    bench.rig.receive(client, 8, 0)?;
    write(bench, client, remote, &vec![1; remote.len() as usize])?;
    let result = bench.rig.done(client, Opcode::Write)?.result;
    ensure!(result.is_err() || bench.iwarp, result);
    bench.rig.ended(client).map(drop)
}

fn a_revoked_key_opens_nothing<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    let (exposure, remote) = expose(bench, server, Access::RemoteWrite)?;
    bench.rig[server].revoke(exposure)?;
    revoked(bench)?;
    write_is_refused(bench, client, remote)
}

fn refused_write_changes_nothing<B: Backend>(
    bench: &mut Bench<B>,
    access: Access,
    length: u64,
) -> Checked {
    let (client, server) = bench.link()?;
    let (_, remote) = expose(bench, server, access)?;
    write_is_refused(bench, client, RemoteMemory::new(remote.address(), length, remote.key()))?;
    bench.rig[server].close(server.connection)?;
    ensure!(revoked(bench)? == [0; 100]);
    Ok(())
}

fn a_key_opens_no_byte_past_its_range<B: Backend>(bench: &mut Bench<B>) -> Checked {
    refused_write_changes_nothing(bench, Access::RemoteWrite, 101)
}

fn a_key_for_reading_allows_no_write<B: Backend>(bench: &mut Bench<B>) -> Checked {
    refused_write_changes_nothing(bench, Access::RemoteRead, 100)
}

fn a_key_opens_nothing_in_another_domain<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (trusted, server) = bench.link()?;
    let (stranger, _) =
        bench.link_with(Config::new(), Config::new().protection(Protection::Private))?;
    let (_, remote) = expose(bench, server, Access::RemoteReadWrite)?;
    write_is_refused(bench, stranger, remote)?;
    read(bench, trusted, remote, 0)?;
    ensure!(bench.rig.contents(trusted, Opcode::Read)? == [0; 100]);
    Ok(())
}
