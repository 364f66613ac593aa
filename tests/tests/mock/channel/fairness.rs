//! Nobody waits for ever, and nobody at another's pleasure. The clock is virtual.

use std::io::{ErrorKind, Write};

use verbatim_core::channel::wire::{Frame, Header};
use verbatim_mock::{Kind, Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, ReceiveError};
use verbatim_rdma::{Cause, Event, Opcode};
use verbatim_tests::channel::{A, B, Pair, pattern};

use super::{MOMENT, SECOND, everywhere, fill, impostor};

#[test]
fn a_call_is_answered_past_512_large_replies_and_none_of_them_is_lost() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        rig[B].receive_vec(Filter::tag(512), 0).unwrap();
        for tag in 0..=512 {
            rig.until(|rig| rig[A].send_message(a, tag, pattern(tag, 32 << 10), tag).is_ok());
        }
        assert!(rig.received(B).2.into_vec() == pattern(512, 32 << 10));
        for tag in [0, 511] {
            assert_eq!(rig.receive(B, Filter::tag(tag)), Ok(pattern(tag, 32 << 10)));
        }
    });
}

#[test]
fn a_reader_that_reads_on_or_waits_for_nothing_paces_its_sender_as_the_budget_says() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::smallest());
        assert_eq!(fill(rig, a, 900), 1);
        rig.run_for(SECOND * 60);
        assert_eq!(fill(rig, a, 900), 0);
        rig[B].receive_vec(Filter::tag(9), 0).unwrap();
        rig.run_for(MOMENT);
        // That one was in the way. The next are not, as long as they are taken in time.
        assert_eq!(fill(rig, a, 900), 1);
        assert!(rig.receive(B, Filter::tag(1)).is_ok());
        for _ in 0..20 {
            rig.run_for(MOMENT * 5);
            assert_eq!(fill(rig, a, 900), 0);
            assert!(rig.receive(B, Filter::tag(1)).is_ok());
            rig.run_for(MOMENT);
            assert_eq!(fill(rig, a, 900), 1);
        }
    });
}

#[test]
fn a_full_backlog_ends_the_channel_on_both_sides_only_while_somebody_waits() {
    for probes in [false, true] {
        let mut rig = Pair::mock(0, Profile::Roce);
        let [a, b] = rig.open(ChannelConfig::smallest().backlog_limit(10_000));
        let mut sent = 0;
        let receive = (!probes).then(|| rig[B].receive_vec(Filter::tag(9).on(b), 0).unwrap());
        let mut flood = |rig: &mut Pair<Mock>, waits: bool, seconds: u32| {
            for _ in 0..seconds * 10 {
                sent += fill(rig, a, 900);
                let _ = (probes && waits).then(|| rig[B].peek(Filter::tag(9).on(b)));
                rig.run_for(SECOND / 10);
            }
            sent
        };
        assert_eq!(flood(&mut rig, true, 3), 11);
        if let Some(receive) = receive {
            rig[B].cancel(receive).unwrap();
            flood(&mut rig, false, 60);
            assert!(!rig.inboxes[B].drain(..).any(|it| matches!(it, Event::Ended { .. })));
            rig[B].receive_vec(Filter::tag(9).on(b), 0).unwrap();
        }
        assert_eq!(flood(&mut rig, true, 12), 11);
        let full = |here| Cause::BacklogFull { limit: 10_000, here };
        assert_eq!([rig.ended(A, a), rig.ended(B, b)], [full(false), full(true)]);
        assert!(probes || rig.received(B).1 == Err(ReceiveError::Closed));
        assert!((0..11).all(|_| rig.receive(B, Filter::ANY).is_ok()));
    }
}

#[test]
fn short_messages_do_not_pass_a_long_one_for_ever_nor_wait_for_one_that_is_given_up() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new().message_budget(40_000));
        let read_one = |rig: &mut Pair<Mock>| {
            rig.receive(B, Filter::ANY).unwrap();
            rig.run_for(MOMENT);
        };
        fill(rig, a, 1000);
        // The short ones are tried first each time.
        let rounds = (0..100).position(|_| {
            fill(rig, a, 1000);
            let sent = rig[A].send_copy(a, 2, &[2; 16 << 10]).is_ok();
            read_one(rig);
            sent
        });
        assert!(rounds.is_some_and(|rounds| rounds <= 17), "{rounds:?}");

        assert!(rig[A].send_copy(a, 2, &[2; 16 << 10]).is_err());
        (0..16).for_each(|_| read_one(rig));
        assert_eq!(fill(rig, a, 1000), 0);
        rig.inboxes[A].clear();
        rig.run_for(SECOND);
        assert!(rig.inboxes[A].iter().any(|event| matches!(event, Event::Writable { .. })));
        assert!(fill(rig, a, 1000) > 10);
    });
}

#[test]
fn a_small_message_passes_a_large_one_only_if_its_receive_could_not_have_taken_that() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        for (tag, mask, passes) in [(5, !0, false), (7, !0, true), (2, !0, true), (7, !2, false)] {
            rig[A].send_message(a, 5, pattern(0, 50_000), 0).unwrap();
            rig[A].send_copy(a, tag, b"small").unwrap();
            for (context, filter) in [(0, Filter::tag(5)), (1, Filter::masked(tag, mask))] {
                rig[B].receive_message(filter, Vec::with_capacity(50_000), context).unwrap();
            }
            let order = [(); 2].map(|()| rig.received(B).0);
            assert_eq!(order, if passes { [1, 0] } else { [0, 1] }, "{tag} under {mask:x}");
        }
    });
}

