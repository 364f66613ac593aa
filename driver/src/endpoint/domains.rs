//! The user's calls on devices, domains and registration.

use verbatim_core::action::{Done, Outcome};
use verbatim_core::device::DeviceInfo;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{DeviceId, Owner, Ticket};

use super::Endpoint;
use crate::backend::Backend;
use crate::custody::Registering;
use crate::{Access, Allocation, Connection, Domain, Error, Event, Refusal, Refused, State};

impl<B: Backend> Endpoint<B> {
    /// Reads the host's devices, ports and GID tables afresh.
    ///
    /// # Errors
    ///
    /// If they cannot be queried.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>, Error> {
        Ok(self.host.devices()?)
    }

    /// A new protection domain, for [`Domain::protection`] or [`share_domain`](Self::share_domain).
    ///
    /// # Errors
    ///
    /// If the device is gone or has no more.
    pub fn new_domain(&self, device: DeviceId) -> Result<Domain, Error> {
        Ok(Domain::new(&self.host, device)?)
    }

    /// One domain for this endpoint's connections on `device`, so that memory is registered once.
    ///
    /// Asking for it is the choice to share: later attempts there use it by default, and their peers
    /// can use each other's keys. If a connection has a domain of its own there, it is the newest such.
    ///
    /// # Errors
    ///
    /// As for [`new_domain`](Self::new_domain).
    pub fn shared_domain(&mut self, device: DeviceId) -> Result<Domain, Error> {
        if self.sharing.insert(device) {
            let owned =
                self.sides.iter().filter_map(|side| Some((side.started, side.own.on(device)?)));
            if let Some((_, domain)) = owned.max_by_key(|&(started, _)| started) {
                self.shared_domains.entry(device).or_insert(domain);
            }
        }
        Ok(self.default_domain(device)?)
    }

    pub(super) fn default_domain(&mut self, device: DeviceId) -> Result<Domain, Failure> {
        if let Some(domain) = self.shared_domains.get(&device) {
            return Ok(domain.clone());
        }
        let domain = Domain::new(&self.host, device)?;
        self.shared_domains.insert(device, domain.clone());
        Ok(domain)
    }

    /// Makes `domain` the default for later attempts on its device. Give every thread's endpoint
    /// the same one, and memory that was registered once serves them all.
    ///
    /// # Errors
    ///
    /// If it is another host's.
    pub fn share_domain(&mut self, domain: Domain) -> Result<(), Error> {
        if !domain.is_of(&*self.host) {
            return Err(Error::ForeignDomain);
        }
        self.sharing.insert(domain.device());
        self.shared_domains.insert(domain.device(), domain);
        Ok(())
    }

    /// The domain of a connection, which its `Setup` event also gives.
    ///
    /// # Errors
    ///
    /// If it has none yet, or no more.
    pub fn domain(&self, connection: Connection) -> Result<&Domain, Error> {
        let ended = self.machine(connection)?.state() >= State::Closing;
        let domain = self.sides[connection.id.slot()].domain.as_ref();
        Ok(domain.ok_or(if ended { Refusal::Ended } else { self.not_set_up(connection) })?)
    }

    /// Like [`Domain::register`], but without holding up the loop. [`Event::Registered`] gives the
    /// buffer, which can then become a [pool](crate::Buffer::into_pool).
    ///
    /// # Errors
    ///
    /// If the memory is empty or the domain is another host's.
    pub fn register(
        &mut self,
        domain: &Domain,
        memory: impl Into<Allocation>,
        context: u64,
    ) -> Result<(), Refused<Allocation>> {
        let memory = memory.into();
        if memory.is_empty() {
            return Err(Refused::new(Error::BadSize, memory));
        }
        if !domain.is_of(&*self.host) {
            return Err(Refused::new(Error::ForeignDomain, memory));
        }
        let bytes = memory.memory();
        let registering = Registering { domain: domain.clone(), memory, context };
        let key = self.custody.registering.insert(registering);
        let ticket = Ticket { owner: Owner::Executor, step: key as u64 };
        // SAFETY: custody keeps the domain and the memory until the result, and then a region does.
        unsafe { self.backend.register(ticket, domain.id(), bytes, Access::Local) };
        self.rouse(super::Pending::empty());
        Ok(())
    }

    pub(super) fn finish_registration(&mut self, ticket: Ticket, outcome: Outcome) {
        let Some(call) = self.custody.registering.try_remove(ticket.step as usize) else { return };
        let registration = outcome.and_then(|done| match done {
            Done::Region(registration) => Ok(registration),
            _ => Err(Failure::new(Call::RegMr, Errno::EINVAL)),
        });
        let result = call.domain.buffer_from(call.memory, registration).map_err(Box::new);
        self.own_events.push_back(Event::Registered { context: call.context, result });
    }
}
