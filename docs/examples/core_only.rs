//! Two connection machines from `verbatim-core`, run by an executor of their own, with no driver.
//!
//! The executor is a toy device in this process. Each arm of its `execute` names the verb that
//! yours would call there.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::error::Error;
use std::net::IpAddr;

use verbatim_core::action::{Action, Done, Outcome, Transition};
use verbatim_core::device::{DeviceInfo, GidEntry, GidKind, PortInfo};
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{AttemptId, CompletionQueueId, ConnectionId, DomainId};
use verbatim_core::time::Instant;
use verbatim_core::work::{Batch, Completion, Opcode, Queue, Segment, Status, WorkId};
use verbatim_core::{Cause, Config, Connection, Event, Outbox, State, Target, Work};

/// A host with one queue pair. An address is an index into its memory.
struct Device {
    number: u32,
    memory: [u8; 128],
    receives: VecDeque<(WorkId, Segment)>,
    completions: VecDeque<Completion>,
}

impl Device {
    fn execute(&mut self, action: Action) -> Outcome {
        Ok(match action {
            // ibv_get_device_list, ibv_query_device, ibv_query_port, ibv_query_gid_ex
            Action::QueryDevices => Done::Devices(vec![self.describe()]),
            // ibv_alloc_pd
            Action::AllocateDomain { .. } => Done::Domain(DomainId(1)),
            // ibv_create_cq
            Action::CreateCompletionQueue { .. } => Done::CompletionQueue(CompletionQueueId(1)),
            // ibv_create_qp
            Action::CreateQueuePair { .. } => Done::QueuePair { number: self.number, inline: 0 },
            // ibv_modify_qp to the error state, which flushes what is posted
            Action::ModifyQueuePair { transition: Transition::Error, .. } => {
                let flushed =
                    self.receives.drain(..).map(|(id, _)| Completion::new(id, Status::FLUSHED));
                self.completions.extend(flushed);
                Done::Nothing
            }
            // ibv_modify_qp, ibv_destroy_qp, ibv_destroy_cq, ibv_dealloc_pd
            Action::ModifyQueuePair { .. }
            | Action::DestroyQueuePair { .. }
            | Action::DestroyCompletionQueue { .. }
            | Action::ReleaseDomain { .. } => Done::Nothing,
            // Every action needs an answer, also one that an executor does not know.
            _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        })
    }

    fn describe(&self) -> DeviceInfo {
        let mut port = PortInfo::default();
        (port.number, port.active, port.max_message) = (1, true, 64);
        let address = IpAddr::from([192, 0, 2, self.number as u8]);
        port.gids.push(GidEntry::new(0, address.into(), GidKind::RoceV2));
        port.partition_keys.push(0xffff);
        let mut device = DeviceInfo::default();
        (device.name, device.ports) = ("toy".into(), vec![port]);
        let limits = &mut device.limits;
        (limits.queue_depth, limits.segments, limits.completion_queue_entries) = (64, 1, 1024);
        device
    }

    /// ibv_post_recv or ibv_post_send, and the wire. This program's requests have one segment each.
    fn post(&mut self, batch: Batch<'_>, peer: &mut Self) {
        for (request, segments) in batch.iter() {
            if batch.queue() == Queue::Receive {
                self.receives.push_back((request.id, segments[0]));
                continue;
            }
            let (id, sink) = peer.receives.pop_front().expect("the peer has posted a receive");
            let bytes = &self.memory[segments[0].address as usize..][..segments[0].length as usize];
            peer.memory[sink.address as usize..][..bytes.len()].copy_from_slice(bytes);
            let mut arrival = Completion::new(id, Status::SUCCESS);
            arrival.length = segments[0].length;
            peer.completions.push_back(arrival);
            if request.signalled {
                self.completions.push_back(Completion::new(request.id, Status::SUCCESS));
            }
        }
    }
}

struct Side {
    name: &'static str,
    machine: Connection,
    out: Outbox,
    device: Device,
}

impl Side {
    const INBOX: Segment = Segment { address: 64, length: 64, key: 1 };

    fn new(name: &'static str, number: u32) -> Result<Self, Box<dyn Error>> {
        let machine =
            Connection::new(ConnectionId::new(0, 0), AttemptId::new(0, 0), Config::new())?;
        let (receives, completions) = Default::default();
        let device = Device { number, memory: [0; 128], receives, completions };
        Ok(Self { name, machine, out: Outbox::default(), device })
    }

    /// One turn of the loop: time, actions, posts, completions, and then the program's own part.
    fn turn(&mut self, now: Instant, peer: &mut Self) -> Result<(), Box<dyn Error>> {
        self.machine.tick(now, &mut self.out);
        while let Some((ticket, action)) = self.out.actions.pop_front() {
            self.machine.step().inspect(|step| println!("{}: {step}", self.name));
            self.machine.outcome(ticket, self.device.execute(action), &mut self.out);
        }
        while let Some(batch) = self.machine.flush(&mut self.out) {
            self.device.post(batch, &mut peer.device);
        }
        // ibv_poll_cq
        while let Some(completion) = self.device.completions.pop_front() {
            self.machine.completion(&completion, &mut self.out);
        }
        while let Some(event) = self.out.events.pop_front() {
            self.react(event, peer)?;
        }
        Ok(())
    }

    fn react(&mut self, event: Event, peer: &mut Self) -> Result<(), Box<dyn Error>> {
        let Self { name, machine, out, device } = self;
        match event {
            Event::Setup { .. } => {
                machine.post(&Work::new(Opcode::Receive, &[Self::INBOX]), 0, out)?;
                machine.proceed(None, out)?;
            }
            // A real program carries the descriptors, over a socket say.
            Event::Descriptor { descriptor, .. } if peer.machine.state() == State::Init => {
                peer.machine.start(Target::Answer(descriptor), 22, 0, &mut peer.out)?;
            }
            Event::Descriptor { descriptor, .. } => {
                peer.machine.supply(*descriptor, &mut peer.out)?;
                // An answer is given only by a queue pair that can receive.
                peer.machine.confirm(&mut peer.out)?;
            }
            Event::Ready { .. } => {
                let greeting = format!("hello from the {name}");
                device.memory[..greeting.len()].copy_from_slice(greeting.as_bytes());
                let source = Segment { address: 0, length: greeting.len() as u32, key: 1 };
                machine.post(&Work::new(Opcode::Send, &[source]), 0, out)?;
            }
            Event::Completed { opcode: Opcode::Receive, result, .. } => {
                let text =
                    &device.memory[Self::INBOX.address as usize..][..result?.length as usize];
                println!("{name}: got \"{}\"", text.escape_ascii());
                // The server greets only once it has heard, so now both are done.
                if machine.info().role == verbatim_core::Role::Connector {
                    machine.close(out);
                    peer.machine.close(&mut peer.out);
                }
            }
            Event::Ended { cause, .. } if *cause != Cause::Closed => return Err(cause),
            Event::Released { .. } => println!("{name}: holds nothing"),
            _ => {}
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut client, mut server) = (Side::new("client", 2)?, Side::new("server", 3)?);
    // Randomness and time are inputs. A real loop sleeps until `wake()` says, or a descriptor is ready.
    client.machine.start(Target::Offer, 11, 0, &mut client.out)?;
    let mut now = Instant::ZERO;
    while [&client, &server].iter().any(|side| side.machine.state() != State::Closed) {
        client.turn(now, &mut server)?;
        server.turn(now, &mut client)?;
        now = now + std::time::Duration::from_millis(1);
    }
    Ok(())
}
