//! The acceptor's part of set-up over the carrier, up to the point where a user must decide.
//!
//! Nothing is allocated on a device for a peer until its messages have been checked.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::{Listener, Request, SURVEY_STEP};
use crate::action::{Action, Done, Outcome};
use crate::carrier::{CarrierAction, CarrierNotice, Line};
use crate::handshake::{HandshakeError, Message, Reader};
use crate::id::RequestId;
use crate::notice::{Arrival, Greeting};
use crate::{Cause, Event, Handled, Outbox, RejectReason, Step, path};

/// How far one line has come.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Dialogue {
    reader: Reader,
    turn: Turn,
}

/// What it waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum Turn {
    #[default]
    Query,
    Devices,
    Connect,
    User,
}

impl Listener {
    pub(super) fn on_line(&mut self, notice: &CarrierNotice, out: &mut Outbox) -> Handled {
        let (CarrierNotice::Received { line: Line::Request(request), .. }
        | CarrierNotice::Closed { line: Line::Request(request), .. }) = *notice
        else {
            return Handled::Stale;
        };
        let Some(pending) = self.pending.get(&request) else { return Handled::Stale };
        let verdict = match notice {
            CarrierNotice::Received { bytes, .. } => self.read_line(request, bytes, out),
            _ if pending.dialogue.reader.is_midway() => Err(HandshakeError::Truncated.into()),
            _ => Err(Cause::Disconnected),
        };
        if let Err(cause) = verdict {
            let reason = match cause {
                Cause::NoPath(_) => RejectReason::BadPath,
                _ => RejectReason::Refused,
            };
            self.turn_away(request, cause, reason, out);
        }
        Handled::Taken
    }

    fn read_line(
        &mut self,
        id: RequestId,
        mut bytes: &[u8],
        out: &mut Outbox,
    ) -> Result<(), Cause> {
        while let Some(pending) = self.pending.get_mut(&id)
            && let Some(message) = pending.dialogue.reader.read(&mut bytes)?
        {
            match (pending.dialogue.turn, message) {
                (Turn::Query, Message::Query) => {
                    pending.dialogue.turn = Turn::Devices;
                    // Ports come and go, so they are read afresh, but once for all who wait.
                    if !core::mem::replace(&mut self.surveying, true) {
                        self.act(SURVEY_STEP, Action::QueryDevices, out);
                    }
                }
                (Turn::Connect, Message::Connect { port, descriptor, data }) => {
                    let path = path::locate(&self.devices, &port, &self.config.path)?;
                    let attachment = path.attachment;
                    descriptor
                        .validate(Some(attachment.transport))
                        .map_err(HandshakeError::from)?;
                    pending.dialogue.turn = Turn::User;
                    let greeting = Greeting::new(data, descriptor.reads.mirrored());
                    out.events.push_back(Event::Request(Box::new(Request {
                        listener: self.id,
                        id,
                        arrival: Arrival::new(attachment, pending.local, pending.peer, greeting),
                        deadline: pending.deadline,
                        half: Some((path, descriptor)),
                    })));
                }
                (_, Message::Abort) => {
                    return Err(Cause::Rejected { reason: RejectReason::GaveUp, data: Vec::new() });
                }
                _ => return Err(HandshakeError::OutOfTurn.into()),
            }
        }
        Ok(())
    }

    pub(super) fn offer_ports(&mut self, outcome: Outcome, out: &mut Outbox) {
        self.surveying = false;
        let surveyed = match outcome {
            Ok(Done::Devices(devices)) => {
                self.devices = devices;
                Ok(())
            }
            Ok(_) => Err(Cause::BadOutcome { step: Step::QueryDevices }),
            Err(failure) => Err(failure.into()),
        };
        let mut waiting = Vec::new();
        for (request, pending) in &mut self.pending {
            if pending.dialogue.turn == Turn::Devices {
                pending.dialogue.turn = Turn::Connect;
                waiting.push((*request, pending.local.ip()));
            }
        }
        for (request, dialled) in waiting {
            match surveyed.clone() {
                Ok(()) => {
                    let offers = path::offers(&self.devices, &self.config.path, dialled);
                    self.send(request, Message::Ports(offers).encode(), out);
                }
                Err(cause) => self.turn_away(request, cause, RejectReason::BadPath, out),
            }
        }
    }

    fn send(&mut self, request: RequestId, bytes: Vec<u8>, out: &mut Outbox) {
        let line = Line::Request(request);
        self.run_errand(Action::Carrier(CarrierAction::Send { line, bytes }), false, out);
    }

    pub(super) fn hang_up(
        &mut self,
        request: RequestId,
        reason: RejectReason,
        data: Vec<u8>,
        out: &mut Outbox,
    ) {
        self.send(request, Message::Reject { reason, data }.encode(), out);
        let line = Line::Request(request);
        self.run_errand(Action::Carrier(CarrierAction::Close { line }), true, out);
    }
}