#[test]
fn a_read_that_is_cancelled_again_and_again_goes_on_where_it_stopped() {
    const LENGTH: usize = 100 * 512;
    let mut rig = Pair::mock(0, verbatim_mock::DeviceSpec::new(Profile::Roce).max_message(512));
    let [a, b] = rig.open(ChannelConfig::new().packet_size(512));
    rig[A].send_message(a, 1, pattern(1, LENGTH), 0).unwrap();
    rig.run_for(MOMENT);
    let mut cancels = 0;
    let payload = loop {
        let room = rig.buffer(B, b, LENGTH);
        let receive = rig[B].receive_message(Filter::ANY, room, 0).unwrap();
        rig[B].flush();
        if cancels < 5 {
            rig[B].cancel(receive).unwrap();
        }
        match rig.received(B) {
            (_, Ok(_), payload) => break payload,
            _ => cancels += 1,
        }
    };
    assert!(cancels == 5 && payload.into_vec() == pattern(1, LENGTH));
    let traffic = rig[B].counters().connections[0].traffic;
    assert_eq!(traffic.succeeded(Opcode::Read).bytes, LENGTH as u64);
}

#[test]
fn a_stalled_peer_that_wakes_gets_a_copy_of_what_was_cancelled_if_there_was_room_for_one() {
    for (profile, limit) in Profile::ALL.iter().flat_map(|&it| [(it, 50_000), (it, 49_999)]) {
        let mut rig = Pair::mock(0, profile);
        let [a, b] = rig.open(ChannelConfig::new().backlog_limit(limit));
        let room = rig.buffer(B, b, 50_000);
        rig[B].receive_message(Filter::ANY, room, 0).unwrap();
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        let send = rig[A].send_message(a, 1, pattern(1, 50_000), 0).unwrap();
        rig.run_for(MOMENT);
        rig[A].cancel(send).unwrap();
        let (_, fate, mut payload) = rig.sent(A);
        assert_eq!(fate, Fate::Unknown);
        payload.as_mut_slice().unwrap().fill(0);

        rig.polled[B] = true;
        let (_, result, payload) = rig.received(B);
        if limit == 50_000 {
            assert!(payload.into_vec() == pattern(1, 50_000));
        } else {
            assert!(matches!(result, Err(ReceiveError::Lost(_))));
            assert_eq!(rig.ended(A, a), Cause::Unresponsive);
        }
    }
}

#[test]
fn a_cancel_ends_although_the_peer_keeps_its_claim_or_the_reads_never_finish() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        let send = rig[A].send_message(a, 1, pattern(1, 50_000), 0).unwrap();
        rig.until(|rig| rig[B].claim(Filter::ANY).unwrap().is_some());
        rig[A].cancel(send).unwrap();
        assert_eq!(rig.sent(A).1, Fate::Unknown);

        rig[A].send_message(a, 2, pattern(2, 50_000), 0).unwrap();
        rig.run_for(MOMENT);
        rig.network().hold(|choice| choice.kind() == Kind::Transmit);
        let room = rig.buffer(B, b, 50_000);
        let receive = rig[B].receive_message(Filter::ANY, room, 0).unwrap();
        rig.run_for(MOMENT);
        rig[B].cancel(receive).unwrap();
        assert!(matches!(rig.received(B).1, Err(ReceiveError::Interrupted(_))));
        assert_eq!(rig.ended(B, b), Cause::Unresponsive);
    });
}

#[test]
fn a_peer_without_notices_is_sent_none_and_its_device_vouches_for_the_stream() {
    everywhere(|rig| {
        let [raw, b] = impostor::connect(rig, ChannelConfig::smallest().backlog_limit(0));
        let offer = Frame::Offer { id: 0, tag: 1, length: 1000 };
        impostor::say(rig, raw, &impostor::packet(Header::default(), &[offer]));
        rig[B].stream(b).write_all(b"bytes").unwrap();
        rig.network().hold(|choice| choice.kind() == Kind::Transmit);
        for _ in 0..2 {
            rig.run_for(MOMENT);
            assert_eq!(rig[B].stream(b).delivered().unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        rig.network().release();
        rig.take(B, |event| matches!(event, Event::Writable { .. }));
        rig[B].stream(b).delivered().unwrap();

        rig[B].receive_vec(Filter::tag(2), 0).unwrap();
        assert_eq!(rig.ended(B, b), Cause::BacklogFull { limit: 0, here: true });
        assert_eq!(impostor::heard(rig), [Frame::Stream { size: 5 }]);
    });
}

#[test]
fn on_iwarp_a_peer_writes_to_a_copy_which_the_owner_sees_and_gets_back() {
    let mut rig = Pair::mock(0, Profile::Iwarp);
    let [a, b] = rig.open(ChannelConfig::new());
    let buffer = rig.copy_of(A, a, b"original");
    let original = buffer.as_ptr();
    let grant = rig[A].grant(a, buffer, verbatim_rdma::Access::RemoteWrite, 0).unwrap();
    let Event::Granted { handle, .. } = rig.take(A, |it| matches!(it, Event::Granted { .. }))
    else {
        unreachable!()
    };
    rig.run_for(MOMENT);
    let bytes = rig.copy_of(B, b, b"peer");
    rig[B].write_granted(b, bytes, handle, 0).unwrap();
    rig.run_for(MOMENT);

    let mut exposed = rig[A].granted(grant).unwrap();
    exposed.copy_in(7, b"!").unwrap();
    // SAFETY: nothing moves until the rig is polled.
    let in_place = unsafe { exposed.as_mut_slice() };
    assert!(in_place == b"peerina!" && in_place.as_ptr() != original);
    rig[A].cancel(grant).unwrap();
    let Event::Returned { buffers, .. } = rig.take(A, |it| matches!(it, Event::Returned { .. }))
    else {
        unreachable!()
    };
    assert_eq!(&buffers.into_buffer().unwrap()[..], b"peerina!");
}
