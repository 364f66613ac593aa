//! Pages and batches when something goes wrong, and what waits for them.

use std::time::Duration;

use verbatim_core::Random;
use verbatim_core::channel::wire::{Frame, Header, Hello, Violation};
use verbatim_mock::{DeviceSpec, Fault, Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload, Piece, PieceError};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Access, Buffers, CancelToken, Cause, Error, Event, Interruption, Opcode, Refusal, RemoteMemory,
    WorkError,
};
use verbatim_tests::channel::grants::lend;
use verbatim_tests::channel::pages::{batch, scattered};
use verbatim_tests::channel::{A, B, Pair, pattern};

use super::impostor::{self, hello, packet, say};
use super::{MOMENT, everywhere};

#[test]
fn a_small_reply_waits_for_at_most_a_mebibyte_of_a_large_transfer() {
    const LARGE: usize = 32 << 20;
    const RATE: u64 = 1 << 30;
    let read =
        |rig: &Pair<Mock>| rig[B].counters().connections[0].traffic.succeeded(Opcode::Read).bytes;
    for (seed, &profile) in (0..).zip(Profile::ALL) {
        let mut rig = Pair::mock(seed, DeviceSpec::new(profile).bandwidth(RATE));
        let [a, b] = rig.open(ChannelConfig::new());
        let sink = rig.buffer(B, b, LARGE);
        rig[B].receive_message(Filter::tag(1), sink, 1).unwrap();
        rig[A].send_message(a, 1, vec![1; LARGE], 0).unwrap();
        rig.run_for(Duration::from_millis(3));
        // The reader's own messages are the ones that queue behind its reads.
        for (from, on, to) in [(A, a, B), (B, b, A)] {
            let (start, before) = (rig[A].now(), read(&rig));
            rig[from].send_copy(on, 2, b"small").unwrap();
            assert_eq!(rig.receive(to, Filter::tag(2)).unwrap(), b"small");
            let waited = rig[A].now().since(start).as_secs_f64() * RATE as f64 / f64::from(1 << 20);
            println!(
                "{profile}: {} bytes were read, in the time for {waited:.2} MiB",
                read(&rig) - before
            );
            // A tenth more is for the latency of each of the requests ahead.
            assert!(read(&rig) - before <= 1 << 20 && waited <= 1.1);
        }
        assert_eq!(rig.received(B).1.unwrap().len(), LARGE);
    }
}

/// On iWARP each piece of a read registers its destination.
#[test]
fn a_read_that_runs_out_of_locked_memory_goes_on_as_a_copy_from_where_it_stopped() {
    const LENGTH: usize = 1 << 20;
    for cancel_after in (0..60).map(|steps| Some(steps * Duration::from_micros(5))).chain([None]) {
        let mut rig = Pair::mock(0, Profile::Iwarp);
        let [a, b] = rig.open(ChannelConfig::new());
        let sink = rig.buffer(B, b, LENGTH);
        rig[A].send_message(a, 1, pattern(1, LENGTH), 0).unwrap();
        rig.run_for(MOMENT);
        rig.host(B).fail(Call::RegMr, 3, Errno::ENOMEM);
        let receive = rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
        rig[B].flush();
        if let Some(time) = cancel_after {
            rig.run_for(time);
            rig[B].cancel(receive).unwrap();
        }
        let bytes = match rig.received(B) {
            (_, Ok(_), payload) => payload.into_vec(),
            _ => {
                rig[B].receive_vec(Filter::ANY, 0).unwrap();
                rig.received(B).2.into_vec()
            }
        };
        assert!(bytes == pattern(1, LENGTH), "{cancel_after:?}");
        assert_eq!(rig[B].counters().copied.received, LENGTH as u64 / 4, "{cancel_after:?}");
    }
}

#[test]
fn a_message_is_whole_whichever_receives_have_fetched_its_parts() {
    const LENGTH: usize = 60_000;
    for (seed, &profile) in (0..300).zip(Profile::ALL.iter().cycle()) {
        let (mut rig, mut random) = (Pair::mock(seed, profile), Random::new(seed));
        let [a, b] = rig.open(ChannelConfig::new().transfer_window(16 << 10));
        let pool = rig[B].domain(b).unwrap().pool(LENGTH, 2).unwrap();
        rig[A].send_message(a, 1, pattern(seed, LENGTH), 0).unwrap();
        rig.run_for(MOMENT);
        rig.host(B).fail(Call::RegMr, random.below(15), Errno::ENOMEM);
        let bytes = loop {
            let stale = vec![0xee; random.below(LENGTH as u64) as usize];
            let room: Payload = match random.below(5) {
                0 => Vec::with_capacity(LENGTH).into(),
                1 => {
                    let mut front = pool.copy_of(&[0xee; LENGTH]).unwrap();
                    let back = front.split_off(5000).unwrap();
                    Buffers::from(vec![front, back]).into()
                }
                _ => pool.copy_of(&stale).unwrap().into(),
            };
            let receive = rig[B].receive_message(Filter::ANY, room, 0).unwrap();
            rig.run_for(Duration::from_micros(1 << random.below(10)));
            let _ = rig[B].cancel(receive);
            if let (_, Ok(_), payload) = rig.received(B) {
                break payload.into_vec();
            }
        };
        assert!(bytes == pattern(seed, LENGTH), "seed {seed}");
    }
}

