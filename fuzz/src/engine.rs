//! Any input in any order: a careless program, and an executor that lies.

use std::time::Duration;

use verbatim_core::action::{Action, Done, KeyConfig, Protection};
use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::device::{ReadDepths, Transport};
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{CompletionQueueId, DeviceId, Owner, RequestId, Ticket};
use verbatim_core::notice::{CmEvent, DeviceEvent, Greeting, Notice, QueuePairEvent};
use verbatim_core::work::{Completion, Opcode, Queue, RemoteMemory, Segment, Status, WorkId};
use verbatim_core::{Config, Input, ListenConfig, Rejection, RetryPolicy, Setup, Target, Work};

use crate::bench::Bench;
use crate::dice::Dice;
use crate::executor::{address, descriptor};
use crate::{frames, handshake};

pub fn engine(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let transport = dice.one_of([Transport::Roce, Transport::Iwarp, Transport::InfiniBand]);
    let mut bench = Bench::new(transport);
    while !dice.is_spent() {
        turn(&mut bench, dice);
    }
    bench.finish();
}

fn turn(bench: &mut Bench, dice: &mut Dice) -> Option<()> {
    match dice.below(16) {
        0 | 1 => bench.settle(),
        2 => bench.succeed(dice.place(bench.owed.len())?),
        8 => frames::call(bench, dice.pick(&bench.names.connections)?, dice)?,
        9 => frames::arrive(bench, frames::packet(dice, &mut 0)),
        15 => bench.wait(Duration::from_millis(dice.length().into())),
        kind => input(kind, bench, dice).map(|input| bench.feed(input))?,
    }
    Some(())
}

fn input(kind: usize, bench: &mut Bench, dice: &mut Dice) -> Option<Input<'static>> {
    Some(match kind {
        3 => outcome(bench, dice)?,
        4 | 5 => lifecycle_call(bench, dice)?,
        6 | 7 => work_call(bench, dice)?,
        10 => {
            let attempt = dice.pick(&bench.names.attempts)?;
            Input::Notice(Notice::Cm { attempt, event: cm_event(bench, dice) })
        }
        11 => Input::Notice(notice(bench, dice)?),
        12 => Input::Completion(completion(bench, dice)?),
        13 => Input::Flush,
        _ => Input::PostFailed {
            attempt: dice.pick(&bench.names.attempts)?,
            queue: dice.one_of([Queue::Send, Queue::Receive]),
            taken: dice.number() as u32,
            failure: failure(dice),
        },
    })
}

fn failure(dice: &mut Dice) -> Failure {
    let errnos = [Errno::ENOMEM, Errno::EINVAL, Errno::ENOENT, Errno::EIO, Errno::ECONNREFUSED];
    Failure::new(Call::CreateQp, dice.one_of(errnos))
}

/// A failure or a success of the wrong kind, for an action or for none.
fn outcome(bench: &mut Bench, dice: &mut Dice) -> Option<Input<'static>> {
    let ticket = if dice.flag() {
        let owner = match dice.below(3) {
            0 => Owner::Attempt(dice.pick(&bench.names.attempts)?),
            1 => Owner::Listener(dice.pick(&bench.names.listeners)?),
            _ => Owner::Engine,
        };
        Ticket { owner, step: dice.number() }
    } else {
        bench.owed[dice.place(bench.owed.len())?].0
    };
    bench.owed.retain(|(owed, _)| *owed != ticket);
    let outcome = match dice.below(6) {
        0 => Ok(Done::Nothing),
        1 => Ok(Done::Devices(Vec::new())),
        2 => Ok(Done::QueuePair { number: dice.number() as u32, inline: dice.number() as u32 }),
        3 => Ok(bench.executor.run(&Action::QueryDevices).0),
        _ => Err(failure(dice)),
    };
    Some(Input::Outcome { ticket, outcome })
}

