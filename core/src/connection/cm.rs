//! Setting up through rdma_cm, with a queue pair that the id does not own.

use core::net::IpAddr;
use core::time::Duration;

use super::step::Move;
use super::{Connection, Role, Step};
use crate::action::{Action, CmId, Parameters, Transition};
use crate::device::DeviceInfo;
use crate::failure::Errno;
use crate::notice::{CmEvent, Greeting};
use crate::{Cause, RejectReason, address};

const fn means_this_host(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

impl Connection {
    pub(super) fn begin_cm(&mut self, step: Step) -> Option<Move> {
        let (attempt, config, reads) = (self.attempt, &self.config, self.info.reads);
        let iwarp = self.info.is_iwarp();
        let modify = |transition| Action::ModifyQueuePair { attempt, transition };
        let timeout = self.deadline?.since(self.now).max(Duration::from_millis(1));
        Some(Move::Act(match step {
            Step::CheckLoopback if means_this_host(self.info.peer?.ip()) => Action::QueryDevices,
            Step::CreateId => Action::CreateId { id: CmId::Attempt(attempt) },
            Step::Adopt => Action::AdoptRequest { attempt, request: self.info.request? },
            Step::ResolveAddress => {
                let (source, destination) = (self.source, self.info.peer?);
                Action::ResolveAddress { attempt, source, destination, timeout }
            }
            Step::AwaitAddress => return Some(Move::wait_for(self.info.attachment.is_some())),
            // Both options count only if they are set before the route is resolved.
            Step::SetOptions if !iwarp || config.traffic_class.is_some() => Action::SetOptions {
                attempt,
                traffic_class: config.traffic_class,
                ack_timeout: (!iwarp).then_some(config.ack_timeout),
            },
            Step::ResolveRoute => Action::ResolveRoute { attempt, timeout },
            Step::AwaitRoute => return Some(Move::wait_for(self.facts.route_resolved)),
            Step::Init => modify(Transition::ManagedInit),
            Step::Connect => Action::Connect { attempt, parameters: self.greet() },
            Step::Accept => Action::Accept { attempt, parameters: self.greet() },
            // An iWARP driver takes the connector's queue pair to RTS by itself.
            _ if iwarp && self.info.role == Role::Connector => return Some(Move::Pass),
            // Before the answer, rdma_cm's INIT attributes lease no remote access.
            Step::Reinit => modify(Transition::ManagedInit),
            Step::ReadyToReceive => modify(Transition::ManagedReadyToReceive {
                reads_served: reads.served,
                min_rnr_timer: config.min_rnr_timer,
            }),
            Step::ReadyToSend => {
                modify(Transition::ManagedReadyToSend { reads_issued: reads.issued })
            }
            Step::Establish => Action::Establish { attempt },
            // Data overtook the handshake's last packet, which may be lost.
            Step::Notify if !iwarp && !self.facts.established => {
                Action::NotifyEstablished { attempt }
            }
            _ => return Some(Move::Pass),
        }))
    }

    fn greet(&mut self) -> Parameters {
        self.facts.greeted = true;
        let keepalive = self.config.channel.and_then(|channel| channel.keepalive);
        Parameters {
            data: self.config.private_data.clone(),
            reads: self.info.reads,
            retries: self.config.retries,
            rnr_retries: self.config.rnr_retries,
            patience: keepalive.filter(|_| self.info.watches_peer()),
        }
    }

    /// To TCP the wildcard address means this host, but rdma_cm needs one of a port's own.
    pub(super) fn aim_at_this_host(&mut self, devices: &[DeviceInfo]) -> Result<(), Cause> {
        let Some(peer) = &mut self.info.peer else { return Ok(()) };
        if peer.ip().is_loopback() {
            return address::check_loopback(devices, peer.ip());
        }
        let source = self.source.map(|it| it.ip()).filter(|ip| !ip.is_unspecified());
        if let Some(own) = source.or_else(|| address::own(devices, peer.ip())) {
            peer.set_ip(own);
        }
        (self.source, *peer) = address::ends(self.source, *peer)?;
        Ok(())
    }

    /// Notes what an event says. Good news that is out of turn, or unknown, changes nothing.
    pub(super) fn on_cm_event(&mut self, event: &CmEvent) -> Result<(), Cause> {
        let errno = |status: &i32| Errno::from_status(*status);
        let awaits_answer =
            self.info.role == Role::Connector && self.facts.greeted && !self.facts.answered;
        match event {
            CmEvent::AddressResolved { attachment, local } if self.info.attachment.is_none() => {
                self.info.attachment = Some(*attachment);
                self.info.local = Some(*local);
            }
            CmEvent::RouteResolved if self.has_begun(Step::ResolveRoute) => {
                self.facts.route_resolved = true;
            }
            CmEvent::ConnectResponse(greeting) if awaits_answer && !self.info.is_iwarp() => {
                self.take_answer(greeting);
            }
            CmEvent::Established(greeting) if awaits_answer && self.info.is_iwarp() => {
                self.take_answer(greeting);
                self.facts.established = true;
            }
            CmEvent::Established(_) if self.info.role == Role::Acceptor && self.facts.greeted => {
                self.facts.established = true;
                self.facts.peer_ready = true;
            }
            CmEvent::Disconnected => {
                // The peer's kernel waits for this side to disconnect too.
                self.facts.established |= self.facts.greeted;
                return Err(Cause::Disconnected);
            }
            CmEvent::Rejected { status, data } => {
                self.facts.said_goodbye = true;
                let reason = match self.info.role {
                    Role::Connector => RejectReason::from_cm(*status, data),
                    Role::Acceptor => RejectReason::GaveUp,
                };
                return Err(Cause::Rejected { reason, data: data.clone() });
            }
            CmEvent::AddressError { status } => {
                return Err(Cause::AddressUnresolved { errno: errno(status) });
            }
            CmEvent::RouteError { status } => {
                return Err(Cause::RouteUnresolved { errno: errno(status) });
            }
            CmEvent::ConnectError { status } => {
                return Err(Cause::ConnectFailed { errno: errno(status) });
            }
            CmEvent::Unreachable { status } => {
                return Err(Cause::Unreachable { errno: errno(status) });
            }
            CmEvent::Obstructed { failure } => return Err(Cause::Call(*failure)),
            CmEvent::DeviceRemoval => return Err(Cause::DeviceLost),
            _ => {}
        }
        Ok(())
    }

    fn take_answer(&mut self, greeting: &Greeting) {
        self.facts.answered = true;
        self.info.peer_data.clone_from(&greeting.data);
        let limits = self.info.attachment.unwrap_or_default().limits;
        self.info.reads = self.info.reads.min(limits.allowed_by(greeting.reads));
    }

    pub(super) fn has_begun(&self, step: Step) -> bool {
        self.ladder.steps().iter().take(self.rung + 1).any(|&begun| begun == step)
    }
}
