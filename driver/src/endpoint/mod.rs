//! The engine, a backend and memory, behind a safe API.
//!
//! Nothing here decides anything. Calls become inputs, actions go to whoever can run them
//! (`execute`), what comes back is fed in (`turn`), and events get their buffers on the way out
//! (`deliver`). `work` has all of that for a raw operation, and `serve` for the channels.

mod atomics;
mod batches;
mod connections;
mod deliver;
mod domains;
mod execute;
mod exposures;
mod grants;
mod interrupt;
mod leases;
mod messages;
mod reach;
#[cfg(feature = "trace")]
mod record;
mod report;
mod serve;
mod shared_queues;
mod side;
mod stop;
mod stream;
mod turn;
mod work;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use std::{fmt, io};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use verbatim_core::failure::Call;
use verbatim_core::id::DeviceId;
use verbatim_core::work::Completion;
use verbatim_core::{Engine, Input, Refusal, Reply};

use self::batches::Batches;
use self::leases::Leases;
use self::side::Side;
pub use self::stream::Stream;
use crate::backend::{Backend, Host};
use crate::custody::{Custody, Store};
use crate::error::failure;
use crate::handle::Tag;
use crate::journal::{Answer, Entry};
use crate::mail::Mailbox;
use crate::observe::{Tap, Throttle};
use crate::poller::Poller;
use crate::tcp::TcpCarrier;
use crate::{Counters, Domain, EndpointConfig, Error, Event, Instant};

const COMPLETIONS_PER_TURN: usize = 64;

bitflags::bitflags! {
    /// What the next turn has to look at. A bit may be set with nothing behind it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Pending: u8 {
        /// Work requests or packets wait for a flush.
        const POSTS = 1;
        /// Actions or needs wait, or a deadline may have passed that must be seen before a flush.
        const CHORES = 2;
        const WORK = Self::POSTS.bits() | Self::CHORES.bits();
        /// The last poll found nothing, so the user may be waiting for a wake-up.
        const ASLEEP = 4;
    }
}

/// Connections and listeners on one backend, for one thread's loop.
///
/// Register it with mio as readable, and whenever its token is ready call
/// [`poll_event`](Self::poll_event) until that returns `None`. Deadlines and calls from elsewhere
/// in your loop make it ready by themselves, so the loop needs no timeout. Without mio, use
/// [`wait`](Self::wait), or spin on [`poll_busy`](Self::poll_busy).
///
/// Events are queued, so a connection can have ended before you hear of it. A call that needs a
/// live connection then fails with an error that [`is_ended`](Error::is_ended). Every call
/// refuses a handle that is out of date or another endpoint's.
///
/// Dropping it first *lingers*: it blocks until its peers have what its channels had accepted, for
/// up to their close timeout. It then destroys what it can without waiting, and leaks the buffers that a
/// device might still use. To neither wait nor leak, [`close_all`](Self::close_all) and poll until [`is_idle`](Self::is_idle).
pub struct Endpoint<B: Backend> {
    pub(crate) tag: Tag,
    process: u32,
    pub(crate) engine: Engine,
    #[cfg(feature = "trace")]
    origin: (EndpointConfig, u64),
    tap: Tap,
    pending: Pending,
    backend: B,
    host: Arc<dyn Host>,
    /// Neither exists on virtual time.
    poller: Option<Poller>,
    tcp: Option<TcpCarrier>,
    pub(crate) mailbox: Arc<Mailbox>,
    custody: Custody,
    channels: Store,
    batches: Batches,
    leases: Leases,
    /// By the connection's slot.
    sides: Vec<Side>,
    shared_domains: BTreeMap<DeviceId, Domain>,
    /// The devices on which the program has chosen to share one by default.
    sharing: BTreeSet<DeviceId>,
    /// Events that do not come from the engine.
    own_events: VecDeque<Event>,
    completions: Box<[Completion; COMPLETIONS_PER_TURN]>,

    turns_awake: u32,
    /// `poll_busy` has been called since the endpoint last tried to sleep.
    spun: bool,
    /// Its owner asks after each call whether it [is awake](Self::is_awake), so no descriptor need say.
    pub(crate) attended: bool,
    spin: std::time::Duration,
    descriptors_due: Instant,
    backend_due: Option<Instant>,
    totals: Counters,
    throttle: Throttle,
}

