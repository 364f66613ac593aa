//! One backend's rdma_cm channel, and the ids whose events arrive on it.

mod event;

mod leaving;

use std::collections::BTreeMap;
use std::sync::Arc;

use verbatim_rdma::backend::action::CmId;
use verbatim_rdma::backend::device::Attachment;
use verbatim_rdma::backend::failure::{Call, Errno, Failure, Node};
use verbatim_rdma::backend::id::{AttemptId, DeviceId, RequestId, Ticket};
use verbatim_rdma::backend::notice::{Arrival, CmEvent, DeviceEvent, Notice};

use self::event::Event;

use self::leaving::Leaving;

use crate::error::Result;
use crate::handle::{Handle, set_nonblocking, watch};
use crate::host::{SharedHost, fresh_number};
use crate::id::{Channel, Id};
use crate::mail::lock;
use crate::survey::explain;
use crate::sys;

pub(crate) const TOKEN: mio::Token = mio::Token(0);

#[derive(Debug)]
pub(crate) struct Entry {
    pub id: Arc<Id>,
    /// Known once the address is resolved or the request adopted.
    bound: Option<Bound>,
    /// An iWARP connect is under way. Until its answer comes, a disconnect or destroy blocks.
    pub unanswered: bool,
    /// The ticket of a connect that siw has not returned from.
    pub dialling: Option<Ticket>,
    /// Its attempt ended during that call.
    pub deserted: bool,
    /// This side has sent a disconnect request, on InfiniBand or RoCE.
    pub disconnected: bool,
    /// An event has said that the connection is over.
    over: bool,
}

#[derive(Debug, Clone, Copy)]
struct Bound {
    device: DeviceId,
    iwarp: bool,
    siw: bool,
    rxe: bool,
}

impl Entry {
    fn new(id: Id) -> Self {
        Self {
            id: Arc::new(id),
            bound: None,
            unanswered: false,
            dialling: None,
            deserted: false,
            disconnected: false,
            over: false,
        }
    }

    pub fn is_iwarp(&self) -> bool {
        self.bound.is_some_and(|bound| bound.iwarp)
    }

    pub fn is_siw(&self) -> bool {
        self.bound.is_some_and(|bound| bound.siw)
    }

    /// Its device, if that is rxe and the link is down: see [`Stranded`](crate::id::Stranded).
    pub fn cut_off(&self, host: &SharedHost) -> Option<DeviceId> {
        let id = self.bound.filter(|bound| bound.rxe)?.device;
        host.device(id, Call::QueryPort).ok()?.has_port_down().then_some(id)
    }

    fn bind(&mut self, host: &SharedHost) -> Result<Attachment> {
        let (device, attachment) = self.id.attachment(|it| host.identify(it))?;
        self.bound = Some(Bound {
            device: device.id(),
            iwarp: device.is_iwarp(),
            siw: device.is_siw(),
            rxe: device.is_rxe(),
        });
        Ok(attachment)
    }
}

#[derive(Debug)]
pub(crate) struct ConnectionManager {
    host: Arc<SharedHost>,
    /// Opened on first use: connections that are set up out of band need no rdma_cm.
    channel: Option<Arc<Channel>>,
    entries: BTreeMap<CmId, Entry>,
    /// By the id's address. An id leaves this before it is destroyed, so that its last events are
    /// dropped, and cannot reach a later id at the same address.
    names: BTreeMap<usize, CmId>,
    pub leaving: Leaving,
}

impl ConnectionManager {
    pub fn new(host: Arc<SharedHost>) -> Self {
        let (entries, names) = Default::default();
        Self { host, channel: None, entries, names, leaving: Leaving::default() }
    }

    fn channel(&mut self, registry: Option<&mio::Registry>) -> Result<Arc<Channel>> {
        if let Some(channel) = &self.channel {
            return Ok(Arc::clone(channel));
        }
        let api = self.host.api;
        explain::check_node(Call::CreateEventChannel, Node::CM)?;
        // SAFETY: the new channel is ours alone.
        let channel = unsafe {
            Handle::new(api, Call::CreateEventChannel, (api.cm.rdma_create_event_channel)(), ())
        }?;
        // SAFETY: the channel is live, and this field never changes.
        let fd = unsafe { (*channel.as_ptr()).fd };
        set_nonblocking(fd)?;
        watch(registry, fd, TOKEN)?;
        Ok(Arc::clone(self.channel.insert(Arc::new(channel))))
    }

    pub fn create(&mut self, name: CmId, registry: Option<&mio::Registry>) -> Result<()> {
        let id = Id::create(self.channel(registry)?)?;
        self.insert(name, Entry::new(id));
        Ok(())
    }

    /// If this fails the request is gone all the same, which its sender sees as a rejection.
    pub fn adopt(
        &mut self,
        attempt: AttemptId,
        request: RequestId,
        registry: Option<&mio::Registry>,
    ) -> Result<()> {
        let id = lock(&self.host.requests).remove(&request);
        let mut id = id.ok_or(Failure::new(Call::MigrateId, Errno::ENOENT))?;
        id.migrate(self.channel(registry)?)?;
        let mut entry = Entry::new(id);
        entry.bind(&self.host)?;
        self.insert(CmId::Attempt(attempt), entry);
        Ok(())
    }

