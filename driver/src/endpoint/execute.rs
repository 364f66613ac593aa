//! Giving each action to whoever can run it, and each result back to the engine.

use verbatim_core::Input;
use verbatim_core::action::{Action, Done, Memory, Outcome};
use verbatim_core::channel::Place;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{DeviceId, DomainId, Owner, Ticket};
use verbatim_core::notice::{DeviceEvent, Notice};

use super::Endpoint;
use super::side::Side;
use crate::backend::{Backend, Report};
use crate::{Access, Allocation, Domain, Protection};

impl<B: Backend> Endpoint<B> {
    #[inline]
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
        self.log_action(ticket, &action);
        let outcome = match (action, &mut self.tcp) {
            (Action::Carrier(action), Some(tcp)) => tcp.execute(action),
            (Action::AllocateDomain { device, protection }, _) => {
                self.allocate_domain(ticket, device, protection)
            }
            (Action::ReleaseDomain { .. }, _) => {
                let domain = self.side_of(ticket).and_then(|side| side.domain.take());
                domain.map_or(Ok(()), Domain::release).map(|()| Done::Nothing)
            }
            (Action::Register { domain, memory, length, access }, _) => {
                match self.start_registration(ticket, domain, memory, length as usize, access) {
                    Ok(()) => return,
                    Err(failure) => Err(failure),
                }
            }
            (action, _) => {
                if let Action::Deregister { region } = &action
                    && let Some(scratch) = self.custody.scratch.remove(region)
                {
                    self.custody.scratch_in_call.insert(ticket, scratch);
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
            _ => self.side_of(ticket).and_then(|side| side.given.clone()).ok_or(gone)?,
        };
        let id = domain.id();
        self.side_of(ticket).ok_or(gone)?.replace_domain(Some(domain));
        Ok(Done::Domain(id))
    }

    fn start_registration(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: Memory,
        length: usize,
        access: Access,
    ) -> Result<(), Failure> {
        let invalid = Failure::new(Call::RegMr, Errno::EINVAL);
        let bytes = if let Memory::Operation(key) = memory {
            match Place::of(key) {
                Some(place) => self.channels.memory(place, length)?,
                None => {
                    let loan = self.custody.loans.get(key as usize);
                    loan.and_then(|loan| loan.buffers.front(length)).ok_or(invalid)?
                }
            }
        } else {
            let owner = self.side_of(ticket).and_then(|side| side.domain.clone()).ok_or(invalid)?;
            let scratch = Allocation::local(length)?;
            let bytes = scratch.memory();
            self.custody.scratch_in_call.insert(ticket, (owner, scratch));
            bytes
        };
        // SAFETY: the attempt keeps its domain, and custody the memory, until the engine has seen
        // this registration fail or go.
        unsafe { self.backend.register(ticket, domain, bytes, access) };
        Ok(())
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
                self.settle_scratch(ticket, &outcome);
                self.log_outcome(ticket, &outcome);
                self.feed(Input::Outcome { ticket, outcome });
            }
            Report::Notice(notice) => {
                if let Notice::Device { device, event: DeviceEvent::Lost } = notice {
                    self.shared_domains.remove(&device);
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
        let domain = self.side_of(ticket).and_then(|side| side.domain.as_ref());
        if let Some(device) = domain.filter(|domain| domain.is_lost()).map(Domain::device) {
            self.feed(Input::Notice(Notice::Device { device, event: DeviceEvent::Lost }));
        }
    }

    fn settle_scratch(&mut self, ticket: Ticket, outcome: &Outcome) {
        let Some(scratch) = self.custody.scratch_in_call.remove(&ticket) else { return };
        match outcome {
            Ok(Done::Region(registration)) => {
                // A played trace can name a region twice, and the first is still registered.
                std::mem::forget(self.custody.scratch.insert(registration.region, scratch));
            }
            Err(failure) if failure.call != Call::RegMr && !scratch.0.is_gone_despite(*failure) => {
                std::mem::forget(scratch);
            }
            _ => {}
        }
    }
}
