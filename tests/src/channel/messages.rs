//! Messages and tags.

#![allow(missing_docs, reason = "each name is the sentence that it proves")]

use std::io::IoSlice;
use std::time::Duration;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload, ReceiveError};
use verbatim_rdma::{Buffers, Cause, Error, Event, Refusal};

use super::{A, B, Pair, config, pattern};

const EAGER: usize = ChannelConfig::EAGER_LIMIT as usize;

/// The test that async-ucx has for its tags.
pub fn twenty_sizes_arrive_by_tag_and_each_side_closes_as_it_should(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    for tag in 0..20 {
        let bytes = pattern(tag, 4 << tag);
        let (source, sink) = (rig.copy_of(A, a, &bytes), rig.buffer(B, b, bytes.len()));
        rig[B].receive_message(Filter::tag(tag), sink, tag).unwrap();
        rig[A].send_message(a, tag, source, tag).unwrap();

        let (context, envelope, payload) = rig.received(B);
        let envelope = envelope.unwrap();
        assert_eq!((context, envelope.tag(), envelope.connection()), (tag, tag, b));
        assert!(envelope.len() == bytes.len() && payload.as_slice() == Some(&bytes));
        let (context, fate, payload) = rig.sent(A);
        assert_eq!((context, fate, payload.len()), (tag, Fate::Delivered, bytes.len()));
    }
    rig[A].finish(a).unwrap();
    assert_eq!(rig.ended(A, a), Cause::Finished);
    assert_eq!(rig[B].finish(b), Err(Error::Refused(Refusal::PeerClosed)));
    assert_eq!([rig[B].close(b), rig[B].close(b)], [Ok(()), Ok(())]);
    assert_eq!(rig.ended(B, b), Cause::Goodbye);
    assert!(rig[A].held(a).unwrap().is_empty() && rig[B].held(b).unwrap().is_empty());
}

pub fn every_size_at_a_threshold_arrives_whole_in_every_kind_of_memory(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    // Inline, one packet, two packets, eager, and one piece of a read.
    let thresholds = [1, 64, 4064, 8128, EAGER, 1 << 20];
    for size in thresholds.into_iter().flat_map(|size| size - 1..=size + 1) {
        for (heap_source, heap_sink) in [(false, false), (true, false), (false, true)] {
            let bytes = pattern(size as u64, size);
            let source: Payload =
                if heap_source { bytes.clone().into() } else { rig.copy_of(B, b, &bytes).into() };
            let sink: Payload = if heap_sink {
                Vec::with_capacity(size).into()
            } else {
                rig.buffer(A, a, size).into()
            };
            rig[B].send_message(b, 7, source, 0).unwrap();
            rig[A].receive_message(Filter::tag(7).on(a), sink, 0).unwrap();
            let (_, envelope, payload) = rig.received(A);
            assert_eq!(envelope.map(|envelope| envelope.len()), Ok(size));
            assert!(payload.as_slice() == Some(&bytes), "{size} bytes differ");
            assert_eq!(rig.sent(B).1, Fate::Delivered);
        }
    }
}

pub fn vectored_messages_arrive_whole_however_each_side_cuts_them(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    // Seventeen parts are more than an offer can name.
    for (size, source_parts, sink_parts) in
        [(100, 3, 4), (9000, 2, 7), (70_001, 16, 5), (70_001, 17, 2)]
    {
        let bytes = pattern(size as u64, size);
        let chunks = bytes.chunks(size.div_ceil(source_parts));
        let mut source: Vec<_> = chunks.map(|chunk| rig.copy_of(A, a, chunk)).collect();
        source.insert(1, rig.buffer(A, a, 1));
        let sink: Vec<_> =
            (0..sink_parts).map(|_| rig.buffer(B, b, size / sink_parts + 9)).collect();
        rig[A].send_message(a, 1, Buffers::from(source), 0).unwrap();
        rig[B].receive_message(Filter::ANY, Buffers::from(sink), 0).unwrap();
        assert!(rig.received(B).2.into_vec() == bytes, "{size} bytes in {source_parts} differ");
        assert_eq!(rig.sent(A).1, Fate::Delivered);
    }
    let bytes = pattern(0, 9000);
    let slices = [&bytes[..1], &[], &bytes[1..5000], &bytes[5000..]].map(IoSlice::new);
    rig[A].send_copy_vectored(a, 2, &slices).unwrap();
    assert_eq!(rig.receive(B, Filter::tag(2)), Ok(bytes));
}

