//! The handle from which all others come.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use verbatim_core::id::DeviceId;

use super::state::State;
use super::task::Task;
use super::wait::{Locked, Topic};
use super::{Channel, Error, Failed, Listener, SendBackend};
use crate::channel::ChannelConfig;
use crate::device::DeviceInfo;
use crate::{Config, Counters, Domain, Incoming, ListenConfig, Target};

/// Channels and listeners on one backend, polled by a task. Clones are the same endpoint.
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
    /// If there is no runtime, the backend is on virtual time, or the process is out of descriptors.
    ///
    /// # Panics
    ///
    /// As any tokio socket does, if the runtime was built without I/O.
    pub fn new(backend: B) -> Result<Self, Error> {
        Self::spawn(crate::Endpoint::new(backend)?)
    }

    /// Like [`new`](Self::new), for an endpoint that you have prepared: with limits of its own, a
    /// shared domain or a recorder. Whatever it has open is closed.
    pub fn spawn(mut endpoint: crate::Endpoint<B>) -> Result<Self, Error> {
        endpoint.close_all();
        let shared = Arc::new(Locked(Mutex::new(State::new(endpoint))));
        Task::spawn(Arc::clone(&shared))?;
        // Far from any context that its earlier owner is likely to have used.
        Ok(Self(Arc::new(Handle { shared, numbers: AtomicU64::new(0x5a5a << 48) })))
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
        Channel::open(self, |endpoint| endpoint.accept(request, config)).map_err(|refused| {
            let (error, request) = refused.into_parts();
            Failed::new(error, request)
        })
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
