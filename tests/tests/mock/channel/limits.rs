//! Each of a channel's limits is reached exactly, and what counts toward it is given back.

use verbatim_core::channel::wire::{OPEN_LIMIT, PAGE_LIMIT};
use verbatim_mock::{DeviceSpec, Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter};
use verbatim_rdma::{Access, Buffers, Cause, Connection, Error, Event, Pool, Refusal};
use verbatim_tests::channel::grants::{lend_buffers, outcome};
use verbatim_tests::channel::{A, B, Pair, pattern};

use super::{MOMENT, assert_nothing_is_left, everywhere, was_told};

/// A channel, and a readable pool with more pages than that can have open.
fn with_pages() -> (Pair<Mock>, [Connection; 2], Pool) {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new().eager_limit(64));
    let pool = rig[A].domain(a).unwrap().readable_pool(8, PAGE_LIMIT + 20).unwrap();
    (rig, [a, b], pool)
}

fn pages(pool: &Pool, count: usize) -> Buffers {
    (0..count).map(|_| pool.copy_of(b"page").unwrap()).collect::<Vec<_>>().into()
}

#[test]
fn as_many_messages_can_be_on_offer_the_second_time() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new().eager_limit(0).message_budget(1 << 20));
    for _ in 0..2 {
        let offered = (0..).take_while(|_| rig[A].send_message(a, 0, vec![7], 0).is_ok()).count();
        assert_eq!(offered, usize::from(OPEN_LIMIT));
        for _ in 0..offered {
            rig[B].receive_message(Filter::ANY, Vec::with_capacity(1), 0).unwrap();
        }
        assert!((0..offered).all(|_| rig.sent(A).1 == Fate::Delivered));
    }
}

#[test]
fn a_page_past_the_limit_is_not_granted_until_others_are_released() {
    let (mut rig, [a, b], pool) = with_pages();
    let most = lend_buffers(&mut rig, a, pages(&pool, PAGE_LIMIT - 2), Access::RemoteRead).1;
    for _ in 0..2 {
        let refused = rig[A].grant(a, pages(&pool, 3), Access::RemoteRead, 0).map_err(Error::from);
        assert_eq!(refused, Err(Refusal::TooManyPages { limit: PAGE_LIMIT as u32 }.into()));
        let last = lend_buffers(&mut rig, a, pages(&pool, 2), Access::RemoteRead).1;
        rig[B].release_granted(b, last).unwrap();
        assert_eq!(outcome(&mut rig, A).0, Ok(()));
    }
    rig[B].release_granted(b, most).unwrap();
    assert_eq!(outcome(&mut rig, A).0, Ok(()));
    lend_buffers(&mut rig, a, pages(&pool, 3), Access::RemoteRead);
}

#[test]
fn a_message_with_pages_past_the_limit_is_copied_and_a_later_one_is_read_again() {
    let (mut rig, [a, b], pool) = with_pages();
    let copied = |rig: &mut Pair<Mock>| {
        let (sink, before) = (rig.buffer(B, b, 80), rig[B].counters().copied.received);
        rig[A].send_message(a, 2, pages(&pool, 20), 0).unwrap();
        rig[B].receive_message(Filter::tag(2), sink, 0).unwrap();
        assert_eq!(rig.received(B).2.into_vec(), b"page".repeat(20));
        assert_eq!(rig.sent(A).1, Fate::Delivered);
        rig[B].counters().copied.received - before
    };
    rig[A].send_message(a, 1, pages(&pool, PAGE_LIMIT), 0).unwrap();
    rig.until(|rig| rig[B].peek(Filter::ANY).unwrap().is_some());
    assert_eq!(copied(&mut rig), 80);
    let large = rig[B].peek(Filter::ANY).unwrap().unwrap();
    assert_eq!((rig[B].discard(large), rig.sent(A).1), (Ok(true), Fate::NeverSent));
    assert_eq!(copied(&mut rig), 0);
}

#[test]
fn the_copy_of_a_cancelled_message_makes_room_for_the_next_once_it_is_fetched() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new().backlog_limit(50_000));
    for seed in 0..2 {
        rig[B].receive_message(Filter::ANY, Vec::with_capacity(50_000), 0).unwrap();
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        let send = rig[A].send_message(a, 1, pattern(seed, 50_000), 0).unwrap();
        rig.run_for(MOMENT);
        rig[A].cancel(send).unwrap();
        assert_eq!(rig.sent(A).1, Fate::Unknown);
        rig.polled[B] = true;
        assert!(rig.received(B).2.into_vec() == pattern(seed, 50_000));
    }
}

#[test]
fn a_message_that_is_cancelled_halfway_through_its_copy_with_no_room_ends_the_channel() {
    let mut rig = Pair::mock(0, DeviceSpec::new(Profile::Roce).bandwidth(1 << 20));
    let [a, _] = rig.open(ChannelConfig::new().backlog_limit(1000));
    rig[B].receive_message(Filter::ANY, Vec::with_capacity(1 << 20), 0).unwrap();
    let send = rig[A].send_message(a, 1, pattern(1, 1 << 20), 0).unwrap();
    rig.until(|rig| rig[B].counters().copied.received > 0);
    rig.polled[B] = false;
    rig[A].cancel(send).unwrap();
    assert_eq!((rig.sent(A).1, rig.ended(A, a)), (Fate::Unknown, Cause::Unresponsive));
    assert_nothing_is_left(rig);
}

#[test]
fn a_message_of_the_longest_length_can_be_put_back() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new().message_limit(100));
        rig[A].send_copy(a, 1, &[7; 100]).unwrap();
        rig[B].receive_vec(Filter::ANY, 0).unwrap();
        let (_, envelope, payload) = rig.received(B);
        rig[B].restore(envelope.unwrap(), &payload).unwrap();
        assert_eq!(rig.receive(B, Filter::ANY), Ok(vec![7; 100]));
    });
}

#[test]
fn readable_pages_that_are_granted_come_back_when_the_channel_breaks() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        let pool = rig[A].domain(a).unwrap().readable_pool(8, 2).unwrap();
        lend_buffers(rig, a, pages(&pool, 2), Access::RemoteRead);
        rig[B].close(b).unwrap();
        assert_eq!(rig.ended(A, a), Cause::Disconnected);
        let returned = |it: &Event| matches!(it, Event::Returned { result: Err(_), .. });
        assert!(was_told(rig, A, returned) && pool.available() == 2);
    });
}
