//! Messages and grants of many pages, and batches.

#![allow(missing_docs, reason = "each name is the sentence that it proves")]

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload, Piece, PieceError};
use verbatim_rdma::device::Transport;
use verbatim_rdma::{Access, Buffers, Connection, Error, Event, Pool, Refusal};

use super::grants::{lend, lend_buffers, outcome};
use super::{A, B, Pair, pattern};

const PAGE: usize = 4096;

/// `bytes` in pages of which no two are neighbours.
pub fn scattered(pool: &Pool, bytes: &[u8]) -> Buffers {
    let spaced =
        bytes.chunks(PAGE).map(|page| (pool.copy_of(page).unwrap(), pool.allocate().unwrap()));
    let (pages, _gaps): (Vec<_>, Vec<_>) = spaced.unzip();
    pages.into()
}

/// Runs a batch on B.
pub fn transfer_all(rig: &mut Pair<impl Backend>, b: Connection, pieces: Vec<Piece>) -> Vec<Piece> {
    rig[B].transfer_all(b, pieces, 7).unwrap();
    batch(rig)
}

/// The pieces of B's next batch that ends.
pub fn batch(rig: &mut Pair<impl Backend>) -> Vec<Piece> {
    match rig
        .take(B, |event| matches!(event, Event::TransferredAll { .. } | Event::Transferred { .. }))
    {
        Event::TransferredAll { context: 7, pieces, .. } => pieces,
        other => panic!("{other:?}"),
    }
}

pub fn a_message_of_many_pages_is_read_and_from_a_readable_pool_not_registered(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    let domain = rig[A].domain(a).unwrap().clone();
    for (readable, count) in [(true, 17), (true, 200), (false, 17)] {
        let pool = if readable {
            domain.readable_pool(PAGE, 2 * count)
        } else {
            domain.pool(PAGE, 2 * count)
        };
        let (bytes, before) =
            (pattern(count as u64, count * PAGE - 9), rig[A].counters().registrations);
        let sink = rig.buffer(B, b, bytes.len());
        rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
        rig[A].send_message(a, 0, scattered(&pool.unwrap(), &bytes), 0).unwrap();
        assert!(rig.received(B).2.into_vec() == bytes);
        assert_eq!(rig.sent(A).1, Fate::Delivered);
        assert_eq!(
            rig[A].counters().registrations - before,
            if readable { 0 } else { count as u64 }
        );
    }
    assert_eq!([rig[A].counters().copied.sent, rig[B].counters().copied.received], [0, 0]);

    rig[A].send_message(a, 0, pattern(0, 50_000), 0).unwrap();
    assert!(rig.receive(B, Filter::ANY) == Ok(pattern(0, 50_000)));
    assert_eq!([rig[A].counters().copied.sent, rig[B].counters().copied.received], [50_000; 2]);
}

pub fn a_grant_of_many_pages_is_one_range(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    let (pool, mut bytes) =
        (rig[A].domain(a).unwrap().readable_pool(PAGE, 60).unwrap(), pattern(1, 30 * PAGE - 1));

    let (_, first) = lend_buffers(rig, a, scattered(&pool, &bytes), Access::RemoteRead);
    assert_eq!((first.len(), rig[A].counters().registrations), (bytes.len() as u64, 0));
    for (start, length) in [(0, bytes.len()), (PAGE - 1, 2), (5 * PAGE, PAGE), (bytes.len(), 0)] {
        let sink = rig.buffer(B, b, length);
        rig[B].read_granted(b, sink, first.slice(start as u64, length as u64).unwrap(), 0).unwrap();
        assert!(outcome(rig, B) == (Ok(()), bytes[start..][..length].to_vec()));
    }
    rig[B].release_granted(b, first).unwrap();
    assert_eq!(outcome(rig, A).0, Ok(()));

    let (grant, second) = lend_buffers(rig, a, scattered(&pool, &bytes), Access::RemoteReadWrite);
    let [stale, source] = [(); 2].map(|()| rig.copy_of(B, b, b"across"));
    let refused = rig[B].read_granted(b, stale, first.slice(0, 6).unwrap(), 0).unwrap_err();
    assert_eq!(*refused.error(), Refusal::NotGranted.into());
    let pieces = vec![Piece::write(source, second.slice(2 * PAGE as u64 - 2, 6).unwrap())];
    assert_eq!(transfer_all(rig, b, pieces)[0].status, Ok(()));
    let mut seen = [0; 4];
    rig[A].granted_page(grant, 2).unwrap().copy_out(0, &mut seen).unwrap();
    assert_eq!(&seen, b"ross");
    rig[B].release_granted(b, second).unwrap();
    bytes[2 * PAGE - 2..][..6].copy_from_slice(b"across");
    assert!(outcome(rig, A) == (Ok(()), bytes));
}

pub fn a_batch_has_one_event_and_a_status_for_each_piece(rig: &mut Pair<impl Backend>) {
    const COUNT: usize = 500;
    const SIZE: usize = 300;
    let [a, b] = rig.open(ChannelConfig::new());
    let (_, handle) = lend(rig, a, &[0; COUNT * SIZE], Access::RemoteReadWrite);
    let place =
        |index: usize| handle.slice((index * 7 % COUNT * SIZE) as u64, SIZE as u64).unwrap();
    let device = rig[B].domain(b).unwrap().device();
    let pool = rig[B].new_domain(device).unwrap().pool(SIZE, COUNT).unwrap();

    let write =
        |index| Piece::write(pool.copy_of(&pattern(index as u64, SIZE)).unwrap(), place(index));
    assert!(
        transfer_all(rig, b, (0..COUNT).map(write).collect())
            .into_iter()
            .all(|it| it.status.is_ok())
    );
    let mut reads: Vec<_> =
        (0..COUNT).map(|index| Piece::read(pool.allocate().unwrap(), place(index))).collect();
    reads[3].remote = handle;
    for (index, Piece { buffers, status, .. }) in (0..).zip(transfer_all(rig, b, reads)) {
        match index {
            3 => assert!(
                matches!(status, Err(PieceError::Refused(Error::OutOfBounds { .. })))
                    && buffers.capacity() == SIZE
            ),
            _ => assert!(
                (status, Payload::from(buffers).into_vec()) == (Ok(()), pattern(index, SIZE))
            ),
        }
    }
    // The pool is of another domain, and an iWARP read has a key for its sink.
    let iwarp = rig[B].info(b).unwrap().attachment.unwrap().transport == Transport::Iwarp;
    assert_eq!(rig[B].counters().registrations, if iwarp { COUNT as u64 } else { 1 });
    assert!(transfer_all(rig, b, Vec::new()).is_empty());
}