/// On iWARP a key opens a copy, which must not be copied back over bytes that nobody may write.
#[test]
fn a_grant_of_read_only_memory_writes_nothing_back() {
    static CONSTANT: [u8; 64] = [7; 64];
    let mut rig = Pair::mock(0, Profile::Iwarp);
    let [a, _] = rig.open(ChannelConfig::new());
    let memory = rig[A].domain(a).unwrap().register_read_only(&CONSTANT[..]).unwrap();
    let grant = rig[A].grant(a, memory, Access::RemoteRead, 0).unwrap();
    rig.run_for(MOMENT);
    rig[A].cancel(grant).unwrap();
    rig.take(A, |event| matches!(event, Event::Returned { .. }));
    assert_eq!(rig[A].counters().twinned, 64);
}

#[test]
fn a_cancel_takes_readable_pages_from_a_silent_peer_only_by_ending_the_channel() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        let pool = rig[A].domain(a).unwrap().readable_pool(4096, 20).unwrap();
        let send = rig[A].send_message(a, 0, scattered(&pool, &pattern(0, 40_000)), 0).unwrap();
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        rig[A].cancel(send).unwrap();
        assert!(matches!(rig.sent(A), (_, Fate::Unknown, pages) if pages.len() == 40_000));
        assert!(rig[A].held(a).unwrap().is_empty());
        assert_eq!(rig.ended(A, a), Cause::Unresponsive);
    });
}

#[test]
fn a_batch_that_is_cancelled_or_broken_says_of_each_piece_whether_it_may_have_run() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        let (_, handle) = lend(rig, a, &[0; 8], Access::RemoteReadWrite);
        let (pool, token) = (rig[B].domain(b).unwrap().pool(8, 100).unwrap(), CancelToken::new());
        let writes =
            || (0..100).map(|_| Piece::write(pool.copy_of(b"12345678").unwrap(), handle)).collect();

        let operation = rig[B].transfer_all(b, writes(), 7).unwrap();
        rig[B].tie(operation, &token).unwrap();
        token.cancel();
        let cancelled = WorkError::Interrupted { reason: Interruption::Cancelled, posted: false };
        assert!(
            batch(rig)[16..]
                .iter()
                .all(|it| it.status == Err(cancelled.into()) && it.buffers.len() == 8)
        );

        // On iWARP the writes complete all the same.
        rig.network().strike(Fault::Partition(rig.host(A).id(), rig.host(B).id()));
        rig[B].transfer_all(b, writes(), 7).unwrap();
        let ran: Vec<_> = batch(rig)
            .iter()
            .map(|it| PieceError::may_have_run(&it.status.clone().unwrap_err()))
            .collect();
        assert!(ran[0] && ran.is_sorted_by(|a, b| a >= b));
        assert_eq!(pool.available(), 100);
        rig.network().strike(Fault::Heal);
    });
}

#[test]
fn a_peer_of_the_first_release_is_asked_for_nothing_new() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [raw, b] = impostor::connect(&mut rig, ChannelConfig::new());
    say(&mut rig, raw, &packet(Header::default(), &[]));
    let pool = rig[B].domain(b).unwrap().readable_pool(4096, 4).unwrap();
    let grant = rig[B].grant(b, scattered(&pool, &[0; 5000]), Access::RemoteRead, 0);
    assert_eq!(
        [Error::from(grant.unwrap_err()), rig[B].shut_down(b).unwrap_err()],
        [Refusal::PeerTooOld; 2].map(Error::from)
    );
    let word = || pool.copy_of(&[0; 8]).unwrap();
    let atomic = rig[B].grant(b, word(), Access::RemoteAtomic, 0).map_err(Error::from);
    assert_eq!(atomic, Err(Refusal::AtomicsUnsupported.into()));
    rig[B].grant(b, word(), Access::RemoteRead, 0).unwrap();
    rig.run_for(MOMENT);
    assert!(matches!(impostor::heard(&mut rig)[..], [Frame::Grant { .. }]));
}

#[test]
fn pages_and_shutdowns_that_break_the_rules_end_their_channel() {
    let memory = RemoteMemory::new(4096, 100, 1);
    let (page, message) = (Frame::Page { memory }, Frame::Message { tag: 0, length: 0, size: 0 });
    let grant = Frame::Grant { id: 0, memory, access: Access::RemoteRead };
    let huge = Frame::Page { memory: RemoteMemory::new(0, u64::MAX, 1) };
    let mut rig = Pair::mock(0, Profile::Roce);
    for (features, frames, violation) in [
        (0, vec![page], Violation::Order),
        (0, vec![Frame::Shutdown], Violation::Order),
        (Hello::PAGES, vec![page, page, grant], Violation::Length),
        (Hello::PAGES, vec![huge, page], Violation::Length),
        (Hello::PAGES, vec![Frame::Page { memory: RemoteMemory::default() }], Violation::Length),
        (Hello::HALF_CLOSE, vec![Frame::Shutdown, message], Violation::Order),
        (Hello::HALF_CLOSE, vec![Frame::Shutdown, grant], Violation::Order),
        (Hello::HALF_CLOSE, vec![Frame::Goodbye, Frame::Shutdown], Violation::Order),
    ] {
        let [raw, victim] =
            impostor::dial(&mut rig, Hello { features, ..hello() }.encode(), ChannelConfig::new());
        rig.ready(A, raw);
        say(&mut rig, raw, &packet(Header::default(), &frames));
        assert_eq!(rig.ended(B, victim), Cause::Violation(violation), "{frames:?}");
    }
}
