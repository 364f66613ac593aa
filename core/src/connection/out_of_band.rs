//! Setting up without rdma_cm: the user or the carrier moves the descriptors.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::step::{Ladder, Move};
use super::{Connection, Info, Resource, State, Step};
use crate::action::{Action, GlobalRoute, Protection, Route, Transition};
use crate::carrier::{CarrierAction, CarrierNotice, Line};
use crate::device::{DeviceInfo, Transport};
use crate::failure::{Call, Errno};
use crate::handshake::{Descriptor, HandshakeError, MAX_24_BITS, Message, Reader};
use crate::path::{self, Choice, Dialled, NoPath, Offer, Path, PathPolicy, PeerPort, Rail};
use crate::work::Status;
use crate::{Cause, Event, Outbox, Refusal, RejectReason};

/// Routed RoCE needs more than one, and this is what IP stacks use.
const HOP_LIMIT: u8 = 64;

/// How many failed pairs of ports a connection remembers.
const MAX_FAILED_RAILS: usize = 64;

/// What the two sides have told each other so far.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Exchange {
    sequence: u32,
    turn: u64,
    /// Kept only while the peer's ports are awaited.
    devices: Vec<DeviceInfo>,
    pub(super) path: Option<Path>,
    peer_port: Option<PeerPort>,
    /// Why the path may not work, if it is only the best guess.
    doubt: Option<NoPath>,
    pub(super) peer: Option<Descriptor>,
    reader: Reader,
}

impl Exchange {
    pub(super) fn new(random: u64, turn: u64) -> Self {
        Self { sequence: random as u32 & MAX_24_BITS, turn, ..Self::default() }
    }
}

impl Connection {
    /// Gives a [`Target::Offer`](super::Target::Offer) the descriptor that the peer answered with.
    ///
    /// It does nothing if the attempt has ended meanwhile.
    pub fn supply(&mut self, peer: Descriptor, out: &mut Outbox) -> Result<(), Refusal> {
        if self.state >= State::Closing {
            return Ok(());
        }
        if self.ladder != Ladder::Offer || !self.facts.greeted || self.facts.answered {
            return Err(Refusal::NotAwaited);
        }
        peer.validate(self.info.attachment.map(|attachment| attachment.transport))?;
        self.take_descriptor(peer);
        self.advance(out);
        Ok(())
    }

    /// Takes the user's word that the peer's queue pair has reached RTR, where there is no probe.
    ///
    /// It does nothing if a message has already proved that, or if the attempt has ended.
    pub fn confirm(&mut self, out: &mut Outbox) -> Result<(), Refusal> {
        let bare = matches!(self.ladder, Ladder::Offer | Ladder::Answer);
        if self.state < State::Closing && (!bare || self.probes() || !self.facts.greeted) {
            return Err(Refusal::NotAwaited);
        }
        self.facts.peer_ready = true;
        self.advance(out);
        Ok(())
    }

    pub(super) fn probes(&self) -> bool {
        self.ladder.uses_carrier() || (self.config.probe && !self.ladder.uses_cm())
    }

    pub(super) fn begin_out_of_band(&mut self, step: Step, out: &mut Outbox) -> Option<Move> {
        let (attempt, config, reads) = (self.attempt, &self.config, self.info.reads);
        let exchange = self.exchange.as_deref()?;
        let modify = |transition| Action::ModifyQueuePair { attempt, transition };
        let data = || config.private_data.clone();
        let action = match step {
            Step::QueryDevices => Action::QueryDevices,
            Step::Dial => {
                let (source, destination) = (self.source, self.info.peer?);
                Action::Carrier(CarrierAction::Connect { attempt, source, destination })
            }
            Step::Adopt => {
                Action::Carrier(CarrierAction::Adopt { attempt, request: self.info.request? })
            }
            Step::AskPorts => self.say(&Message::Query),
            Step::AwaitPorts => return Some(Move::wait_for(exchange.path.is_some())),
            Step::Init => {
                let Path { attachment, partition_key_index, .. } = exchange.path?;
                modify(Transition::Init { port: attachment.port, partition_key_index })
            }
            Step::Connect => {
                let (port, descriptor) = (exchange.peer_port.clone()?, self.descriptor()?);
                self.say(&Message::Connect { port, descriptor, data: data() })
            }
            Step::Accept => {
                self.say(&Message::Accept { descriptor: self.descriptor()?, data: data() })
            }
            Step::Describe => {
                let descriptor = Box::new(self.descriptor()?);
                out.events.push_back(Event::Descriptor { connection: self.id, descriptor });
                self.facts.greeted = true;
                return Some(Move::Pass);
            }
            Step::ReadyToReceive => {
                let (path, peer) = (exchange.path?, exchange.peer?);
                let mtu = *self.info.mtu.insert(path.mtu.min(peer.mtu));
                self.info.reads = reads.min(peer.reads.mirrored());
                modify(Transition::ReadyToReceive {
                    route: self.route(&path, &peer),
                    mtu,
                    peer_queue_pair: peer.queue_pair,
                    peer_sequence: peer.sequence,
                    reads_served: self.info.reads.served,
                    min_rnr_timer: config.min_rnr_timer,
                })
            }
            Step::ReadyToSend => modify(Transition::ReadyToSend {
                sequence: exchange.sequence,
                ack_timeout: config.ack_timeout,
                retries: config.retries,
                rnr_retries: config.rnr_retries,
                reads_issued: reads.issued,
            }),
            _ => return None,
        };
        self.facts.greeted |= matches!(step, Step::Connect | Step::Accept);
        Some(Move::Act(action))
    }

