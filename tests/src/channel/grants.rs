//! Remote memory.

#![allow(missing_docs, reason = "each name is the sentence that it proves")]

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload, RemoteHandle};
use verbatim_rdma::device::Atomicity;
use verbatim_rdma::{
    Access, Atomic, Buffers, Connection, Error, Event, Operation, Refusal, WorkError,
};

use super::{A, B, Pair, pattern};

/// Grants a copy of `bytes` to B, and gives the handle as it comes out of a message there.
pub fn lend(
    rig: &mut Pair<impl Backend>,
    a: Connection,
    bytes: &[u8],
    access: Access,
) -> (Operation, RemoteHandle) {
    let buffer = rig.copy_of(A, a, bytes);
    lend_buffers(rig, a, buffer.into(), access)
}

/// The same for any buffers.
pub fn lend_buffers(
    rig: &mut Pair<impl Backend>,
    a: Connection,
    buffers: Buffers,
    access: Access,
) -> (Operation, RemoteHandle) {
    let grant = rig[A].grant(a, buffers, access, 5).unwrap();
    if let Event::Granted { handle, .. } =
        rig.take(A, |it| matches!(it, Event::Granted { context: 5, .. }))
    {
        rig[A].send_copy(a, 0, &handle.to_bytes()).unwrap();
    }
    (grant, RemoteHandle::from_bytes(&rig.receive(B, Filter::ANY).unwrap()).unwrap())
}

/// The result and the bytes of the next grant or transfer that ends.
pub fn outcome(rig: &mut Pair<impl Backend>, side: usize) -> (Result<(), WorkError>, Vec<u8>) {
    match rig.take(side, |it| matches!(it, Event::Returned { .. } | Event::Transferred { .. })) {
        Event::Returned { result, buffers, .. } | Event::Transferred { result, buffers, .. } => {
            (result, Payload::from(buffers).into_vec())
        }
        _ => unreachable!(),
    }
}

pub fn a_peer_reads_writes_and_releases_granted_memory(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    let mut bytes = pattern(1, (1 << 20) + 5000);
    let (grant, handle) = lend(rig, a, &bytes, Access::RemoteReadWrite);

    let sink = vec![rig.buffer(B, b, 777), rig.buffer(B, b, bytes.len())];
    rig[B].read_granted(b, sink, handle, 0).unwrap();
    assert!(outcome(rig, B) == (Ok(()), bytes.clone()));

    let source = rig.copy_of(B, b, b"written");
    rig[B].write_granted(b, source, handle.slice(100, 7).unwrap(), 0).unwrap();
    assert_eq!(outcome(rig, B).0, Ok(()));
    rig[B].send_copy(b, 0, b"look").unwrap();
    rig.receive(A, Filter::ANY).unwrap();
    let mut seen = [0; 7];
    rig[A].granted(grant).unwrap().copy_out(100, &mut seen).unwrap();
    assert_eq!(&seen, b"written");

    // The release waits for the write before it.
    let source = rig.copy_of(B, b, b"last");
    rig[B].write_granted(b, source, handle, 0).unwrap();
    rig[B].release_granted(b, handle).unwrap();
    bytes[..4].copy_from_slice(b"last");
    bytes[100..107].copy_from_slice(b"written");
    assert!(outcome(rig, A) == (Ok(()), bytes));
    assert!(rig[A].granted(grant).is_none());
}

pub fn a_recalled_grant_returns_and_its_handle_is_refused(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    let (grant, handle) = lend(rig, a, b"secret", Access::RemoteRead);
    let refusal = |rig: &mut Pair<_>, handle, write| {
        let buffer = rig.copy_of(B, b, &[0; 16]);
        let call = if write {
            rig[B].write_granted(b, buffer, handle, 0)
        } else {
            rig[B].read_granted(b, buffer, handle, 0)
        };
        Error::from(call.unwrap_err())
    };
    assert_eq!(refusal(rig, handle, true), Refusal::NotAllowed.into());
    // The address, the length, the key and the id.
    for at in [0, 8, 16, 20] {
        let mut forged = handle.to_bytes();
        forged[at] ^= 1;
        let forged = RemoteHandle::from_bytes(&forged).unwrap();
        assert_eq!(refusal(rig, forged, false), Refusal::NotGranted.into());
    }

    rig[A].cancel(grant).unwrap();
    assert_eq!(outcome(rig, A), (Ok(()), b"secret".to_vec()));
    assert_eq!(refusal(rig, handle, false), Refusal::NotGranted.into());
    rig[A].send_copy(a, 0, b"still open").unwrap();
    assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"still open");
}

pub fn atomics_run_on_a_grant_that_allows_them_or_are_refused_by_a_device_without(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    let (_, plain) = lend(rig, a, &[0; 8], Access::RemoteReadWrite);
    let refused = rig[B].atomic_granted(b, plain, Atomic::FetchAdd(1), 0).unwrap_err();
    if rig[A].info(a).unwrap().attachment.unwrap().limits.atomicity == Atomicity::None {
        let word = rig.copy_of(A, a, &[0; 8]);
        let granted = Error::from(rig[A].grant(a, word, Access::RemoteAll, 0).unwrap_err());
        return assert_eq!([refused, granted], [Refusal::AtomicsUnsupported; 2].map(Error::from));
    }
    assert_eq!(refused, Refusal::NotAllowed.into());

    let (grant, handle) =
        lend(rig, a, &[0, 40].map(u64::to_ne_bytes).concat(), Access::RemoteAtomic);
    let across = rig[B].atomic_granted(b, handle.slice(4, 8).unwrap(), Atomic::FetchAdd(1), 0);
    assert_eq!(across, Err(Refusal::Misaligned.into()));
    let second = handle.slice(8, 8).unwrap();
    for (atomic, old) in
        [(Atomic::FetchAdd(2), 40), (Atomic::CompareSwap { expected: 42, new: 7 }, 42)]
    {
        rig[B].atomic_granted(b, second, atomic, 9).unwrap();
        let event = rig.take(B, |it| matches!(it, Event::Fetched { .. }));
        assert!(
            matches!(event, Event::Fetched { context: 9, result, .. } if result == Ok(old)),
            "{event:?}"
        );
    }
    assert_eq!(rig[A].granted(grant).unwrap().word(8).unwrap().fetch_add(1), 7);
    rig[B].release_granted(b, handle).unwrap();
    assert_eq!(outcome(rig, A), (Ok(()), [0, 8].map(u64::to_ne_bytes).concat()));
}
