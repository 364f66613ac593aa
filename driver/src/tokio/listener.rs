//! Waiting for peers.

use std::net::SocketAddr;

use super::state::Door;
use super::wait::Topic;
use super::{Channel, Endpoint, Error, SendBackend};
use crate::{Config, Incoming, ListenConfig};

/// A bound listener. Dropping it closes it, and rejects the requests that wait.
#[derive(Debug)]
pub struct Listener<B: SendBackend> {
    pub(super) endpoint: Endpoint<B>,
    listener: crate::Listener,
    address: SocketAddr,
}

impl<B: SendBackend> Listener<B> {
    pub(super) async fn open(
        endpoint: &Endpoint<B>,
        address: SocketAddr,
        config: ListenConfig,
    ) -> Result<Self, Error> {
        let listener = endpoint.with(|state| {
            let listener = state.endpoint.listen(address, config);
            listener.inspect(|&listener| _ = state.listeners.insert(listener, Door::default()))
        })?;
        let mut this = Self { endpoint: endpoint.clone(), listener, address };
        this.address = this.until(|door| door.address).await?;
        Ok(this)
    }

    /// The address that it is bound to, with the port that the system chose for port 0.
    pub const fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next peer that asks to connect. [Accept](Endpoint::accept) it or reject it.
    ///
    /// # Errors
    ///
    /// If the listener has closed, as it does when its device is removed.
    pub async fn request(&self) -> Result<Incoming, Error> {
        self.until(|door| door.requests.pop_front()).await
    }

    /// [Accepts](Endpoint::accept) the next request. It does not wait for the handshake, so a slow
    /// peer holds up no other.
    ///
    /// # Errors
    ///
    /// As for those two. Unless the error [`is_ended`](Error::is_ended), the listener goes on.
    pub async fn accept(&self, config: Config) -> Result<Channel<B>, Error> {
        Ok(self.endpoint.accept(self.request().await?, config)?)
    }

    async fn until<T>(&self, look: impl Fn(&mut Door) -> Option<T>) -> Result<T, Error> {
        let found = self.endpoint.until(Topic::Listener(self.listener), |state| {
            let door = state.listeners.get_mut(&self.listener)?;
            door.drop_expired(state.endpoint.now());
            look(door).map(Ok).or_else(|| Some(Err(Error::Ended(door.cause.clone()?))))
        });
        found.await
    }
}

impl<B: SendBackend> Drop for Listener<B> {
    fn drop(&mut self) {
        self.endpoint.with(|state| {
            state.listeners.remove(&self.listener);
            // It is this endpoint's own, so this is never refused.
            let _ = state.endpoint.close_listener(self.listener);
        });
    }
}