    pub(super) fn say(&self, message: &Message) -> Action {
        let line = Line::Attempt(self.attempt);
        Action::Carrier(CarrierAction::Send { line, bytes: message.encode() })
    }

    fn descriptor(&self) -> Option<Descriptor> {
        let exchange = self.exchange.as_deref()?;
        let path = exchange.path?;
        Some(Descriptor {
            queue_pair: self.info.queue_pair?,
            sequence: exchange.sequence,
            lid: path.lid,
            gid: Some(path.gid),
            mtu: self.info.mtu.unwrap_or(path.mtu),
            reads: self.info.reads,
        })
    }

    fn route(&self, path: &Path, peer: &Descriptor) -> Route {
        let roce = path.attachment.transport == Transport::Roce;
        // The upper half of an InfiniBand GID names its subnet.
        let global = peer
            .gid
            .filter(|gid| roce || path.needs_global_route || gid.0[..8] != path.gid.0[..8])
            .map(|gid| GlobalRoute {
                gid,
                source_index: path.gid_index,
                traffic_class: self.config.traffic_class.unwrap_or(0),
                hop_limit: HOP_LIMIT,
            });
        Route {
            port: path.attachment.port,
            lid: if roce { 0 } else { peer.lid },
            service_level: self.config.service_level,
            global,
        }
    }

    fn path_policy(&self) -> PathPolicy {
        let mut policy = self.config.path.clone();
        if let Protection::Given { device, .. } = self.config.protection {
            policy.device_id = Some(device);
        }
        policy
    }

    /// Takes this host's devices, and chooses among them unless the peer has a say.
    pub(super) fn survey(&mut self, devices: Vec<DeviceInfo>) -> Result<(), Cause> {
        path::check_out_of_band(&devices)?;
        let policy = self.path_policy();
        let exchange = self.exchange.get_or_insert_default();
        if self.ladder.uses_carrier() {
            exchange.devices = devices;
            return Ok(());
        }
        let path = path::choose_local(&devices, exchange.peer.as_ref(), &policy, exchange.turn)?;
        exchange.path = Some(path);
        self.info.attachment = Some(path.attachment);
        Ok(())
    }

    /// Chooses both ends of the path from the peer's offers.
    fn choose(&mut self, offers: &[Offer]) -> Result<(), Cause> {
        let (policy, Info { local, peer, .. }) = (self.path_policy(), &self.info);
        let dialled =
            Dialled { source: local.map(|it| it.ip()), destination: peer.map(|it| it.ip()) };
        let exchange = self.exchange.get_or_insert_default();
        let (devices, failed) = (core::mem::take(&mut exchange.devices), &mut self.failed_rails);
        let Choice { path, peer, doubt } =
            path::choose_pair(&devices, offers, dialled, &policy, exchange.turn, failed)?;
        // All have had their chance, so the round starts again.
        if failed.contains(&Rail::new(&path, &peer)) || failed.len() == MAX_FAILED_RAILS {
            failed.clear();
        }
        (exchange.path, exchange.peer_port, exchange.doubt) = (Some(path), Some(peer), doubt);
        self.info.attachment = Some(path.attachment);
        Ok(())
    }

