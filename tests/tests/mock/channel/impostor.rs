//! A raw connection that speaks to a channel packet by packet, and can say anything.

use verbatim_core::channel::wire::{Frame, Frames, Header, Hello};
use verbatim_mock::Mock;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Config, Connection, Event, Opcode};
use verbatim_tests::channel::{A, B, Pair, config};

pub fn hello() -> Hello {
    Hello {
        features: 0,
        credits: 16,
        packet: 4096,
        message_limit: 1 << 20,
        message_budget: 1 << 16,
        stream_budget: 1 << 16,
        data: Vec::new(),
    }
}

/// A packet of `frames`, with as much payload as each claims.
pub fn packet(header: Header, frames: &[Frame]) -> Vec<u8> {
    let mut bytes = header.encode().to_vec();
    for frame in frames {
        let at = bytes.len();
        bytes.resize(at + frame.length() + frame.size(), 0x55);
        frame.encode(&mut bytes[at..]);
    }
    bytes
}

/// Posts the receives that [`hello`] promises.
pub fn set_up(rig: &mut Pair<Mock>, side: usize, raw: Connection) {
    rig.take(side, |event| matches!(event, Event::Setup { .. }));
    for _ in 0..hello().credits {
        let buffer = rig.buffer(side, raw, 4096);
        rig[side].receive(raw, buffer, 0).unwrap();
    }
    rig[side].proceed(raw).unwrap();
}

/// Dials from A with `private_data`, and has B accept with a channel.
pub fn dial(
    rig: &mut Pair<Mock>,
    private_data: Vec<u8>,
    channel: ChannelConfig,
) -> [Connection; 2] {
    let address = rig.address;
    let raw = rig[A].connect(address, Config::new().private_data(private_data)).unwrap();
    set_up(rig, A, raw);
    [raw, rig.accept(config(channel))]
}

/// The same with a good hello, and waits until both are ready.
pub fn connect(rig: &mut Pair<Mock>, channel: ChannelConfig) -> [Connection; 2] {
    let [raw, b] = dial(rig, hello().encode(), channel);
    [rig.ready(A, raw), rig.ready(B, b)]
}

pub fn say(rig: &mut Pair<Mock>, raw: Connection, bytes: &[u8]) {
    let buffer = rig.copy_of(A, raw, bytes);
    rig[A].send(raw, buffer, 0).unwrap();
}

/// The frames that it has been sent since it last looked.
pub fn heard(rig: &mut Pair<Mock>) -> Vec<Frame> {
    let mut frames = Vec::new();
    for event in rig.inboxes[A].drain(..) {
        if let Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } = event {
            frames.extend(Frames::new(&buffers.into_buffer().unwrap()).map(|it| it.unwrap().0));
        }
    }
    frames
}
