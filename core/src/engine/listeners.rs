//! The engine's table of listeners.

use alloc::vec::Vec;
use core::net::SocketAddr;

use super::{Engine, Timer};
use crate::action::Action;
use crate::carrier::{CarrierAction, CarrierNotice, Line};
use crate::id::{ListenerId, RequestId};
use crate::notice::Notice;
use crate::time::Wake;
use crate::{Handled, ListenConfig, Listener, Outbox, Refusal, Rejection};

/// Few enough that asking each whether a line is its own costs little.
const MAX_LISTENERS: u32 = 256;

impl Engine {
    pub(super) fn listen(
        &mut self,
        address: SocketAddr,
        config: ListenConfig,
    ) -> Result<ListenerId, Refusal> {
        let id = match self.listeners.iter().find(|it| it.is_closed()).map(Listener::id) {
            Some(last) => ListenerId::new(last.slot() as u32, last.generation().wrapping_add(1)),
            None if self.listeners.len() < MAX_LISTENERS as usize => {
                ListenerId::new(self.listeners.len() as u32, 0)
            }
            None => return Err(Refusal::TooManyListeners { limit: MAX_LISTENERS }),
        };
        let listener = Listener::start(id, address, config, self.output.outbox(&mut self.tenants))?;
        match self.listeners.get_mut(id.slot()) {
            Some(closed) => *closed = listener,
            None => self.listeners.push(listener),
        }
        Ok(id)
    }

    pub(super) fn unlisten(&mut self, id: ListenerId) -> Handled {
        if self.listener(id).is_none() {
            return Handled::Stale;
        }
        self.drive_listener(id.slot(), Listener::close);
        Handled::Taken
    }

    pub(super) fn answer(
        &mut self,
        id: ListenerId,
        request: RequestId,
        rejection: Option<Rejection>,
    ) -> Result<Handled, Refusal> {
        if self.listener(id).is_none() {
            return Ok(Handled::Stale);
        }
        Ok(self.drive_listener(id.slot(), |it, out| it.answer(request, rejection, out))?)
    }

    pub(super) fn notify_listeners(&mut self, notice: &Notice) -> Handled {
        for index in 0..self.listeners.len() {
            if self.drive_listener(index, |it, out| it.notice(notice, out)) == Handled::Taken {
                return Handled::Taken;
            }
        }
        // A request for a listener that is gone still holds an id or a socket.
        match *notice {
            Notice::Request { request, .. } => {
                self.act(Action::RejectRequest { request, data: Vec::new() });
            }
            Notice::Carrier(CarrierNotice::Accepted { request, .. }) => {
                self.act(Action::Carrier(CarrierAction::Close { line: Line::Request(request) }));
            }
            _ => {}
        }
        Handled::Stale
    }

    pub(super) fn drive_listener<T>(
        &mut self,
        index: usize,
        input: impl FnOnce(&mut Listener, &mut Outbox) -> T,
    ) -> T {
        let listener = &mut self.listeners[index];
        listener.set_time(self.now);
        let result = input(listener, self.output.outbox(&mut self.tenants));
        let at = if let Wake::At(at, _) = listener.wake() { Some(at) } else { None };
        self.timers.set(Timer::Listener(index as u32), at);
        result
    }
}
