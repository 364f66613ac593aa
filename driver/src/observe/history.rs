//! A connection's last control steps, kept whether or not anything is recorded.

use std::collections::VecDeque;
use std::fmt;

use verbatim_core::Input;
use verbatim_core::action::{Action, Transition};
use verbatim_core::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_core::failure::Failure;
use verbatim_core::id::{AttemptId, ConnectionId};
use verbatim_core::notice::{CmEvent, Notice, QueuePairEvent};

use crate::{Event, Instant};

/// The last steps of a connection's set-up and teardown. It displays as one line for each, oldest
/// first, with the time since the connection was opened.
///
/// Operations leave no mark in it, and it holds nothing that a peer wrote.
#[derive(Debug, Clone)]
pub struct History {
    opened: Instant,
    steps: VecDeque<(Instant, Moment)>,
    forgotten: u64,
}

impl History {
    /// How many steps it keeps: enough for a whole attempt.
    pub const LENGTH: usize = 32;

    pub(crate) const fn new(opened: Instant) -> Self {
        Self { opened, steps: VecDeque::new(), forgotten: 0 }
    }

    pub(crate) fn push(&mut self, at: Instant, moment: Moment) {
        if self.steps.len() == Self::LENGTH {
            self.steps.pop_front();
            self.forgotten += 1;
        }
        self.steps.push_back((at, moment));
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gap = "";
        if self.forgotten > 0 {
            write!(f, "({} earlier)", self.forgotten)?;
            gap = "\n";
        }
        for (at, moment) in &self.steps {
            write!(f, "{gap}{:11.6}s  ", at.since(self.opened).as_secs_f64())?;
            gap = "\n";
            match moment {
                Moment::Called(name) => write!(f, "program: {name}"),
                Moment::Did(name) => f.write_str(name),
                Moment::Failed(failure) => write!(f, "{failure}"),
                Moment::Heard(name, 0) => write!(f, "heard {name}"),
                Moment::Heard(name, status) => write!(f, "heard {name}, status {status}"),
                Moment::Told(name) => write!(f, "event: {name}"),
            }?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Moment {
    Called(&'static str),
    Did(&'static str),
    Failed(Failure),
    Heard(&'static str, i32),
    Told(&'static str),
}

impl Moment {
    pub(crate) fn of_call(input: &Input<'_>) -> Option<(ConnectionId, Self)> {
        let (connection, name) = match *input {
            Input::Start { connection, .. } => (connection, "start"),
            Input::Proceed { connection, .. } => (connection, "proceed"),
            Input::Supply { connection, .. } => (connection, "supply"),
            Input::Confirm { connection } => (connection, "confirm"),
            Input::Close { connection } => (connection, "close"),
            Input::Cancel { connection } => (connection, "cancel"),
            _ => return None,
        };
        Some((connection, Self::Called(name)))
    }

    /// Registrations are left out, since a busy connection makes one for every large message.
    pub(crate) fn of_action(action: &Action) -> Option<Self> {
        Some(Self::Did(match action {
            Action::QueryDevices => "query the devices",
            Action::AllocateDomain { .. } => "take a protection domain",
            Action::ReleaseDomain { .. } => "release the protection domain",
            Action::CreateCompletionQueue { .. } => "ibv_create_cq",
            Action::DestroyCompletionQueue { .. } => "ibv_destroy_cq",
            Action::CreateQueuePair { .. } => "ibv_create_qp",
            Action::DestroyQueuePair { .. } => "ibv_destroy_qp",
            Action::ModifyQueuePair { transition, .. } => match transition {
                Transition::ManagedInit | Transition::Init { .. } => "ibv_modify_qp to INIT",
                Transition::ManagedReadyToReceive { .. } | Transition::ReadyToReceive { .. } => {
                    "ibv_modify_qp to RTR"
                }
                Transition::Error => "ibv_modify_qp to ERR",
                _ => "ibv_modify_qp to RTS",
            },
            Action::CreateId { .. } => "rdma_create_id",
            Action::DestroyId { .. } => "rdma_destroy_id",
            Action::AdoptRequest { .. } | Action::Carrier(CarrierAction::Adopt { .. }) => {
                "adopt the request"
            }
            Action::ResolveAddress { .. } => "rdma_resolve_addr",
            Action::SetOptions { .. } => "rdma_set_option",
            Action::ResolveRoute { .. } => "rdma_resolve_route",
            Action::Connect { .. } => "rdma_connect",
            Action::Accept { .. } => "rdma_accept",
            Action::Establish { .. } => "rdma_establish",
            Action::NotifyEstablished { .. } => "rdma_notify",
            Action::Disconnect { .. } => "rdma_disconnect",
            Action::Carrier(CarrierAction::Connect { .. }) => "dial the carrier",
            Action::Carrier(CarrierAction::Send { .. }) => "send on the carrier",
            Action::Carrier(CarrierAction::Close { .. }) => "close the carrier",
            _ => return None,
        }))
    }

    pub(crate) fn of_notice(notice: &Notice) -> Option<(AttemptId, Self)> {
        let (attempt, (name, status)) = match *notice {
            Notice::Cm { attempt, ref event } => (attempt, cm_event(event)),
            Notice::QueuePair { attempt, event } => (attempt, (queue_pair_event(event), 0)),
            Notice::Carrier(CarrierNotice::Received { line: Line::Attempt(attempt), .. }) => {
                (attempt, ("bytes on the carrier", 0))
            }
            Notice::Carrier(CarrierNotice::Closed { line: Line::Attempt(attempt), failure }) => {
                (attempt, ("the carrier close", failure.map_or(0, |it| it.errno.0)))
            }
            _ => return None,
        };
        Some((attempt, Self::Heard(name, status)))
    }

    pub(crate) fn of_event(event: &Event) -> Option<Self> {
        Some(Self::Told(match event {
            Event::Setup { .. } => "Setup",
            Event::Descriptor { .. } => "Descriptor",
            Event::Ready { .. } => "Ready",
            Event::Ended { .. } => "Ended",
            Event::Released { .. } => "Released",
            _ => return None,
        }))
    }
}

const fn cm_event(event: &CmEvent) -> (&'static str, i32) {
    match *event {
        CmEvent::AddressResolved { .. } => ("ADDR_RESOLVED", 0),
        CmEvent::AddressError { status } => ("ADDR_ERROR", status),
        CmEvent::RouteResolved => ("ROUTE_RESOLVED", 0),
        CmEvent::RouteError { status } => ("ROUTE_ERROR", status),
        CmEvent::ConnectResponse(_) => ("CONNECT_RESPONSE", 0),
        CmEvent::Established(_) => ("ESTABLISHED", 0),
        CmEvent::ConnectError { status } => ("CONNECT_ERROR", status),
        CmEvent::Unreachable { status } => ("UNREACHABLE", status),
        CmEvent::Rejected { status, .. } => ("REJECTED", status),
        CmEvent::Disconnected => ("DISCONNECTED", 0),
        CmEvent::DeviceRemoval => ("DEVICE_REMOVAL", 0),
        CmEvent::AddressChange => ("ADDR_CHANGE", 0),
        CmEvent::TimewaitExit => ("TIMEWAIT_EXIT", 0),
        _ => ("an unknown rdma_cm event", 0),
    }
}

const fn queue_pair_event(event: QueuePairEvent) -> &'static str {
    match event {
        QueuePairEvent::CommunicationEstablished => "COMM_EST",
        QueuePairEvent::InvalidRequest => "QP_REQ_ERR",
        QueuePairEvent::AccessViolation => "QP_ACCESS_ERR",
        _ => "QP_FATAL",
    }
}
