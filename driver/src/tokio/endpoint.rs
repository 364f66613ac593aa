//! The handle from which all others come.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use verbatim_core::id::DeviceId;

use super::operation::Unstarted;
use super::state::State;
use super::task::Task;
use super::wait::{Locked, Topic};
use super::{Channel, Error, Failed, Listener, Pump, SendBackend};
use crate::channel::ChannelConfig;
use crate::device::DeviceInfo;
use crate::{
    Allocation, Buffer, Config, Counters, Domain, Event, Incoming, ListenConfig, Refused, Target,
};

/// Connections and listeners on one backend, polled by a task. Clones are the same endpoint.
///
/// The task ends when every handle has gone and every channel has closed. One lock guards it all,
/// so to use several cores make an endpoint for each. If its runtime stops, every future fails with
/// [`Error::NoTask`].
#[derive(derive_more::Debug)]
#[debug("Endpoint {{ .. }}")]
pub struct Endpoint<B: SendBackend>(Arc<Handle<B>>);

struct Handle<B: SendBackend> {
    shared: Arc<Locked<B>>,
    numbers: AtomicU64,
}

impl<B: SendBackend> Endpoint<B> {
    /// An endpoint with the default limits, whose task runs on the current runtime.
    ///
    /// # Errors
    ///
    /// If there is no runtime, or the process is out of descriptors. On virtual time nothing could
    /// wake a task: there the simulation makes the endpoint, with [`pumped`](Self::pumped).
    ///
    /// # Panics
    ///
    /// As any tokio socket does, if the runtime was built without I/O.
    pub fn new(backend: B) -> Result<Self, Error> {
        Self::spawn(crate::Endpoint::new(backend)?)
    }

    /// Like [`new`](Self::new), for an endpoint that you have prepared: with limits of its own, a
    /// shared domain or a recorder. Whatever it has open is closed.
    pub fn spawn(endpoint: crate::Endpoint<B>) -> Result<Self, Error> {
        let (endpoint, pump) = Self::pumped(endpoint);
        Task::spawn(pump).map(|()| endpoint)
    }

    /// Like [`spawn`](Self::spawn), with no task: you poll it, through the [`Pump`].
    pub fn pumped(mut endpoint: crate::Endpoint<B>) -> (Self, Pump<B>) {
        endpoint.close_all();
        let shared = Arc::new(Locked(Mutex::new(State::new(endpoint))));
        // Far from any context that its earlier owner is likely to have used.
        let (pump, numbers) = (Pump(Arc::clone(&shared)), AtomicU64::new(0x5a5a << 48));
        (Self(Arc::new(Handle { shared, numbers })), pump)
    }

    /// Connects a channel, and waits until it is ready. A config with no
    /// [`ChannelConfig`] gets the default one.
    ///
    /// # Errors
    ///
    /// If the config cannot work, or the last attempt that its retry policy allows has failed.
    pub async fn connect(
        &self,
        to: impl Into<Target>,
        config: Config,
    ) -> Result<Channel<B>, Error> {
        let (target, config) = (to.into(), as_channel(config));
        let channel = Channel::open(self, |endpoint| endpoint.connect(target, config))?;
        channel.ready().await?;
        Ok(channel)
    }

    /// Listens, and waits until the address is bound.
    ///
    /// # Errors
    ///
    /// If the config cannot work, or the address cannot be bound.
    pub async fn listen(&self, at: SocketAddr, config: ListenConfig) -> Result<Listener<B>, Error> {
        Listener::open(self, at, config).await
    }

    /// Accepts a [request](Listener::request) that came to any endpoint of this host.
    ///
    /// The channel can be used at once: its futures wait until it is [ready](Channel::ready).
    ///
    /// # Errors
    ///
    /// If the config cannot work, or the endpoint is full. The request comes back.
    pub fn accept(
        &self,
        request: Incoming,
        config: Config,
    ) -> Result<Channel<B>, Failed<Incoming>> {
        let config = as_channel(config);
        Channel::open(self, |endpoint| endpoint.accept(request, config)).map_err(Failed::from)
    }

    /// Waits until no listener or channel is open or closing.
    pub async fn idle(&self) -> Result<(), Error> {
        self.until(Topic::Idle, |state| state.is_quiet().then_some(Ok(()))).await
    }

    /// Forces every listener and channel to close, cancels every receive, and waits until
    /// [`idle`](Self::idle).
    pub async fn close_all(&self) -> Result<(), Error> {
        self.with(|state| state.endpoint.close_all());
        self.idle().await
    }

    /// See [`Endpoint::devices`](crate::Endpoint::devices).
    pub fn devices(&self) -> Result<Vec<DeviceInfo>, Error> {
        Ok(self.with(|state| state.endpoint.devices())?)
    }

    /// See [`Endpoint::new_domain`](crate::Endpoint::new_domain).
    pub fn new_domain(&self, device: DeviceId) -> Result<Domain, Error> {
        Ok(self.with(|state| state.endpoint.new_domain(device))?)
    }

    /// Like [`Domain::register`], without holding up the thread.
    ///
    /// # Errors
    ///
    /// As for that. The memory comes back.
    pub async fn register(
        &self,
        domain: &Domain,
        memory: impl Into<Allocation>,
    ) -> Result<Buffer, Failed<Option<Allocation>>> {
        let call = |it: &mut crate::Endpoint<B>, memory: Option<Allocation>, context| {
            let begun = it.register(domain, memory.unwrap_or_else(|| Vec::new().into()), context);
            begun.map_err(|refused| refused.map(Some))
        };
        let read = |event| {
            let Event::Registered { result, .. } = event else { return None };
            Some(result.map_err(|refused| Refused::map(*refused, Some).into()))
        };
        Unstarted::at_once(self, None, Some(memory.into())).run(call, read).await
    }

    /// See [`Endpoint::shared_domain`](crate::Endpoint::shared_domain).
    pub fn shared_domain(&self, device: DeviceId) -> Result<Domain, Error> {
        Ok(self.with(|state| state.endpoint.shared_domain(device))?)
    }

    /// See [`Endpoint::counters`](crate::Endpoint::counters).
    pub fn counters(&self) -> Counters {
        self.with(|state| state.endpoint.counters())
    }

    pub(super) fn with<T>(&self, change: impl FnOnce(&mut State<B>) -> T) -> T {
        self.0.shared.with(change)
    }

    pub(super) fn fresh_number(&self) -> u64 {
        self.0.numbers.fetch_add(1, Ordering::Relaxed)
    }
}

fn as_channel(config: Config) -> Config {
    if config.chosen_channel().is_some() { config } else { config.channel(ChannelConfig::new()) }
}

impl<B: SendBackend> Drop for Handle<B> {
    fn drop(&mut self) {
        self.shared.with(|state| {
            state.abandoned = true;
            state.endpoint.rouse(crate::endpoint::Pending::empty());
        });
    }
}

impl<B: SendBackend> Clone for Endpoint<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
