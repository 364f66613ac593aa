//! Giving each action to whoever can run it, and each result back to the engine.

use verbatim_core::Input;
use verbatim_core::action::{Action, Done, Outcome};
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{DeviceId, Owner, Ticket};
use verbatim_core::notice::{DeviceEvent, Notice};

use super::Endpoint;
use super::side::Side;
use crate::backend::{Backend, Report};
use crate::journal::Entry;
use crate::{Domain, Event, Protection};

impl<B: Backend> Endpoint<B> {
    pub(crate) fn execute_actions(&mut self) {
        loop {
            if self.engine.has_need() {
                self.serve_channels();
            }
            if !self.engine.has_actions() {
                return;
            }
            self.execute_next();
        }
    }

    #[inline(never)]
    fn execute_next(&mut self) {
        let Some((ticket, action)) = self.engine.poll_action() else { return };
        self.tap.note(|| Entry::Action(ticket, action.clone()));
        self.log_action(ticket, &action);
        let outcome = match (action, &mut self.tcp) {
            (Action::Carrier(action), Some(tcp)) => tcp.execute(action),
            (Action::Sweep, _) => {
                self.sweep();
                Ok(Done::Nothing)
            }
            (Action::AllocateDomain { device, protection }, _) => {
                self.allocate_domain(ticket, device, protection)
            }
            (Action::ReleaseDomain { .. }, _) => {
                let domain = self.side_of(ticket).and_then(|side| {
                    side.words.clear();
                    side.mirrors = Default::default();
                    side.domain.take()
                });
                domain.map_or(Ok(()), Domain::release).map(|()| Done::Nothing)
            }
            (Action::Register { domain, memory, length, key }, _) => {
                match self.start_registration(ticket, domain, memory, length as usize, key) {
                    Ok(None) => return,
                    Ok(Some(made)) => Ok(Done::Region(made)),
                    Err(failure) => Err(failure),
                }
            }
            (action, _) => {
                if let Action::Deregister { region } = action {
                    self.leases.deregistering(ticket, region);
                }
                // SAFETY: the engine hears of a device only from this backend.
                return unsafe { self.backend.submit(ticket, action) };
            }
        };
        self.log_outcome(ticket, &outcome);
        self.feed(Input::Outcome { ticket, outcome });
    }

    fn side_of(&mut self, ticket: Ticket) -> Option<&mut Side> {
        let Owner::Attempt(attempt) = ticket.owner else { return None };
        self.sides.get_mut(attempt.slot())
    }

    fn allocate_domain(
        &mut self,
        ticket: Ticket,
        device: DeviceId,
        protection: Protection,
    ) -> Outcome {
        let gone = Failure::new(Call::AllocPd, Errno::ENOENT);
        let domain = match protection {
            Protection::Shared => self.default_domain(device)?,
            Protection::Private => Domain::new(&self.host, device)?,
            Protection::Automatic if self.sharing.contains(&device) => {
                self.default_domain(device)?
            }
            Protection::Automatic => {
                let known = self.side_of(ticket).and_then(|side| side.own.on(device));
                let domain = known.map_or_else(|| Domain::new(&self.host, device), Ok)?;
                self.side_of(ticket).ok_or(gone)?.own = domain.downgrade();
                domain
            }
            _ => self.side_of(ticket).and_then(|side| side.given.clone()).ok_or(gone)?,
        };
        let id = domain.id();
        self.side_of(ticket).ok_or(gone)?.replace_domain(Some(domain));
        Ok(Done::Domain(id))
    }

    pub(super) fn take_report(&mut self, report: Report) {
        match report {
            Report::Outcome(ticket, outcome) if ticket.owner == Owner::Executor => {
                self.finish_registration(ticket, outcome);
            }
            Report::Outcome(ticket, outcome) => {
                if outcome.as_ref().is_err_and(|failure| failure.errno == Errno::EIO) {
                    self.explain_first(ticket);
                }
                self.leases.settle(ticket, &outcome);
                self.log_outcome(ticket, &outcome);
                self.feed(Input::Outcome { ticket, outcome });
            }
            Report::Notice(notice) => {
                if let Notice::Device { device, event } = notice {
                    self.own_events.push_back(Event::Device { device, event });
                    self.shared_domains.retain(|&it, _| (it, event) != (device, DeviceEvent::Lost));
                }
                self.log_notice(&notice);
                self.feed(Input::Notice(notice));
            }
        }
        self.execute_actions();
    }

    /// A result can overtake the notice of a lost device, and a destroy would then pass for a leak.
    #[cold]
    fn explain_first(&mut self, ticket: Ticket) {
        let domain = match ticket.owner {
            Owner::SharedQueue(id) => self.custody.shared_queues.get(&id).map(|it| &it.1),
            _ => self.side_of(ticket).and_then(|side| side.domain.as_ref()),
        };
        if let Some(device) = domain.filter(|domain| domain.is_lost()).map(Domain::device) {
            self.feed(Input::Notice(Notice::Device { device, event: DeviceEvent::Lost }));
        }
    }
}
