//! What is left of private data in a trace.

use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::channel::wire::Hello;
use verbatim_core::device::{Gid, GidKind};
use verbatim_core::handshake::Message;
use verbatim_core::id::{AttemptId, RequestId};
use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::path::{self, PathPolicy, PeerPort};
use verbatim_core::{Input, Redactor, RejectReason};

use crate::executor::{address, descriptor, device};
use crate::rig::Roce;

fn hello(data: &[u8]) -> Vec<u8> {
    let (message_limit, message_budget, stream_budget) = (u32::MAX, u32::MAX, u32::MAX);
    let data = data.into();
    Hello {
        features: 0,
        credits: 4,
        packet: 4096,
        message_limit,
        message_budget,
        stream_budget,
        data,
    }
    .encode()
}

fn over_the_carrier(stream: &[u8], cut: usize) -> Vec<u8> {
    let (mut redactor, line) = (Redactor::default(), Line::Request(RequestId(1)));
    let redact = |piece: &[u8]| {
        let mut input =
            Input::Notice(Notice::Carrier(CarrierNotice::Received { line, bytes: piece.into() }));
        redactor.input(&mut input);
        let Input::Notice(Notice::Carrier(CarrierNotice::Received { bytes, .. })) = input else {
            panic!()
        };
        bytes
    };
    stream.chunks(cut).flat_map(redact).collect()
}

#[test]
fn wherever_the_carrier_splits_its_messages_only_their_private_data_is_blanked() {
    let stream = |data: &[u8]| {
        let port = PeerPort {
            device: "mlx5_0".into(),
            port: 1,
            kind: GidKind::RoceV2,
            gid: Gid([9; 16]),
            partition_key: Some(0x8002),
        };
        let messages = [
            Message::Query,
            Message::Ports(path::offers(&[device(Roce, 2)], &PathPolicy::new(), address(2).ip())),
            Message::Connect { port, descriptor: descriptor(), data: data.into() },
            Message::Accept { descriptor: descriptor(), data: data.into() },
            Message::Accept { descriptor: descriptor(), data: hello(data) },
            Message::Reject { reason: RejectReason::Busy, data: data.into() },
            Message::Abort,
        ];
        messages.iter().flat_map(Message::encode).collect::<Vec<_>>()
    };
    for cut in 1..60 {
        assert_eq!(over_the_carrier(&stream(b"secret"), cut), stream(&[0; 6]));
    }
}

#[test]
fn nothing_is_kept_of_another_protocol() {
    assert_eq!(over_the_carrier(b"GET /?token=VBTM", 3), [0; 16]);
}

#[test]
fn a_rejection_keeps_only_what_a_decision_reads() {
    let busy = |rest: &[u8]| [RejectReason::BUSY_DATA, rest].concat();
    let rejection = |data| {
        let event = CmEvent::Rejected { status: 28, data };
        Input::Notice(Notice::Cm { attempt: AttemptId::new(0, 0), event })
    };
    for (data, left) in
        [(b"no".into(), vec![0; 2]), (busy(b"!"), busy(&[0])), (hello(b"!"), hello(&[0]))]
    {
        let mut input = rejection(data);
        Redactor::default().input(&mut input);
        assert_eq!(input, rejection(left));
    }
}