    /// If `cause` shows that the chosen path carries nothing, remembers that for the next attempt.
    /// Where the path was a guess, that is the real cause.
    pub(super) fn blame_path(&mut self, cause: Cause) -> Cause {
        let silent =
            |errno| matches!(errno, Errno::ETIMEDOUT | Errno::ENETUNREACH | Errno::EHOSTUNREACH);
        self.facts.path_failed = self.state == State::Connecting
            && self.ladder.uses_carrier()
            && match cause {
                Cause::Call(failure) => failure.call == Call::ModifyQp && silent(failure.errno),
                Cause::WorkFailed { status, .. } => {
                    matches!(status, Status::RETRIES_EXCEEDED | Status::LOCAL_OPERATION)
                }
                Cause::TimedOut { step } => matches!(step, Step::ReadyToReceive | Step::AwaitPeer),
                Cause::Rejected { reason, .. } => reason == RejectReason::BadPath,
                _ => false,
            };
        match self.exchange.as_deref_mut().filter(|_| self.facts.path_failed) {
            Some(Exchange { path: Some(path), peer_port: Some(peer), doubt, .. }) => {
                self.failed_rails.push(Rail::new(path, peer));
                doubt.take().map_or(cause, Cause::NoPath)
            }
            _ => cause,
        }
    }

    /// What the peer is told when this side gives up.
    pub(super) const fn last_word(&self) -> Message {
        match self.ladder {
            Ladder::CarrierAcceptor if self.facts.path_failed && !self.facts.greeted => {
                Message::Reject { reason: RejectReason::BadPath, data: Vec::new() }
            }
            _ => Message::Abort,
        }
    }

    fn take_descriptor(&mut self, peer: Descriptor) {
        self.exchange.get_or_insert_default().peer = Some(peer);
        self.facts.answered = true;
    }

    /// Returns `None` for a notice about another line.
    pub(super) fn on_carrier(&mut self, notice: &CarrierNotice) -> Option<Result<(), Cause>> {
        let opening = matches!(self.pending, Some(Step::Dial | Step::Adopt));
        let open = self.ladder.uses_carrier() && (opening || self.ledger.holds(Resource::Line));
        let ours = |line: &Line| open && *line == Line::Attempt(self.attempt);
        match notice {
            CarrierNotice::Received { line, bytes } if ours(line) => Some(self.read_line(bytes)),
            CarrierNotice::Closed { line, failure } if ours(line) => {
                self.facts.said_goodbye = true;
                Some(Err(match failure {
                    _ if self.facts.was_ready => Cause::Disconnected,
                    _ if self.exchange.as_ref()?.reader.is_midway() => {
                        HandshakeError::Truncated.into()
                    }
                    Some(failure) => Cause::from_connect(*failure),
                    None => Cause::Disconnected,
                }))
            }
            _ => None,
        }
    }

    fn read_line(&mut self, mut bytes: &[u8]) -> Result<(), Cause> {
        while self.state < State::Closing
            && let Some(message) = self.exchange.get_or_insert_default().reader.read(&mut bytes)?
        {
            self.on_message(message)?;
        }
        Ok(())
    }

    fn on_message(&mut self, message: Message) -> Result<(), Cause> {
        let unanswered = self.ladder == Ladder::CarrierConnector && !self.facts.answered;
        match (message, self.info.attachment) {
            (Message::Ports(offers), None) if unanswered => self.choose(&offers),
            (Message::Accept { descriptor, data }, Some(attachment))
                if unanswered && self.facts.greeted =>
            {
                descriptor.validate(Some(attachment.transport)).map_err(HandshakeError::from)?;
                self.info.peer_data = data;
                self.take_descriptor(descriptor);
                Ok(())
            }
            (Message::Reject { reason, data }, ..) if unanswered => {
                self.facts.said_goodbye = true;
                Err(Cause::Rejected { reason, data })
            }
            // The peer gave up just as this side became ready.
            (Message::Abort, ..) if self.facts.was_ready => Err(Cause::Disconnected),
            (Message::Abort, ..) => {
                self.facts.said_goodbye = true;
                Err(Cause::Rejected { reason: RejectReason::GaveUp, data: Vec::new() })
            }
            _ => Err(HandshakeError::OutOfTurn.into()),
        }
    }
}