pub fn a_receive_that_is_too_short_gives_the_length_and_consumes_nothing(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    for (size, discards) in [11, 5000, 1 << 20].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let sink = rig.buffer(B, b, 10);
        rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
        rig[A].send_message(a, 3, pattern(0, size), 0).unwrap();
        rig[A].send_copy(a, 3, b"next").unwrap();
        let (_, result, payload) = rig.received(B);
        let Err(ReceiveError::Truncated(envelope)) = result else { panic!("{result:?}") };
        assert!(envelope.len() == size && payload.into_buffer().is_some_and(|it| it.is_empty()));
        if discards {
            assert_eq!(rig[B].discard(envelope), Ok(true));
        } else {
            rig[B].receive_vec(Filter::ANY, 0).unwrap();
            assert!(rig.received(B).2.into_vec() == pattern(0, size));
        }
        assert_eq!(rig[B].discard(envelope), Ok(false));
        assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"next");
        let fetched = size <= EAGER || !discards;
        assert_eq!(rig.sent(A).1, if fetched { Fate::Delivered } else { Fate::NeverSent });
    }
}

pub fn a_small_message_passes_a_large_one_that_its_receive_could_not_take(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    for direct in [true, false] {
        for (context, (tag, size)) in (0..).zip([(1, 2 << 20), (1, 5), (2, 6), (2, 7)]) {
            let room: Payload = if direct {
                rig.buffer(B, b, size).into()
            } else {
                Vec::with_capacity(size).into()
            };
            rig[B].receive_message(Filter::tag(tag), room, context).unwrap();
            rig[A].send_message(a, tag, pattern(tag, size), 0).unwrap();
        }
        assert_eq!([(); 4].map(|()| rig.received(B).0), [2, 3, 0, 1]);
    }
}

pub fn a_small_message_does_not_overtake_a_large_one(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    let sizes = [300_000, 1, 40_000, 0, 5000];
    for (tag, size) in (0..).zip(sizes) {
        let sink = rig.buffer(B, b, 300_000);
        rig[B].receive_message(Filter::ANY, sink, tag).unwrap();
        rig[A].send_message(a, tag, pattern(tag, size), 0).unwrap();
    }
    for (tag, size) in (0..).zip(sizes) {
        let (context, envelope, payload) = rig.received(B);
        assert_eq!((context, envelope.unwrap().tag()), (tag, tag));
        assert!(payload.into_vec() == pattern(tag, size));
    }
}

pub fn a_claimed_message_is_no_other_receive_s_until_it_is_given_back(
    rig: &mut Pair<impl Backend>,
) {
    let [a, b] = rig.open(ChannelConfig::new());
    assert_eq!(rig[B].peek(Filter::ANY), Ok(None));
    for (tag, size) in [(0x1a, 50_000), (0x1b, 2), (0x2a, 3)] {
        rig[A].send_message(a, tag, pattern(tag, size), 0).unwrap();
    }
    rig.take(B, |event| matches!(*event, Event::Waiting { connection, .. } if connection == b));
    rig.until(|rig| rig[B].peek(Filter::tag(0x2a)).unwrap().is_some());

    let ones = Filter::masked(0x10, 0xf0);
    let claim = rig[B].claim(ones).unwrap().unwrap();
    assert_eq!((claim.envelope().tag(), claim.envelope().len()), (0x1a, 50_000));
    assert_eq!(rig[B].peek(ones).unwrap().map(|it| it.tag()), Some(0x1b));
    rig[B].unclaim(claim).unwrap();
    assert_eq!(rig[B].unclaim(claim), Err(Refusal::StaleHandle.into()));
    assert_eq!(rig[B].peek(Filter::ANY), Ok(Some(claim.envelope())));

    let claim = rig[B].claim(Filter::ANY.on(b)).unwrap().unwrap();
    assert_eq!(rig.receive(B, ones), Ok(pattern(0x1b, 2)));
    rig[B].receive_claimed(claim, Vec::with_capacity(claim.envelope().len()), 0).unwrap();
    assert!(rig.received(B).2.into_vec() == pattern(0x1a, 50_000));

    // Each probe of all channels that finds nothing is followed by a `Waiting`.
    for tag in [7, 8] {
        assert_eq!(rig[B].peek(Filter::tag(tag)), Ok(None));
        rig.inboxes[B].clear();
        rig[A].send_copy(a, tag, b"").unwrap();
        rig.take(B, |event| matches!(event, Event::Waiting { .. }));
    }
}

