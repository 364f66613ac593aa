//! Climbing the ladder: the steps that every way of setting up shares, and their results.

use alloc::boxed::Box;

use super::out_of_band::Exchange;
use super::step::{Ladder, Move};
use super::{Connection, Info, Resource, Role, State, Step, Target};
use crate::action::{Action, Capacity, Done, Outcome, Protection};
use crate::device::{Attachment, Transport};
use crate::failure::Errno;
use crate::{Cause, ConfigError, Event, Outbox, PrivateDataLimits, Setting, Setup, address};

impl Connection {
    /// Chooses the ladder, and notes what the target already tells.
    pub(super) fn aim(&mut self, target: Target, random: u64, turn: u64) {
        let mut info = Info { reads: self.config.reads, ..Info::default() };
        let mut exchange = Exchange::new(random, turn);
        self.ladder = match target {
            Target::Cm(address) => {
                info.peer = Some(address);
                Ladder::CmConnector
            }
            Target::Carrier(address) => {
                info.peer = Some(address);
                Ladder::CarrierConnector
            }
            Target::Any(setup, addresses) => {
                info.peer = addresses.first().copied();
                if setup == Setup::Cm { Ladder::CmConnector } else { Ladder::CarrierConnector }
            }
            Target::Offer => Ladder::Offer,
            Target::Answer(descriptor) => {
                info.role = Role::Acceptor;
                exchange.peer = Some(*descriptor);
                Ladder::Answer
            }
            Target::Request(request) => {
                let arrival = request.arrival();
                info.role = Role::Acceptor;
                info.request = Some(request.id());
                info.attachment = Some(arrival.attachment);
                (info.local, info.peer) = (Some(arrival.local), Some(arrival.peer));
                info.peer_data.clone_from(&arrival.greeting.data);
                info.reads = info.reads.min(arrival.greeting.reads);
                (exchange.path, exchange.peer) = request.half().unzip();
                if exchange.path.is_some() { Ladder::CarrierAcceptor } else { Ladder::CmAcceptor }
            }
        };
        self.info = Info { peer: info.peer.map(address::canonical), ..info };
        self.exchange = (!self.ladder.uses_cm()).then(|| Box::new(exchange));
    }

    /// Puts the two addresses of a dial in the form that the kernel takes.
    fn settle_addresses(&mut self) -> Result<(), Cause> {
        if let Some(peer) = &mut self.info.peer {
            (self.source, *peer) = address::ends(self.config.source, *peer)?;
        }
        Ok(())
    }

    /// Says what `step` needs. A step that waits is asked again after every input.
    pub(super) fn begin(&mut self, step: Step, out: &mut Outbox) -> Result<Move, Cause> {
        let (attempt, capacity) = (self.attempt, self.info.capacity);
        // Only a ladder in the wrong order could lack what an earlier step provides.
        let missing = || Cause::BadOutcome { step };
        let attachment = self.info.attachment.ok_or_else(missing);
        if self.rung == 0 && self.info.role == Role::Connector {
            self.settle_addresses()?;
        }
        Ok(match step {
            Step::CheckConfig => self.fit_config(&attachment?).map(|()| Move::Pass)?,
            Step::AllocateDomain => Move::Act(Action::AllocateDomain {
                device: attachment?.device,
                protection: self.config.protection,
            }),
            Step::CreateCompletionQueue => Move::Act(Action::CreateCompletionQueue {
                device: attachment?.device,
                entries: capacity.send_depth + capacity.receive_depth,
            }),
            Step::CreateQueuePair => Move::Act(Action::CreateQueuePair {
                attempt,
                domain: self.info.domain.ok_or_else(missing)?,
                queue: self.info.completion_queue.ok_or_else(missing)?,
                capacity,
            }),
            Step::Sweep if self.shares_receives() => Move::Act(Action::Sweep),
            Step::RegisterProbe if self.shares_receives() && self.info.role == Role::Acceptor => {
                Move::Pass
            }
            Step::RegisterProbe if self.probes() => self.register_probe(out),
            Step::Sweep | Step::RegisterProbe => Move::Pass,
            Step::AwaitSetup => {
                if !self.facts.setup_reached {
                    self.facts.setup_reached = true;
                    self.build_queues(&attachment?);
                    out.events.push_back(Event::Setup { connection: self.id });
                }
                Move::wait_for(self.facts.proceeded)
            }
            Step::PostReceives => Move::wait_for(!self.wants_flush()),
            Step::AwaitAnswer => Move::wait_for(self.facts.answered),
            Step::AwaitPeer => Move::wait_for(self.facts.peer_ready),
            _ if self.ladder.uses_cm() => self.begin_cm(step).ok_or_else(missing)?,
            _ => self.begin_out_of_band(step, out).ok_or_else(missing)?,
        })
    }

