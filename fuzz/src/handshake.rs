//! Out-of-band messages from a peer: to the reader alone, and to a listener or a connector.

use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::device::{GidKind, Transport};
use verbatim_core::handshake::{HandshakeError, Message, Reader};
use verbatim_core::id::RequestId;
use verbatim_core::notice::Notice;
use verbatim_core::path::{self, PathPolicy, PeerPort};
use verbatim_core::work::{Queue, Status};
use verbatim_core::{Config, Input, ListenConfig, RejectReason, Setup, Target};

use crate::bench::Bench;
use crate::dice::Dice;
use crate::executor::{address, descriptor, device};

pub fn handshake(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let transport = dice.one_of([Transport::Roce, Transport::InfiniBand]);
    let (listens, channel, cut) = (dice.flag(), dice.flag(), 1 + usize::from(dice.byte()));
    let mut messages = Vec::new();
    while !dice.is_spent() {
        messages.push(message(dice, transport));
    }

    let stream = messages.concat();
    let whole = read(&stream, usize::MAX);
    assert_eq!(whole, read(&stream, cut), "where the stream is split changes its meaning");
    for message in whole.into_iter().flatten() {
        // A reason that a later release may define is read, but never sent.
        if !matches!(message, Message::Reject { reason: RejectReason::Other(_), .. }) {
            assert_eq!(read(&message.encode(), usize::MAX), [Ok(message)]);
        }
    }

    let config = if channel { Config::new().channel(Default::default()) } else { Config::new() };
    let mut bench = Bench::new(transport);
    start(&mut bench, listens, &config);
    for piece in messages.iter().flat_map(|message| message.chunks(cut)) {
        let adopted = bench.names.attempts.first().copied();
        let line = adopted.map_or(Line::Request(RequestId(1)), Line::Attempt);
        let bytes = piece.to_vec();
        bench.feed(Input::Notice(Notice::Carrier(CarrierNotice::Received { line, bytes })));
        if let Some(request) = bench.names.requests.pop() {
            let target = Some(Target::Request(Box::new(request)));
            bench.feed(Input::Open { config: Box::new(config.clone()), target });
        }
        bench.settle();
        for connection in bench.names.connections.clone() {
            bench.feed(Input::Proceed { connection, data: None });
            bench.settle();
        }
        // The probe, once there is one.
        bench.complete(Queue::Send, Status::SUCCESS, 0);
    }
    bench.finish();
}

fn start(bench: &mut Bench, listens: bool, config: &Config) {
    if listens {
        let config = Box::new(ListenConfig::new().setup(Setup::Carrier));
        bench.feed(Input::Listen { address: address(1), config });
        bench.settle();
        let (listener, request) = (bench.names.listeners[0], RequestId(1));
        let (local, peer) = (address(1), address(2));
        let accepted = CarrierNotice::Accepted { listener, request, local, peer };
        bench.feed(Input::Notice(Notice::Carrier(accepted)));
    } else {
        let target = Some(Target::Carrier(address(2)));
        bench.feed(Input::Open { config: Box::new(config.clone()), target });
        bench.settle();
    }
}

/// The messages in `stream`, up to the first error.
fn read(stream: &[u8], cut: usize) -> Vec<Result<Message, HandshakeError>> {
    let (mut reader, mut messages) = (Reader::default(), Vec::new());
    for mut piece in stream.chunks(cut) {
        while let Some(next) = reader.read(&mut piece).transpose() {
            messages.push(next);
            if messages.last().is_some_and(Result::is_err) {
                return messages;
            }
        }
    }
    messages
}

/// A message that would fit, with some bytes changed; or any body; or any bytes.
pub fn message(dice: &mut Dice, transport: Transport) -> Vec<u8> {
    let data =
        |dice: &mut Dice| if dice.flag() { crate::frames::hello(dice) } else { dice.bytes() };
    let kind = if transport == Transport::Roce { GidKind::RoceV2 } else { GidKind::InfiniBand };
    let message = match dice.below(8) {
        0 => Message::Query,
        1 => Message::Ports(path::offers(
            &[device(transport, 2)],
            &PathPolicy::new(),
            address(2).ip(),
        )),
        2 => {
            let port = PeerPort {
                device: "dev0".into(),
                port: 1,
                kind,
                gid: address(1).ip().into(),
                partition_key: None,
            };
            Message::Connect { port, descriptor: descriptor(), data: data(dice) }
        }
        3 => Message::Accept { descriptor: descriptor(), data: data(dice) },
        4 => Message::Reject { reason: RejectReason::Refused, data: dice.bytes() },
        5 => Message::Abort,
        6 => {
            let (kind, body) = (dice.below(8) as u8, dice.bytes());
            return [b"VBTM\x01", &[kind, 0, body.len() as u8][..], &body].concat();
        }
        _ => return dice.bytes(),
    };
    let mut bytes = message.encode();
    for _ in 0..dice.below(4) {
        let place = dice.below(bytes.len());
        bytes[place] = dice.byte();
    }
    bytes
}