pub fn a_slow_reader_slows_its_sender_and_loses_nothing(rig: &mut Pair<impl Backend>) {
    // On a slow host the peeks below wait long enough for a backlog to take the unread messages.
    let no_backlog = ChannelConfig::new().backlog_limit(0).stall_timeout(Duration::from_secs(600));
    let [a, _] = rig.open(no_backlog.message_budget(64 << 10));
    let fill = |rig: &mut Pair<_>, from| {
        (from..).find(|&tag| match rig[A].send_copy(a, tag, &pattern(tag, 960)) {
            Ok(number) => {
                assert_eq!(number, tag);
                false
            }
            Err(error) => {
                assert!(error.would_block(), "{error}");
                true
            }
        })
    };
    assert_eq!(fill(rig, 0), Some(64), "each costs a kibibyte");
    rig.until(|rig| rig[B].peek(Filter::tag(63)).unwrap().is_some());
    rig.run_for(Duration::from_millis(20));
    assert!(rig.inboxes[A].is_empty() && fill(rig, 64) == Some(64));

    assert_eq!(rig.receive(B, Filter::ANY), Ok(pattern(0, 960)));
    rig.take(A, |event| matches!(event, Event::Writable { .. }));
    assert_eq!(fill(rig, 64), Some(65));
    for tag in 1..65 {
        assert_eq!(rig.receive(B, Filter::ANY), Ok(pattern(tag, 960)));
    }
}

pub fn the_smallest_windows_carry_more_than_they_hold_both_ways(rig: &mut Pair<impl Backend>) {
    const COUNT: u64 = 60;
    let ends = rig.open(ChannelConfig::smallest());
    let message = |tag: u64| pattern(tag, (tag * 97 % 1300) as usize);
    let (mut sent, mut received) = ([0; 2], [0; 2]);
    for side in [A, B] {
        rig[side].receive_message(Filter::ANY, Vec::with_capacity(1300), 0).unwrap();
    }
    rig.until(|rig| {
        for side in [A, B] {
            let (end, tag) = (&mut rig[side], &mut sent[side]);
            while *tag < COUNT && end.send_message(ends[side], *tag, message(*tag), 0).is_ok() {
                *tag += 1;
            }
            while let Some(event) = rig.inboxes[side].pop_front() {
                if let Event::Received { result, payload, .. } = event {
                    assert_eq!(result.unwrap().tag(), received[side]);
                    assert_eq!(payload.as_slice(), Some(&message(received[side])[..]));
                    received[side] += 1;
                    rig[side].receive_message(Filter::ANY, payload, 0).unwrap();
                }
            }
        }
        received == [COUNT; 2]
    });
}

pub fn large_messages_arrive_where_reads_are_turned_off(rig: &mut Pair<impl Backend>) {
    let plain = || config(ChannelConfig::new());
    let [a, b] = rig.open_with([plain(), plain().read_depths(0, 16)]);
    for tag in 0..3 {
        let (source, sink) = (rig.copy_of(A, a, &pattern(tag, 100_000)), rig.buffer(B, b, 100_000));
        rig[A].send_message(a, tag, source, 0).unwrap();
        rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
    }
    for tag in 0..3 {
        assert!(rig.received(B).2.into_vec() == pattern(tag, 100_000));
        assert_eq!(rig.sent(A).1, Fate::Delivered);
    }
}

pub fn a_cancelled_large_send_comes_back_as_never_sent(rig: &mut Pair<impl Backend>) {
    let [a, _] = rig.open(ChannelConfig::new());
    for offered in [false, true] {
        let send = rig[A].send_message(a, 1, pattern(1, 50_000), 9).unwrap();
        if offered {
            rig.until(|rig| rig[B].peek(Filter::ANY).unwrap().is_some());
        }
        rig[A].cancel(send).unwrap();
        let (context, fate, payload) = rig.sent(A);
        assert!(
            (context, fate) == (9, Fate::NeverSent) && payload.into_vec() == pattern(1, 50_000)
        );
        rig[A].send_copy(a, 2, b"after").unwrap();
        assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"after");
    }
}