    /// Takes the result of a step. What it made goes in the ledger even if the attempt has ended.
    pub(super) fn record(&mut self, step: Step, outcome: Outcome) -> Result<(), Cause> {
        match (step, outcome) {
            // No device attribute gives the inline limit, so it is found by asking for less.
            (Step::CreateQueuePair, Err(failure))
                if failure.errno == Errno::EINVAL && self.info.capacity.inline > 0 =>
            {
                let inline = &mut self.info.capacity.inline;
                *inline = if *inline > 32 { *inline / 2 } else { 0 };
                return Ok(());
            }
            (Step::Adopt, Err(failure)) if failure.errno == Errno::ENOENT => {
                return Err(Cause::RequestGone);
            }
            // The handshake may have ended meanwhile, and the data proves the peer either way.
            (Step::Notify, outcome) => self.facts.established |= outcome.is_ok(),
            (Step::Connect, Err(failure)) => return Err(Cause::from_connect(failure)),
            (_, Err(failure)) => return Err(failure.into()),
            (_, Ok(done)) => self.record_success(step, done)?,
        }
        self.rung += 1;
        Ok(())
    }

    fn record_success(&mut self, step: Step, done: Done) -> Result<(), Cause> {
        match (step, done) {
            (Step::Dial, Done::Bound(local)) => {
                self.ledger.acquire(Resource::Line);
                self.info.local = Some(local);
            }
            (Step::CreateId | Step::Adopt | Step::Dial, _) => {
                let resource = if self.ladder.uses_cm() { Resource::Id } else { Resource::Line };
                self.ledger.acquire(resource);
            }
            (Step::AllocateDomain, Done::Domain(domain)) => {
                self.ledger.acquire(Resource::Domain);
                self.info.domain = Some(domain);
            }
            (Step::CreateCompletionQueue, Done::CompletionQueue(queue)) => {
                self.ledger.acquire(Resource::CompletionQueue);
                self.info.completion_queue = Some(queue);
            }
            (Step::CreateQueuePair, Done::QueuePair { number, inline }) => {
                self.ledger.acquire(Resource::QueuePair);
                self.info.queue_pair = Some(number);
                self.info.capacity.inline = inline.min(self.info.capacity.inline);
            }
            (Step::Establish, _) => self.facts.established = true,
            (Step::CheckLoopback | Step::QueryDevices, _) if self.state != State::Connecting => {}
            (Step::CheckLoopback, Done::Devices(devices)) => self.aim_at_this_host(&devices)?,
            (Step::QueryDevices, Done::Devices(devices)) => self.survey(devices)?,
            (
                Step::CheckLoopback
                | Step::QueryDevices
                | Step::AllocateDomain
                | Step::CreateCompletionQueue
                | Step::CreateQueuePair,
                _,
            ) => return Err(Cause::BadOutcome { step }),
            _ => {}
        }
        Ok(())
    }

    /// Holds the config against the device: depths must fit, and the rest is lowered until it does.
    fn fit_config(&mut self, attachment: &Attachment) -> Result<(), Cause> {
        let (config, limits) = (&self.config, attachment.limits);
        if attachment.transport == Transport::Unsupported {
            return Err(Cause::UnsupportedDevice);
        }
        if matches!(config.protection, Protection::Given { device, .. } if device != attachment.device)
        {
            return Err(ConfigError::DomainOnOtherDevice.into());
        }
        PrivateDataLimits::check(&config.private_data, self.private_data_limit())?;

        let fit = |setting, value: u32, role| {
            let probe = u32::from(self.probes() && self.info.role == role);
            let limit = limits.queue_depth.saturating_sub(probe);
            let above = ConfigError::AboveDevice { setting, value, limit };
            (value <= limit).then_some(value + probe).ok_or(above)
        };
        let capacity = Capacity {
            send_depth: fit(Setting::SendDepth, config.send_depth, Role::Connector)?,
            receive_depth: match config.shared_queue {
                None => fit(Setting::ReceiveDepth, config.receive_depth, Role::Acceptor)?,
                Some(_) => 0,
            },
            segments: config.segments.min(limits.segments).max(1),
            inline: config.inline,
            opaque_receives: config.channel.is_none(),
            shared_queue: config.shared_queue.map(|it| it.id),
        };
        let (entries, limit) =
            (capacity.send_depth + capacity.receive_depth, limits.completion_queue_entries);
        if entries > limit {
            return Err(ConfigError::QueuesTooDeep { entries, limit }.into());
        }
        self.info.capacity = capacity;
        self.info.reads = self.info.reads.min(limits.reads);
        Ok(())
    }

    pub(super) fn private_data_limit(&self) -> usize {
        let limits = PrivateDataLimits::of(self.info.attachment.unwrap_or_default().transport);
        match self.ladder {
            Ladder::CmConnector | Ladder::CarrierConnector => limits.connect,
            Ladder::CmAcceptor | Ladder::CarrierAcceptor => limits.accept,
            Ladder::Offer | Ladder::Answer => 0,
        }
    }
}
