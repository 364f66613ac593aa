//! The `rpc` example's client and server, stopped at every point of a call.

#[path = "../../../../docs/examples/rpc/client.rs"]
mod client;
#[path = "../../../../docs/examples/rpc/protocol.rs"]
mod protocol;
#[path = "../../../../docs/examples/rpc/server.rs"]
mod server;

use std::collections::BTreeSet;

use verbatim_mock::{Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_tests::channel::{A, B, Pair};

use self::client::{Client, Outcome, Progress};
use self::server::Server;
use super::MOMENT;

const REPLIES: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stop {
    Cancel,
    Drop,
    Break,
}

/// Stops a call after `point` steps. Gives the number of replies and the outcome, and whether the
/// call was over by then.
fn run(rig: &mut Pair<Mock>, size: u16, stop: Stop, point: u32) -> (u8, Outcome, bool) {
    let [a, b] = rig.open(ChannelConfig::smallest().eager_limit(200).keepalive(None));
    let (mut client, mut server) = (Client::new(a), Server::new(&mut rig[B]).unwrap());
    let mut request = protocol::request(REPLIES, size);
    request.resize(size.into(), 0);
    let reply = Vec::with_capacity(size.into());
    let lent = [request.as_ptr(), reply.as_ptr()];
    let mut call = Some(client.call(&mut rig[A], request.into(), reply, "context").unwrap());

    let (mut replies, mut outcome, mut stopped, mut was_over) = (0, None, false, true);
    let limit = rig[A].now() + MOMENT;
    for step in 0.. {
        if step == point {
            (stopped, was_over) = (stop != Stop::Break, outcome.is_some());
            match stop {
                Stop::Cancel => call.iter().for_each(|call| call.cancel()),
                Stop::Drop => call = None,
                Stop::Break => rig[B].close(b).unwrap(),
            }
        }
        if let Some(event) = rig.inboxes[A].pop_front() {
            let report = |progress: Progress<'_, &str>| {
                assert_eq!(outcome, None, "{progress:?} came after the final event");
                match progress {
                    Progress::Reply(&context, bytes) => {
                        assert!(
                            !stopped && context == "context" && bytes == vec![replies; size.into()]
                        );
                        replies += 1;
                    }
                    Progress::Done { context, outcome: how, request, reply } => {
                        assert_eq!(
                            [request, reply].map(|it| it.as_slice().unwrap().as_ptr()),
                            lent
                        );
                        assert_eq!(context, "context");
                        outcome = Some(how);
                    }
                }
            };
            client.handle(&mut rig[A], event, report).unwrap();
        } else if let Some(event) = rig.inboxes[B].pop_front() {
            server.handle(&mut rig[B], event).unwrap();
        } else if rig[A].now() < limit {
            rig.step(limit).unwrap();
        } else {
            break;
        }
    }
    assert!(
        !matches!(rig[A].peek(Filter::ANY), Ok(Some(_))),
        "a reply is left to clog the channel"
    );
    (replies, outcome.expect("no final event"), was_over)
}

#[test]
fn a_call_stopped_at_any_point_gives_replies_in_order_and_then_one_final_event_with_its_buffers() {
    // Eager in two packets, and by rendezvous.
    let cases = [(Profile::Roce, 100), (Profile::Iwarp, 201)];
    for stop in [Stop::Cancel, Stop::Drop, Stop::Break] {
        for (profile, size) in cases {
            let mut counts = BTreeSet::new();
            for point in 0.. {
                let (replies, outcome, was_over) =
                    run(&mut Pair::mock(0, profile), size, stop, point);
                match outcome {
                    Outcome::Complete => assert_eq!(replies, REPLIES),
                    Outcome::Cancelled => assert_ne!(stop, Stop::Break),
                    Outcome::Failed(_) => assert_eq!(stop, Stop::Break),
                }
                counts.extend((outcome != Outcome::Complete).then_some(replies));
                if was_over {
                    break;
                }
            }
            assert!(counts.into_iter().eq(0..=REPLIES), "{stop:?} missed a point of the stream");
        }
    }
}
