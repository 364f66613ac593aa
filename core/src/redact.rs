//! Taking private data out of what is recorded, without changing a decision.

use alloc::collections::BTreeMap;

use crate::action::Action;
use crate::carrier::{CarrierAction, CarrierNotice, Line};
use crate::channel::wire::{HELLO_LENGTH, HELLO_MAGIC};
use crate::handshake::Veil;
use crate::notice::{CmEvent, Notice};
use crate::{Cause, Event, Input, RejectReason, Rejection, Target};

/// Puts zeros in place of the private data in one engine's inputs, actions and events.
///
/// It keeps what the machines read: the length, the mark of a busy listener, and the fixed part of
/// a channel's hello. So an engine that is given the redacted inputs does the same as one that is
/// given the real ones, and their outputs are equal once they are redacted.
#[derive(Debug, Clone, Default)]
pub struct Redactor {
    /// The carrier's lines that are in the middle of a message.
    lines: BTreeMap<Line, Veil>,
}

/// It must keep just what a [`Veil`] does, since the same data can come either way. That cannot
/// look ahead, so it keeps the start of a hello's magic even where the rest does not follow.
fn blank(data: &mut [u8]) {
    let matched = data.iter().zip(HELLO_MAGIC).take_while(|(byte, magic)| **byte == *magic).count();
    let kept = if matched == HELLO_MAGIC.len() { HELLO_LENGTH } else { matched };
    data.iter_mut().skip(kept).for_each(|byte| *byte = 0);
}

fn blank_target(target: &mut Target) {
    if let Target::Request(request) = target {
        blank(&mut request.arrival.greeting.data);
    }
}

impl Redactor {
    /// Redacts an input. It must see all of them, in order.
    pub fn input(&mut self, input: &mut Input<'_>) {
        match input {
            Input::Open { config, target } => {
                blank(&mut config.private_data);
                target.iter_mut().for_each(blank_target);
            }
            Input::Start { target, .. } => blank_target(target),
            Input::Proceed { data: Some(data), .. }
            | Input::Answer { rejection: Some(Rejection::Refused(data)), .. } => blank(data),
            // Another engine has adopted the line.
            Input::Answer { request, rejection: None, .. } => self.forget(Line::Request(*request)),
            Input::Notice(notice) => self.notice(notice),
            _ => {}
        }
    }

    fn notice(&mut self, notice: &mut Notice) {
        match notice {
            Notice::Cm { event, .. } => match event {
                CmEvent::ConnectResponse(it) | CmEvent::Established(it) => blank(&mut it.data),
                CmEvent::Rejected { data, .. } if data.starts_with(RejectReason::BUSY_DATA) => {
                    data[RejectReason::BUSY_DATA.len()..].fill(0);
                }
                CmEvent::Rejected { data, .. } => blank(data),
                _ => {}
            },
            Notice::Request { arrival, .. } => blank(&mut arrival.greeting.data),
            Notice::Carrier(CarrierNotice::Received { line, bytes }) => {
                let mut veil = self.lines.remove(line).unwrap_or_default();
                veil.cover(bytes);
                if veil != Veil::default() {
                    self.lines.insert(*line, veil);
                }
            }
            _ => {}
        }
    }

    /// Redacts an action. It must see all of them too, to forget the lines that are closed.
    pub fn action(&mut self, action: &mut Action) {
        match action {
            Action::Connect { parameters, .. } | Action::Accept { parameters, .. } => {
                blank(&mut parameters.data);
            }
            Action::RejectRequest { data, .. } => blank(data),
            Action::Carrier(CarrierAction::Send { bytes, .. }) => Veil::default().cover(bytes),
            Action::Carrier(CarrierAction::Close { line }) => self.forget(*line),
            Action::Carrier(CarrierAction::Adopt { request, .. }) => {
                self.forget(Line::Request(*request));
            }
            _ => {}
        }
    }

    /// Redacts an event.
    pub fn event(&self, event: &mut Event) {
        match event {
            Event::Request(request) => blank(&mut request.arrival.greeting.data),
            Event::Ended { cause, .. } => {
                if let Cause::Rejected { data, .. } = &mut **cause {
                    blank(data);
                }
            }
            _ => {}
        }
    }

    fn forget(&mut self, line: Line) {
        self.lines.remove(&line);
    }
}