fn config(dice: &mut Dice) -> Box<Config> {
    let mut config = Config::new().send_depth(4).receive_depth(3);
    for _ in 0..dice.below(4) {
        config = match dice.below(10) {
            0 => config.channel(frames::channel(dice)),
            1 => config.retry(RetryPolicy::new().attempts(3).reconnect(dice.flag())),
            2 => config.probe(true),
            3 => config.private_data(dice.bytes()),
            4 => config.send_depth(dice.number() as u32).receive_depth(dice.number() as u32),
            5 => config.read_depths(dice.byte(), dice.byte()),
            6 => config.segments(dice.number() as u32).inline(dice.number() as u32),
            7 => config.timeout(Duration::from_millis(dice.number())),
            8 => config.acceptor_sends_first(true).traffic_class(dice.byte()),
            _ => config.protection(Protection::Private),
        };
    }
    Box::new(config)
}

fn target(bench: &Bench, dice: &mut Dice) -> Option<Target> {
    Some(match dice.below(6) {
        0 => Target::Cm(address(2)),
        1 => Target::Request(Box::new(dice.pick(&bench.names.requests)?)),
        2 => Target::Carrier(address(2)),
        3 => Target::Offer,
        4 => Target::Answer(Box::new(descriptor())),
        _ => Target::Cm(([127, 0, 0, 1], 1).into()),
    })
}

fn lifecycle_call(bench: &Bench, dice: &mut Dice) -> Option<Input<'static>> {
    let (kind, names) = (dice.below(12), &bench.names);
    let connection = dice.pick(&names.connections);
    Some(match kind {
        0 => Input::Open { config: config(dice), target: target(bench, dice) },
        1 => Input::Start { connection: connection?, target: target(bench, dice)? },
        2 | 3 => Input::Proceed { connection: connection?, data: dice.maybe(Dice::bytes) },
        4 => Input::Supply { connection: connection?, descriptor: Box::new(descriptor()) },
        5 => Input::Confirm { connection: connection? },
        6 => Input::Close { connection: connection? },
        7 => Input::Cancel { connection: connection? },
        8 => Input::Remove { connection: connection? },
        9 => {
            let config = ListenConfig::new().setup(dice.one_of([Setup::Cm, Setup::Carrier]));
            Input::Listen { address: address(1), config: Box::new(config.max_pending(2)) }
        }
        10 => Input::Unlisten { listener: dice.pick(&names.listeners)? },
        _ => {
            let request = dice.pick(&names.requests)?;
            let refused = Rejection::Refused(dice.bytes());
            let rejection = dice.one_of([None, Some(Rejection::Busy), Some(refused)]);
            Input::Answer { listener: request.listener(), request: request.id(), rejection }
        }
    })
}

fn work_call(bench: &Bench, dice: &mut Dice) -> Option<Input<'static>> {
    let (names, context) = (&bench.names, bench.context());
    let connection = dice.pick(&names.connections)?;
    let soon = |dice: &mut Dice| bench.engine.now() + Duration::from_millis(dice.number());
    Some(match dice.below(9) {
        kind @ 0..4 => {
            let shape = dice.byte();
            let mut work = Work::new(Opcode::ALL[if shape >= 192 { 4 + kind } else { kind }], &[]);
            let segment = |_| Segment { address: 64, length: dice.number() as u32, key: 1 };
            work.segments = (0..shape % 8).map(segment).collect();
            work.remote = RemoteMemory::new(0, if shape & 8 == 0 { u64::MAX } else { 100 }, 2);
            (work.immediate, work.fence) = ((shape & 16 != 0).then_some(7), shape & 32 != 0);
            Input::Post { connection, work, context }
        }
        4 => Input::Interrupt { operation: dice.pick(&names.operations)? },
        5 => Input::SetDeadline {
            operation: dice.pick(&names.operations)?,
            deadline: dice.maybe(soon),
        },
        6 => Input::Expose {
            connection,
            context,
            length: dice.number(),
            key: KeyConfig::new(frames::access(dice)).invalidatable(context % 3 == 0),
        },
        7 => Input::Revoke { exposure: dice.pick(&names.exposures)? },
        _ => Input::SetTimer { key: dice.below(2) as u64, at: dice.maybe(soon) },
    })
}