    /// The id of a request that is still unanswered, and whether it came over iWARP.
    pub fn take_request(&self, request: RequestId) -> Option<(Id, bool)> {
        let id = lock(&self.host.requests).remove(&request)?;
        let iwarp =
            id.attachment(|it| self.host.identify(it)).is_ok_and(|(device, _)| device.is_iwarp());
        Some((id, iwarp))
    }

    /// Rejects the requests that arrived here and that nobody has adopted.
    pub fn reject_all(&self) {
        let Some(channel) = &self.channel else { return };
        let mut requests = lock(&self.host.requests);
        let (ours, others): (BTreeMap<_, _>, _) = std::mem::take(&mut *requests)
            .into_iter()
            .partition(|(_, id)| Arc::ptr_eq(id.needs(), channel));
        *requests = others;
        drop(requests);
        for id in ours.into_values() {
            // It fails if the peer has left, and then there is nobody to tell.
            let _ = id.reject(&[]);
        }
    }

    fn insert(&mut self, name: CmId, entry: Entry) {
        self.names.insert(entry.id.as_ptr().addr(), name);
        self.entries.insert(name, entry);
    }

    pub fn get(&mut self, name: CmId) -> Option<&mut Entry> {
        self.entries.get_mut(&name)
    }

    /// No notice about the id follows.
    pub fn remove(&mut self, name: CmId) -> Option<Entry> {
        let entry = self.entries.remove(&name)?;
        self.names.remove(&entry.id.as_ptr().addr());
        Some(entry)
    }

    /// The next notice, or `None` once the channel is dry.
    pub fn read(&mut self) -> Option<Notice> {
        loop {
            let event = Event::fetch(self.channel.as_ref()?)?;
            let notice = match event.kind {
                sys::RDMA_CM_EVENT_CONNECT_REQUEST => self.receive_request(event),
                _ => self.route(event),
            };
            if notice.is_some() {
                return notice;
            }
        }
    }

    /// Dropping the id on the way rejects the request.
    fn receive_request(&mut self, event: Event) -> Option<Notice> {
        let channel = Arc::clone(self.channel.as_ref()?);
        // SAFETY: a request brings a new id, on its listener's channel, for the reader to own.
        let id = unsafe { Id::new(self.host.api, Call::CreateId, event.id, channel) }.ok()?;
        let CmId::Listener(listener) = *self.names.get(&event.listener.addr())? else {
            return None;
        };
        let (_, attachment) = id.attachment(|it| self.host.identify(it)).ok()?;
        let arrival = Box::new(Arrival::new(attachment, id.local(), id.peer(), event.greeting));
        let request = RequestId(fresh_number());
        lock(&self.host.requests).insert(request, id);
        Some(Notice::Request { listener, request, arrival })
    }

    fn route(&mut self, mut event: Event) -> Option<Notice> {
        let name = self.names.get(&event.id.addr()).copied();
        let mut left = event.is_last().then(|| self.leaving.take(event.id.addr())).flatten();
        let entry = left.as_mut().or_else(|| self.entries.get_mut(&name?))?;
        entry.over |= event.is_last();
        let removed = event.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL;
        // Software devices raise no event of their own when they are removed.
        if removed && let Some(device) = device_of(entry, &self.host) {
            self.host.announce(device, DeviceEvent::Lost);
        }
        let attempt = match name? {
            CmId::Attempt(attempt) => attempt,
            CmId::Listener(listener) => {
                return removed.then_some(Notice::ListenerLost { listener });
            }
        };

        let answered =
            event.kind != sys::RDMA_CM_EVENT_ADDR_CHANGE && std::mem::take(&mut entry.unanswered);
        if answered && entry.is_siw() {
            // Unlike all others, siw gives a connector the read depths as its peer sees them.
            event.greeting.reads = event.greeting.reads.mirrored();
        }
        let event = match event.kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => match entry.bind(&self.host) {
                Ok(attachment) => CmEvent::AddressResolved { attachment, local: entry.id.local() },
                Err(failure) => address_error(entry, -failure.errno.0),
            },
            sys::RDMA_CM_EVENT_ADDR_ERROR => address_error(entry, event.status),
            _ => event.translate(),
        };
        Some(Notice::Cm { attempt, event })
    }
}

/// librdmacm also raises this error itself, with a bare -1, when it cannot open the device that the
/// kernel has found.
fn address_error(entry: &Entry, status: i32) -> CmEvent {
    let failure = Failure::new(Call::ResolveAddr, Errno::from_status(status));
    match explain::addressing(failure, entry.id.local().ip()) {
        failure @ Failure { obstacle: Some(_), .. } => CmEvent::Obstructed { failure },
        _ => CmEvent::AddressError { status },
    }
}

fn device_of(entry: &Entry, host: &SharedHost) -> Option<DeviceId> {
    match entry.bound {
        Some(bound) => Some(bound.device),
        None => host.identify(&entry.id.device_identity()?).ok().map(|device| device.id()),
    }
}
