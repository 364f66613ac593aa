//! A ready channel, a program that uses it, and a peer that sends anything.

use std::time::Duration;

use verbatim_core::action::Access;
use verbatim_core::channel::wire::{Flags, Frame, Header, Hello};
use verbatim_core::channel::{ChannelConfig, Filter, Input as Call, Key, RemoteHandle};
use verbatim_core::device::Transport;
use verbatim_core::id::{ConnectionId, RequestId};
use verbatim_core::notice::{CmEvent, Greeting, Notice};
use verbatim_core::work::{Atomic, Queue, RemoteMemory, Segment, Status};
use verbatim_core::{Config, Input, Interruption, ListenConfig, Target};

use crate::bench::Bench;
use crate::dice::Dice;
use crate::executor::address;

pub fn frames(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let mut bench = Bench::new(dice.one_of([Transport::Roce, Transport::Iwarp]));
    let connection = connect(&mut bench, dice);
    let mut acknowledged = 0;
    while !dice.is_spent() {
        match dice.below(10) {
            0..4 => arrive(&mut bench, packet(dice, &mut acknowledged)),
            4..7 => call(&mut bench, connection, dice).unwrap_or(()),
            7 => while bench.complete(Queue::Send, Status::SUCCESS, 0) {},
            8 => drop(bench.complete(Queue::Send, Status(dice.one_of([0, 0, 0, 10])), 0)),
            _ => bench.wait(Duration::from_millis(100 * u64::from(dice.byte()))),
        }
        if !dice.flag() {
            bench.settle();
        }
    }
    bench.finish();
}

pub fn channel(dice: &mut Dice) -> ChannelConfig {
    let wider =
        ChannelConfig::new().window(3, 8).packet_size(512).eager_limit(1000).backlog_limit(5000);
    dice.one_of([ChannelConfig::smallest(), wider.idle_packet_size(128)]).message_limit(70_000)
}

pub fn hello(dice: &mut Dice) -> Vec<u8> {
    let hello = Hello {
        features: Hello::FEATURES,
        credits: dice.one_of([3, 8, u16::MAX]),
        packet: dice.one_of([128, 4096]),
        message_limit: dice.one_of([1 << 20, 100]),
        message_budget: dice.one_of([1024, 1 << 16, u32::MAX]),
        stream_budget: dice.one_of([64, 0, u32::MAX]),
        data: b"private".into(),
    };
    let mut bytes = hello.encode();
    if let Some(place) = dice.maybe(|dice| dice.below(bytes.len())) {
        bytes[place] = dice.byte();
    }
    bytes
}

fn connect(bench: &mut Bench, dice: &mut Dice) -> ConnectionId {
    let reads = dice.one_of([8, 0]);
    let config = Box::new(Config::new().channel(channel(dice)).read_depths(reads, reads));
    let (target, event) = if dice.flag() {
        bench.feed(Input::Listen { address: address(1), config: Box::new(ListenConfig::new()) });
        bench.settle();
        let (listener, arrival) = (bench.names.listeners[0], bench.executor.arrival(hello(dice)));
        bench.feed(Input::Notice(Notice::Request { listener, request: RequestId(1), arrival }));
        let request = Box::new(bench.names.requests[0].clone());
        (Target::Request(request), CmEvent::Established(Greeting::default()))
    } else {
        (Target::Cm(address(2)), bench.executor.acceptance(hello(dice)))
    };
    bench.feed(Input::Open { config, target: Some(target) });
    bench.settle();
    bench.feed(Input::Notice(Notice::Cm { attempt: bench.names.attempts[0], event }));
    bench.settle();
    bench.names.connections[0]
}

pub fn arrive(bench: &mut Bench, packet: Vec<u8>) {
    let length = packet.len() as u32;
    bench.packets = [packet].into();
    bench.complete(Queue::Receive, Status::SUCCESS, length);
}

pub fn access(dice: &mut Dice) -> Access {
    dice.one_of([Access::RemoteAll, Access::RemoteRead, Access::RemoteWrite, Access::Local])
}

/// Well formed unless the dice say otherwise, since most of the machine lies behind the checks.
pub fn packet(dice: &mut Dice, acknowledged: &mut u32) -> Vec<u8> {
    let shape = dice.byte();
    if shape == u8::MAX {
        return dice.bytes();
    }
    let mut header = Header { acknowledged: *acknowledged, ..Header::default() };
    if shape & 4 != 0 {
        *acknowledged = acknowledged.wrapping_add(dice.number() as u32);
        (header.acknowledged, header.credits) = (*acknowledged, dice.number() as u16);
        let flags = [Flags::ANSWER, Flags::STARVED, Flags::MESSAGES_BLOCKED, Flags::STREAM_BLOCKED];
        header.flags = dice.maybe(|dice| dice.one_of(flags)).unwrap_or(Flags::empty());
    }
    if shape & 8 != 0 {
        (header.message_budget, header.stream_budget) = (dice.length(), dice.length());
    }
    let mut bytes = header.encode().to_vec();
    for _ in 0..shape & 3 {
        let (frame, start) = (frame(dice), bytes.len());
        bytes.resize(start + frame.length() + frame.size(), 0xa5);
        frame.encode(&mut bytes[start..]);
    }
    if shape >= 0xf0 {
        bytes.extend(dice.bytes());
    }
    bytes
}