fn cm_event(bench: &Bench, dice: &mut Dice) -> CmEvent {
    let status = dice.one_of([-111, 28, 8, 0, i32::MIN]);
    match dice.below(12) {
        0 => bench.executor.acceptance(frames::hello(dice)),
        1 => CmEvent::Established(Greeting::new(dice.bytes(), ReadDepths::default())),
        2 => CmEvent::ConnectResponse(Greeting::default()),
        3 => {
            let mut attachment = bench.executor.attachment();
            let limits = &mut attachment.limits;
            (limits.segments, limits.queue_depth) = (dice.length(), dice.number() as u32);
            attachment.max_message = dice.number() as u32;
            CmEvent::AddressResolved { attachment, local: address(1) }
        }
        4 => CmEvent::RouteResolved,
        5 => CmEvent::Rejected { status, data: dice.bytes() },
        6 => CmEvent::Disconnected,
        7 => CmEvent::AddressError { status },
        8 => CmEvent::RouteError { status },
        9 => CmEvent::ConnectError { status },
        10 => CmEvent::Unreachable { status },
        _ => dice.one_of([CmEvent::DeviceRemoval, CmEvent::TimewaitExit]),
    }
}

fn notice(bench: &Bench, dice: &mut Dice) -> Option<Notice> {
    let (names, request) = (&bench.names, RequestId(dice.below(4) as u64));
    let (listener, attempt) = (dice.pick(&names.listeners), dice.pick(&names.attempts));
    let line = attempt.filter(|_| dice.flag()).map_or(Line::Request(request), Line::Attempt);
    let (local, peer) = (address(1), address(2));
    Some(match dice.below(8) {
        0 => {
            let arrival = bench.executor.arrival(frames::hello(dice));
            Notice::Request { listener: listener?, request, arrival }
        }
        1 => Notice::Carrier(CarrierNotice::Accepted { listener: listener?, request, local, peer }),
        2 => {
            // Whole messages only: redaction cannot know which bytes a lying executor made stale.
            let bytes = handshake::message(dice, bench.executor.attachment().transport);
            let (mut reader, mut rest) = (verbatim_core::handshake::Reader::default(), &bytes[..]);
            reader.read(&mut rest).ok().flatten().filter(|_| rest.is_empty())?;
            Notice::Carrier(CarrierNotice::Received { line, bytes })
        }
        3 => Notice::Carrier(CarrierNotice::Closed { line, failure: dice.maybe(failure) }),
        4 => Notice::ListenerLost { listener: listener? },
        5 => {
            let events = [QueuePairEvent::CommunicationEstablished, QueuePairEvent::Fatal];
            Notice::QueuePair { attempt: attempt?, event: dice.one_of(events) }
        }
        6 => Notice::CompletionQueueError { queue: CompletionQueueId(dice.byte().into()) },
        _ => {
            use DeviceEvent::{GidChanged, Lost, PortDown, PortUp};
            let event = dice.one_of([GidChanged(1), PortDown(1), PortDown(2), PortUp(1), Lost]);
            Notice::Device { device: DeviceId::default(), event }
        }
    })
}

/// Of any request that was ever posted, again if need be, or of none.
fn completion(bench: &mut Bench, dice: &mut Dice) -> Option<Completion> {
    let (shape, place) = (dice.byte(), dice.place(bench.posted.len())?);
    let id = if shape & 1 == 0 { bench.posted.remove(place) } else { bench.posted[place] }.1.id;
    let id = if shape >= 0xf0 { WorkId(id.0 ^ dice.number()) } else { id };
    let mut completion = Completion::new(id, Status([0, 0, 5, 12][usize::from(shape >> 1 & 3)]));
    (completion.length, completion.written) = (dice.number() as u32, shape & 8 != 0);
    Some(completion)
}
