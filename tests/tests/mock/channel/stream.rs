//! When the stream's writer is told to go on, and that its bytes have arrived.

use std::io::{ErrorKind, Read, Write};

use verbatim_mock::{Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Connection, Event};
use verbatim_tests::channel::{A, B, Pair};

use super::{MOMENT, fill, was_told};

/// Whether A is told that it can write, within a moment.
fn is_called(rig: &mut Pair<Mock>) -> bool {
    rig.run_for(MOMENT);
    was_told(rig, A, |event| matches!(event, Event::Writable { .. }))
}

fn open(channel: ChannelConfig) -> (Pair<Mock>, [Connection; 2]) {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ends = rig.open(channel);
    is_called(&mut rig);
    (rig, ends)
}

#[test]
fn a_short_write_is_followed_by_one_writable_and_a_whole_one_by_none() {
    let (mut rig, [a, b]) = open(ChannelConfig::new().stream_budget(64));
    assert_eq!(rig[A].stream(a).write(&[0; 100]).unwrap(), 64);
    assert!(!is_called(&mut rig));
    rig[B].stream(b).read_exact(&mut [0; 64]).unwrap();
    assert!(is_called(&mut rig));
    assert_eq!(rig[A].stream(a).write(&[0; 10]).unwrap(), 10);
    assert!(!is_called(&mut rig));
}

#[test]
fn nothing_can_always_be_written_and_read_and_needs_no_delivery() {
    let (mut rig, [a, _]) = open(ChannelConfig::new());
    let mut stream = rig[A].stream(a);
    assert_eq!([stream.write(&[]).unwrap(), stream.read(&mut []).unwrap()], [0, 0]);
    stream.delivered().unwrap();
}

#[test]
fn a_writer_that_has_waited_gets_a_packet_although_messages_have_filled_the_queue() {
    let (mut rig, [a, _]) = open(ChannelConfig::new().packet_size(128).window(3, 3));
    fill(&mut rig, a, 50);
    rig[A].stream(a).write(&[0; 1000]).unwrap_err();
    assert!(is_called(&mut rig));
    fill(&mut rig, a, 50);
    // That is the packet less its header and the frame's.
    assert_eq!(rig[A].stream(a).write(&[0; 1000]).unwrap(), 96);
    rig[A].stream(a).write(&[0; 1000]).unwrap_err();
}

#[test]
fn bytes_that_follow_a_question_about_delivery_need_an_answer_of_their_own() {
    let (mut rig, [a, _]) = open(ChannelConfig::new());
    rig.polled[B] = false;
    for _ in 0..2 {
        rig[A].stream(a).write_all(b"bytes").unwrap();
        rig[A].stream(a).delivered().unwrap_err();
        assert!(!is_called(&mut rig));
    }
    rig.polled[B] = true;
    assert!(is_called(&mut rig));
    rig[A].stream(a).delivered().unwrap_err();
    assert!(is_called(&mut rig));
    rig[A].stream(a).delivered().unwrap();
}

#[test]
fn a_device_s_answer_is_no_delivery_if_its_program_could_give_one() {
    let (mut rig, [a, _]) = open(ChannelConfig::new().keepalive(Some(MOMENT * 10)));
    rig.polled[B] = false;
    rig[A].stream(a).write_all(b"bytes").unwrap();
    rig.run_for(MOMENT * 50);
    assert_eq!(rig[A].stream(a).delivered().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn delivery_is_learnt_after_a_shutdown_and_during_a_close() {
    for closes in [false, true] {
        let (mut rig, [a, b]) = open(ChannelConfig::new());
        rig[A].stream(a).write_all(b"bytes").unwrap();
        rig[A].shut_down(a).unwrap();
        rig.polled[B] = false;
        if closes {
            rig[A].finish(a).unwrap();
        }
        is_called(&mut rig);
        rig[A].stream(a).delivered().unwrap_err();
        rig.polled[B] = true;
        assert!(is_called(&mut rig));
        rig[A].stream(a).delivered().unwrap();
        assert!(rig[B].peek(Filter::ANY.on(b)).is_err(), "no message can come any more");
    }
}

#[test]
fn each_side_hears_of_the_other_s_shutdown_whichever_is_first() {
    let (mut rig, ends) = open(ChannelConfig::new());
    for side in [A, B] {
        rig[side].shut_down(ends[side]).unwrap();
        rig.run_for(MOMENT);
        assert!(was_told(&mut rig, 1 - side, |event| matches!(event, Event::PeerShutDown { .. })));
    }
}
