//! Atomics, or their refusal.

use super::rig::{Checked, End, ensure};
use super::{Bench, checks};
use crate::backend::Backend;
use crate::device::{Atomicity, Extensions};
use crate::{Access, Atomic, Config, Event, Refusal, RemoteMemory, WorkError, await_event};

checks! {
    atomics_give_each_old_value_in_order_also_past_the_read_depth,
    a_misaligned_or_short_target_is_refused_before_it_is_posted,
    a_key_for_reading_and_writing_allows_no_atomic,
}

/// Whether the device has atomics, and knows that of its peer. Otherwise it must refuse them.
fn has_atomics<B: Backend>(bench: &mut Bench<B>, end: End) -> Checked<bool> {
    let port = bench.rig[end].info(end.connection)?.attachment.ok_or("there is no port")?;
    let serves = port.limits.atomicity != Atomicity::None;
    if serves && port.limits.extensions != Extensions::Local {
        return Ok(true);
    }
    let (unsupported, word) =
        (Some(Refusal::AtomicsUnsupported.into()), RemoteMemory::new(0, 8, 0));
    ensure!(
        bench.rig[end].atomic(end.connection, word, Atomic::FetchAdd(1), 0).err() == unsupported
    );
    let buffer = bench.rig.buffer(end, &[0; 8])?;
    let exposed = bench.rig[end].expose(end.connection, buffer, Access::RemoteAtomic, 0);
    ensure!(exposed.err().map(Into::into) == unsupported.filter(|_| !serves));
    Ok(false)
}

fn fetched<B: Backend>(bench: &mut Bench<B>, end: End) -> Checked<(u64, Result<u64, WorkError>)> {
    await_event!(bench.rig, end.node, Event::Fetched { context, result, .. } => (context, result))
}

fn atomics_give_each_old_value_in_order_also_past_the_read_depth<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    const START: u64 = 0x0102_0304_0506_07ff;
    let (client, server) = bench.link_with(Config::new(), Config::new().read_depths(0, 2))?;
    if !has_atomics(bench, client)? {
        return Ok(());
    }
    let region = bench.rig.domain(server)?.expose(24, Access::RemoteAtomic)?;
    region.word(8)?.swap(START);
    let word = region.remote().slice(8, 16).ok_or("out of range")?;
    let steps = [
        (Atomic::FetchAdd(1), START),
        (Atomic::CompareSwap { expected: START, new: 5 }, START + 1),
        (Atomic::CompareSwap { expected: START + 1, new: u64::MAX }, START + 1),
        (Atomic::FetchAdd(3), u64::MAX),
        (Atomic::FetchAdd(0), 2),
    ];
    for (context, (atomic, _)) in (0..).zip(steps) {
        bench.rig[client].atomic(client.connection, word, atomic, context)?;
    }
    for (context, (_, old)) in (0..).zip(steps) {
        let got = fetched(bench, client)?;
        ensure!(got == (context, Ok(old)), got, old);
    }
    let words = [region.word(0)?.load(), region.word(8)?.load(), region.word(16)?.load()];
    ensure!(words == [0, 2, 0], words);
    Ok(())
}

fn a_misaligned_or_short_target_is_refused_before_it_is_posted<B: Backend>(
    bench: &mut Bench<B>,
) -> Checked {
    let (client, server) = bench.link()?;
    if has_atomics(bench, client)? {
        for target in
            [RemoteMemory::new(4, 8, 1), RemoteMemory::new(8, 7, 1), RemoteMemory::default()]
        {
            let posted =
                bench.rig[client].atomic(client.connection, target, Atomic::FetchAdd(1), 0);
            ensure!(posted == Err(Refusal::Misaligned.into()), posted, target);
        }
    }
    bench.rig.exchange(client, server)
}

fn a_key_for_reading_and_writing_allows_no_atomic<B: Backend>(bench: &mut Bench<B>) -> Checked {
    let (client, server) = bench.link()?;
    if !has_atomics(bench, client)? {
        return Ok(());
    }
    let region = bench.rig.domain(server)?.expose(8, Access::RemoteReadWrite)?;
    bench.rig[client].atomic(client.connection, region.remote(), Atomic::FetchAdd(1), 0)?;
    let (_, result) = fetched(bench, client)?;
    ensure!(matches!(result, Err(WorkError::Failed(_))) && region.word(0)?.load() == 0, result);
    bench.rig.ended(client).map(drop)
}