fn frame(dice: &mut Dice) -> Frame {
    let (kind, id) = (dice.below(17), dice.number() as u16);
    let size = id % 512;
    let memory = |dice: &mut Dice| RemoteMemory::new(1 << 32, dice.number(), 5);
    match kind {
        0 => Frame::Message { tag: dice.below(4) as u64, length: size.into(), size },
        1 => Frame::Message { tag: 0, length: dice.number() as u32, size },
        2 => Frame::More { size },
        3 => Frame::Stream { size },
        4 if id % 4 == 3 => Frame::Shutdown,
        4 => Frame::StreamEnd,
        5 if id % 4 == 3 => Frame::Page { memory: memory(dice) },
        5 => Frame::Range { memory: memory(dice) },
        6 => Frame::Offer { id, tag: dice.below(4) as u64, length: dice.number() as u32 },
        7 => Frame::Pull { id, start: u32::from(id / 4) * 40 },
        8 => Frame::Chunk { size },
        9 => Frame::Withdraw { id },
        10 => Frame::Settle { id, taken: dice.flag() },
        11 => Frame::Grant { id, memory: memory(dice), access: access(dice) },
        12 => Frame::Recall { id },
        13 => Frame::Release { id },
        14 => [
            Frame::Reclaim { count: id },
            Frame::Resize { size: u32::from(id) * 64 },
            Frame::Resized,
        ][usize::from(id % 3)],
        15 => Frame::Goodbye,
        _ => [Frame::Finish, Frame::Sync, Frame::Synced, Frame::Overrun { limit: 0 }]
            [usize::from(id % 4)],
    }
}

/// The lengths of a buffer's parts, and now and then where they can be read as they are.
fn layout(dice: &mut Dice) -> (Vec<u32>, Vec<RemoteMemory>) {
    let parts: Vec<_> = (0..=dice.below(3)).map(|_| dice.length()).collect();
    let readable = parts.iter().map(|&length| RemoteMemory::new(1 << 36, length.into(), 7));
    let readable = if dice.below(4) == 3 { readable.collect() } else { Vec::new() };
    (parts, readable)
}

/// A handle on what [`frame`] may have granted.
fn handle(dice: &mut Dice) -> Option<RemoteHandle> {
    let (start, length) = ((1_u64 << 32) + dice.below(2) as u64, dice.number());
    let rest = [5, 0, 0, 0, dice.below(4) as u8, 0, 1 + dice.below(3) as u8, 0];
    RemoteHandle::from_bytes(&[start.to_le_bytes(), length.to_le_bytes(), rest].concat())
}

/// Makes one of the program's calls, if what it needs exists.
pub fn call(bench: &mut Bench, connection: ConnectionId, dice: &mut Dice) -> Option<()> {
    let (key, names) = (bench.key(), &bench.names);
    let filter = |dice: &mut Dice| {
        dice.one_of([Filter::ANY, Filter::ANY.on(connection), Filter::tag(1), Filter::masked(2, 2)])
    };
    let call = match dice.below(16) {
        0 => Call::Send { connection, tag: 1, length: dice.number() },
        1 => {
            let (parts, readable) = layout(dice);
            Call::SendBuffer {
                connection,
                tag: 2,
                key,
                parts: parts.into(),
                readable: readable.into(),
            }
        }
        2 => Call::Receive { filter: filter(dice), key, capacity: dice.length() },
        3 => {
            Call::ReceiveClaimed { claim: dice.pick(&names.claims)?, key, capacity: dice.length() }
        }
        4 => Call::Peek { filter: filter(dice) },
        5 => Call::Claim { filter: filter(dice) },
        6 => Call::Unclaim { claim: dice.pick(&names.claims)? },
        7 => {
            let envelope = dice.pick(&names.envelopes)?;
            dice.one_of([
                Call::Restore { envelope, key: None },
                Call::Discard { envelope },
                Call::Watch { filter: Filter::tag(envelope.tag()), key },
            ])
        }
        8 => Call::Cancel { key: Key(dice.below(8) as u32), reason: Interruption::Cancelled },
        9 => Call::Write { connection, length: dice.length() },
        10 => Call::Read { connection, length: dice.length() },
        11 => dice.one_of([
            Call::EndStream { connection },
            Call::Finish { connection },
            Call::Sync { connection },
            Call::Linger { connection },
            Call::Shutdown { connection },
            Call::Confirm { connection, key },
        ]),
        12 => {
            let ((parts, readable), length, access) = (layout(dice), dice.length(), access(dice));
            Call::Grant {
                connection,
                key,
                length,
                access,
                parts: parts.into(),
                readable: readable.into(),
            }
        }
        13 => {
            let sink = Segment { address: 1 << 40, length: dice.length(), key: 9 };
            let (handle, write, segments) = (handle(dice)?, dice.flag(), vec![sink].into());
            let atomic = (sink.length == Atomic::WORD).then_some(Atomic::FetchAdd(1));
            Call::Transfer { connection, key, handle, write, segments, atomic }
        }
        14 => {
            let own = dice.maybe(|dice| dice.pick(&names.handles)).flatten();
            Call::Release { connection, handle: own.or_else(|| handle(dice))? }
        }
        _ => {
            bench.pinned = !bench.pinned;
            return None;
        }
    };
    bench.feed(Input::Channel(call));
    Some(())
}
