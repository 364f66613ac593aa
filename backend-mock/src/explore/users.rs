//! The users of the two engines, as small as they can be.
//!
//! On a raw connection each posts a receive, the connector sends, the acceptor answers, and the
//! connector closes.

use std::rc::Rc;

use verbatim_core::handshake::Descriptor;
use verbatim_core::id::ConnectionId;
use verbatim_core::work::{Opcode, Segment};
use verbatim_core::{Event, Input, Refusal, Target, Work};

use super::state::{ACCEPTOR, CONNECTOR, State, Tamper};
use crate::{Breach, Promise, Way};

/// What one user tells the other, when they carry the descriptors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Word {
    Descriptor(Descriptor),
    Ready,
}

impl State {
    /// A call that the engine has no reason to refuse, but that the attempt has just ended.
    pub fn call(
        &mut self,
        side: usize,
        input: &Input<'_>,
        tamper: Tamper<'_>,
    ) -> Result<(), Breach> {
        match self.feed(side, input, tamper)? {
            Some(Err(refusal)) if refusal != Refusal::Ended => {
                Err(Promise::Program.broken(format!("{input:?} was refused: {refusal}")))
            }
            _ => Ok(()),
        }
    }

    pub fn open(&mut self, side: usize, target: Target, tamper: Tamper<'_>) -> Result<(), Breach> {
        let Some(party) = self.party(side) else { return Ok(()) };
        let config = Box::new(party.config.clone());
        self.call(side, &Input::Open { config, target: Some(target) }, tamper)
    }

    pub fn hear(&mut self, side: usize, tamper: Tamper<'_>) -> Result<(), Breach> {
        let Some(word) = self.words[side].pop_front() else { return Ok(()) };
        let connection = match (word, self.party(side).and_then(|party| party.connection)) {
            (Word::Descriptor(it), None) => {
                return self.open(side, Target::Answer(Box::new(it)), tamper);
            }
            (Word::Descriptor(it), Some(connection)) => {
                self.call(side, &Input::Supply { connection, descriptor: Box::new(it) }, tamper)?;
                Some(connection)
            }
            (Word::Ready, connection) => connection,
        };
        match connection.filter(|_| self.way == Way::Bare) {
            Some(connection) => self.call(side, &Input::Confirm { connection }, tamper),
            None => Ok(()),
        }
    }

    fn post(
        &mut self,
        side: usize,
        connection: ConnectionId,
        opcode: Opcode,
        tamper: Tamper<'_>,
    ) -> Result<(), Breach> {
        let Some(buffer) = self.party(side).map(|party| party.buffer) else { return Ok(()) };
        let context = u64::from(opcode == Opcode::Send);
        let segments = [Segment { address: buffer.address + 8 * context, ..buffer }];
        self.call(
            side,
            &Input::Post { connection, work: Work::new(opcode, &segments), context },
            tamper,
        )
    }

    pub fn react(&mut self, side: usize, event: Event, tamper: Tamper<'_>) -> Result<(), Breach> {
        let Some(party) = self.parties[side].as_mut().map(Rc::make_mut) else { return Ok(()) };
        match event {
            Event::Released { .. } => party.released = true,
            Event::ListenerClosed { .. } => party.listener = None,
            _ => {}
        }
        let (talks, listener) = (party.talk.is_some(), party.listener);
        // From here on the listener has no bearing on this connection.
        if let (Event::Ready { .. } | Event::Ended { .. }, Some(listener)) = (&event, listener) {
            self.call(side, &Input::Unlisten { listener }, tamper)?;
        }
        match event {
            Event::Request(request) => self.open(side, Target::Request(request), tamper),
            _ if talks => self.talk(side, event, tamper),
            Event::Setup { connection } => {
                self.post(side, connection, Opcode::Receive, tamper)?;
                self.call(side, &Input::Proceed { connection, data: None }, tamper)
            }
            Event::Descriptor { descriptor, .. } => {
                self.words[1 - side].push_back(Word::Descriptor(*descriptor));
                Ok(())
            }
            Event::Ready { connection } if side == CONNECTOR => {
                self.words[ACCEPTOR].extend((self.way == Way::Bare).then_some(Word::Ready));
                self.post(side, connection, Opcode::Send, tamper)
            }
            Event::Completed { connection, opcode: Opcode::Receive, result: Ok(_), .. } => {
                if side == ACCEPTOR {
                    return self.post(side, connection, Opcode::Send, tamper);
                }
                self.succeeded = [true; 2];
                self.call(side, &Input::Close { connection }, tamper)
            }
            _ => Ok(()),
        }
    }
}
