//! Invalidation, chosen addresses and relaxed ordering, or their refusal.

use super::rig::{Checked, End, ensure};
use super::{Bench, checks};
use crate::backend::Backend;
use crate::device::{Invalidation, Limits};
use crate::{
    Access, Error, Event, Exposure, KeyConfig, Opcode, Refusal, RemoteMemory, Work, await_event,
};

checks! {
    a_peer_that_invalidates_a_key_ends_its_exposure_and_cannot_use_it_again,
    invalidatable_keys_can_be_revoked_at_once_or_left_to_the_close,
    a_key_has_the_address_that_was_chosen_and_may_be_relaxed,
}

const INVALIDATABLE: KeyConfig = KeyConfig::new(Access::RemoteReadWrite).invalidatable(true);

fn limits<B: Backend>(bench: &Bench<B>, end: End) -> Checked<Limits> {
    Ok(bench.rig[end].info(end.connection)?.attachment.ok_or("there is no port")?.limits)
}

fn expose<B: Backend>(
    bench: &mut Bench<B>,
    end: End,
    key: KeyConfig,
) -> Checked<Result<Exposure, Error>> {
    let buffer = bench.rig.buffer(end, b"12345678")?;
    Ok(bench.rig[end].expose(end.connection, buffer, key, 7).map_err(Error::from))
}

/// Waits for the key, and has the peer write two bytes through it.
fn use_key<B: Backend>(bench: &mut Bench<B>, owner: End, peer: End) -> Checked<RemoteMemory> {
    let remote = await_event!(bench.rig, owner.node, Event::Exposed { remote, .. } => remote)?;
    let (bytes, middle) = (bench.rig.buffer(peer, b"ab")?, remote.slice(3, 2).ok_or("too short")?);
    bench.rig[peer].write(peer.connection, bytes, middle, 0)?;
    bench.rig.done(peer, Opcode::Write)?.result?;
    Ok(remote)
}

fn revoked<B: Backend>(bench: &mut Bench<B>, end: End) -> Checked<Vec<u8>> {
    let buffers = await_event!(bench.rig, end.node, Event::Revoked { context: 7, result: Ok(()), buffers, .. } => buffers)?;
    Ok(buffers.into_buffer().ok_or("the buffer did not come back")?.to_vec())
}

fn a_peer_that_invalidates_a_key_ends_its_exposure_and_cannot_use_it_again<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let (client, server) = bench.link()?;
    bench.rig.exchange(client, server)?;
    let (kind, unsupported) =
        (limits(bench, server)?.invalidation, Refusal::InvalidationUnsupported);
    let (exposed, message) =
        (expose(bench, server, INVALIDATABLE)?, bench.rig.buffer(client, b"done")?);
    ensure!((kind == Invalidation::None) == (exposed == Err(unsupported.into())), exposed);
    if !limits(bench, client)?.invalidates {
        let work = Work::send_invalidate(message, RemoteMemory::default());
        let posted = bench.rig[client].post(client.connection, work, 0).map_err(Error::from);
        ensure!(posted == Err(unsupported.into()), posted);
        return Ok(());
    } else if kind == Invalidation::None {
        return Ok(());
    }
    let remote = use_key(bench, server, client)?;
    bench.rig.receive(server, 16, 0)?;
    bench.rig[client].post(client.connection, Work::send_invalidate(message, remote), 0)?;
    ensure!(bench.rig.contents(server, Opcode::Receive)? == b"done");
    bench.rig.done(client, Opcode::SendInvalidate)?.result?;
    let told = |it: &Event| matches!(it, Event::Invalidated { context: 7, .. });
    ensure!(bench.rig.inboxes[server.node].iter().any(told) == (kind != Invalidation::Unreported));
    if kind != Invalidation::Unreported {
        ensure!(revoked(bench, server)? == b"123ab678");
    }
    let sink = bench.rig.buffer(client, &[0; 8])?;
    bench.rig[client].read(client.connection, sink, remote, 0)?;
    ensure!(bench.rig.done(client, Opcode::Read)?.result.is_err());
    bench.rig[server].revoke(exposed?)?;
    bench.rig[server].close(server.connection)?;
    bench.rig.released(server)?;
    if kind == Invalidation::Unreported {
        ensure!(revoked(bench, server)? == b"123ab678");
    }
    ensure!(!bench.rig.inboxes[server.node].iter().any(|it| matches!(it, Event::Revoked { .. })));
    Ok(())
}

fn invalidatable_keys_can_be_revoked_at_once_or_left_to_the_close<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let (client, server) = bench.link()?;
    if limits(bench, client)?.invalidation == Invalidation::None {
        return Ok(());
    }
    let early = expose(bench, client, INVALIDATABLE)??;
    bench.rig[client].revoke(early)?;
    ensure!(revoked(bench, client)? == b"12345678");
    bench.rig.exchange(client, server)?;
    bench.rig.inboxes[client.node].clear();
    expose(bench, client, INVALIDATABLE)??;
    use_key(bench, client, server)?;
    bench.rig.exchange(server, client)?;
    bench.rig[client].close(client.connection)?;
    ensure!(revoked(bench, client)? == b"123ab678");
    Ok(())
}

fn a_key_has_the_address_that_was_chosen_and_may_be_relaxed<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let (client, server) = bench.link()?;
    let (limits, plain) = (limits(bench, server)?, KeyConfig::new(Access::RemoteWrite));
    let odd = expose(bench, server, plain.address(1))?;
    ensure!(odd == Err(Error::PageOffset { offset: 0 }), odd);
    let windowed = plain.invalidatable(limits.invalidation != Invalidation::None);
    for key in [plain.relaxed_ordering(true), plain.address(0), windowed.address(1 << 40)] {
        bench.rig.exchange(client, server)?;
        let exposed = expose(bench, server, key)?;
        if key.address.is_some() && !limits.chosen_addresses {
            ensure!(exposed == Err(Refusal::AddressUnsupported.into()), exposed);
            continue;
        }
        let remote = use_key(bench, server, client)?;
        ensure!(key.address.is_none_or(|it| it == remote.address()), remote);
        bench.rig.exchange(client, server)?;
        bench.rig[server].revoke(exposed?)?;
        ensure!(revoked(bench, server)? == b"123ab678", key);
    }
    Ok(())
}
