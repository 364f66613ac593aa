//! Graceful and forced close.

#![allow(missing_docs, reason = "each name is the sentence that it proves")]

use std::io::{ErrorKind, Read, Write};

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, ReceiveError};
use verbatim_rdma::{Cause, Event, Refusal};

use super::{A, B, Pair, pattern};

pub fn a_message_sent_before_a_close_is_received_after_it(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    rig[B].receive_message(Filter::tag(9).on(b), Vec::new(), 9).unwrap();
    rig[A].send_copy(a, 7, b"seven").unwrap();
    rig[A].stream(a).write_all(b"bytes").unwrap();
    rig[A].finish(a).unwrap();
    assert!(rig[A].send_copy(a, 8, b"late").unwrap_err().is_ended());
    assert_eq!([rig.ended(A, a), rig.ended(B, b)], [Cause::Finished, Cause::Goodbye]);
    let accounted = rig.take(A, |event| matches!(event, Event::Accounted { .. }));
    assert!(
        matches!(accounted, Event::Accounted { fates, .. } if fates.of(0) == Some(Fate::Delivered))
    );

    assert!(matches!(rig.received(B), (9, Err(ReceiveError::Closed), _)));
    assert_eq!(rig.receive(B, Filter::tag(7).on(b)).unwrap(), b"seven");
    assert_eq!(rig.receive(B, Filter::tag(8).on(b)), Err(ReceiveError::Closed));
    assert!(rig[B].peek(Filter::ANY.on(b)).unwrap_err().is_ended());
    let mut text = String::new();
    rig[B].stream(b).read_to_string(&mut text).unwrap();
    assert_eq!(text, "bytes");
}

pub fn a_side_that_has_shut_down_still_receives(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    rig[A].stream(a).write_all(b"bytes").unwrap();
    rig[A].send_message(a, 1, pattern(1, 100_000), 0).unwrap();
    assert_eq!([rig[A].shut_down(a), rig[A].shut_down(a)], [Ok(()), Ok(())]);
    assert_eq!(rig[A].send_copy(a, 2, b"late"), Err(Refusal::ShutDown.into()));
    assert_eq!(rig[A].stream(a).write(b"late").unwrap_err().kind(), ErrorKind::BrokenPipe);

    assert!(rig.receive(B, Filter::ANY.on(b)) == Ok(pattern(1, 100_000)));
    assert_eq!(rig.receive(B, Filter::ANY.on(b)), Err(ReceiveError::Closed));
    rig.take(B, |event| matches!(event, Event::PeerShutDown { .. }));
    let mut text = String::new();
    rig[B].stream(b).read_to_string(&mut text).unwrap();
    assert_eq!(text, "bytes");
    rig.until(|rig| rig[A].stream(a).delivered().is_ok());

    rig[B].send_message(b, 3, pattern(3, 50_000), 0).unwrap();
    rig[B].finish(b).unwrap();
    assert!(rig.receive(A, Filter::ANY.on(a)) == Ok(pattern(3, 50_000)));
    assert_eq!([rig.ended(A, a), rig.ended(B, b)], [Cause::Finished, Cause::Finished]);
}

pub fn two_sides_that_close_at_once_both_deliver_everything(rig: &mut Pair<impl Backend>) {
    let ends = rig.open(ChannelConfig::new());
    let sizes = [10, 100_000, 9000];
    for side in [A, B] {
        for size in sizes {
            rig[side].send_message(ends[side], 0, pattern(0, size), 0).unwrap();
        }
        rig[side].finish(ends[side]).unwrap();
    }
    for side in [A, B] {
        for size in sizes {
            assert!(rig.receive(side, Filter::ANY.on(ends[side])) == Ok(pattern(0, size)));
        }
    }
    for side in [A, B] {
        assert_eq!(rig.ended(side, ends[side]), Cause::Finished);
        assert_eq!(sizes.map(|_| rig.sent(side).1), [Fate::Delivered; 3]);
    }
}

pub fn a_forced_close_is_a_reset_and_what_had_arrived_can_be_read(rig: &mut Pair<impl Backend>) {
    let [a, b] = rig.open(ChannelConfig::new());
    rig[A].stream(a).write_all(b"bytes").unwrap();
    rig[A].send_message(a, 1, pattern(1, 100_000), 0).unwrap();
    rig[A].send_copy(a, 2, b"small").unwrap();
    rig.until(|rig| rig[B].peek(Filter::tag(2)).unwrap().is_some());
    rig[A].close(a).unwrap();
    rig[A].close(a).unwrap();
    assert_eq!([rig.ended(A, a), rig.ended(B, b)], [Cause::Closed, Cause::Disconnected]);
    assert_eq!(rig.sent(A).1, Fate::Unknown);

    // The large message never left its sender, and leaves a gap that shows.
    assert!(matches!(rig.receive(B, Filter::ANY), Err(ReceiveError::Lost(it)) if it.tag() == 1));
    assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"small");
    let mut bytes = Vec::new();
    let error = rig[B].stream(b).read_to_end(&mut bytes).unwrap_err();
    assert_eq!((&bytes[..], error.kind()), (&b"bytes"[..], ErrorKind::ConnectionReset));
}