impl<B: Backend> Endpoint<B> {
    /// An endpoint with the default limits.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new(backend: B) -> Result<Self, Error> {
        Self::with_config(backend, EndpointConfig::new())
    }

    /// An endpoint with these limits.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_config(mut backend: B, config: EndpointConfig) -> Result<Self, Error> {
        let (poller, tcp) = Self::attach(&mut backend).map_err(|e| failure(Call::Poller, &e))?;
        let (mailbox, seed) = (Arc::<Mailbox>::default(), backend.seed());
        poller.iter().for_each(|poller| mailbox.wake_with(poller.waker()));
        Ok(Self {
            tag: Tag::fresh(),
            process: std::process::id(),
            engine: Engine::new(config, seed),
            #[cfg(feature = "trace")]
            origin: (config, seed),
            tap: Tap::default(),
            pending: Pending::ASLEEP,
            host: backend.host(),
            backend,
            poller,
            tcp,
            mailbox,
            custody: Custody::default(),
            channels: Store::default(),
            batches: Batches::default(),
            leases: Leases::default(),
            sides: Vec::new(),
            shared_domains: BTreeMap::new(),
            sharing: BTreeSet::new(),
            own_events: VecDeque::new(),
            completions: Box::new([Completion::default(); COMPLETIONS_PER_TURN]),

            turns_awake: 0,
            spun: false,
            attended: false,
            spin: std::time::Duration::ZERO,
            descriptors_due: Instant::ZERO,
            backend_due: None,
            totals: Counters::default(),
            throttle: Throttle::default(),
        })
    }

    fn attach(backend: &mut B) -> io::Result<(Option<Poller>, Option<TcpCarrier>)> {
        if backend.has_virtual_time() {
            return Ok((None, None));
        }
        let poller = Poller::new()?;
        backend.attach(poller.registry()?, poller.waker())?;
        let tcp = (!backend.has_carrier()).then(|| poller.registry().map(TcpCarrier::new));
        Ok((Some(poller), tcp.transpose()?))
    }

    /// The backend. It is lent only to be read, since the endpoint relies on what it has been told.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    /// The time on the backend's clock. Code that uses this one runs on virtual time too.
    pub fn now(&self) -> Instant {
        self.backend.now()
    }

    pub(crate) fn entropy(&mut self) -> u64 {
        self.backend.seed()
    }

    /// Has [`Event::Timer`] with this key come at `at`, in place of any earlier plan for the key.
    pub fn set_timer(&mut self, key: u64, at: Instant) {
        self.tell(Input::SetTimer { key, at: Some(at) });
    }

    /// Clears a timer that has not fired. An event that is already queued still comes.
    pub fn clear_timer(&mut self, key: u64) {
        self.tell(Input::SetTimer { key, at: None });
    }

    /// Gives the engine one of the user's calls, and starts the actions that follow from it.
    fn call<T>(
        &mut self,
        input: Input<'_>,
        read: impl FnOnce(Reply<'_>) -> T,
    ) -> Result<T, Refusal> {
        self.tick(self.backend.now());
        self.remember_call(&input);
        let result = self.input(input).map(read);
        self.execute_actions();
        self.rouse(Pending::empty());
        result
    }

    /// The same for a call that is never refused, or whose refusal means that it is too late.
    fn tell(&mut self, input: Input<'_>) {
        let _ = self.call(input, |_| ());
    }

    /// Gives the engine an input, in the form that a trace has.
    fn input(&mut self, input: Input<'_>) -> Result<Reply<'_>, Refusal> {
        let noted = self.tap.copy(|| input.clone().into_owned());
        let reply = self.engine.handle(input);
        self.pending |= Pending::WORK;
        self.tap.note_all(|| noted.map(|input| Entry::Input(input, reply.map(Answer::from))));
        reply
    }

    /// The same for something that happened. Only a user's call can be refused.
    #[inline(never)]
    fn feed(&mut self, input: Input<'_>) {
        let _ = self.input(input);
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        if self.engine.next_deadline().is_some_and(|at| at <= now.max(self.engine.now())) {
            self.pending |= Pending::WORK;
        } else if now <= self.engine.now() {
            return;
        }
        self.engine.tick(now);
        self.tap.note(move || Entry::Input(Input::Tick { now }, Ok(Answer::Done)));
    }

    /// Sees to it that a call made outside the user's polling is followed by a poll.
    pub(crate) fn rouse(&mut self, pending: Pending) {
        self.pending |= pending;
        if self.pending.contains(Pending::ASLEEP) {
            self.wake_up();
        }
    }

    /// The same after a call on a channel, which may have left nothing to do.
    fn rouse_if_due(&mut self) {
        self.pending |= Pending::POSTS;
        if self.pending.contains(Pending::ASLEEP) && self.engine.wake() == crate::Wake::Now {
            self.wake_up();
        }
    }

    #[cold]
    fn wake_up(&mut self) {
        self.pending = Pending::WORK;
        if !self.attended {
            self.take_edge();
            self.mailbox.wake();
        }
    }

    /// Its descriptor's edge may have been taken, so it must not sleep again before it has read that.
    pub(crate) const fn take_edge(&mut self) {
        self.descriptors_due = Instant::ZERO;
    }

    #[cfg(feature = "tokio")]
    pub(crate) const fn is_awake(&self) -> bool {
        !self.pending.contains(Pending::ASLEEP)
    }

    pub(crate) fn own(&self, tag: Tag) -> Result<(), Refusal> {
        if tag == self.tag { Ok(()) } else { Err(Refusal::StaleHandle) }
    }

    pub(crate) fn descriptor(&self) -> io::Result<std::os::fd::RawFd> {
        let message = "an endpoint on virtual time has no descriptor: its simulation polls it";
        (self.poller.as_ref().map(Poller::descriptor))
            .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, message))
    }
}

/// It is only ever readable, whatever interest is given.
impl<B: Backend> mio::event::Source for Endpoint<B> {
    fn register(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.descriptor()?).register(registry, token, Interest::READABLE)?;
        self.wake_up();
        Ok(())
    }

    fn reregister(&mut self, registry: &Registry, token: Token, _: Interest) -> io::Result<()> {
        SourceFd(&self.descriptor()?).reregister(registry, token, Interest::READABLE)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.descriptor()?).deregister(registry)
    }
}

impl<B: Backend> fmt::Debug for Endpoint<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("connections", &self.engine.connections().count())
            .field("listeners", &self.engine.listeners().count())
            .finish_non_exhaustive()
    }
}
