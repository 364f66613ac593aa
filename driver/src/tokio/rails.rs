//! One peer over several [rails](crate::rails).

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use super::state::State;
use super::wait::Topic;
use super::{Channel, Endpoint, Error, Failed, Listener, SendBackend};
use crate::channel::{Piece, RemoteHandle};
use crate::rails::{BatchId, Peer, RailEvent, Shareable};
use crate::{Access, Cause, Config, Connection, Incoming, Setup};

/// What has been said of a peer that the program has.
#[derive(Default)]
pub(super) struct Reach {
    /// The rails that are up and that `next_channel` has not given.
    fresh: VecDeque<Connection>,
    shares: BTreeMap<u16, RemoteHandle>,
    /// By context, for the batches that have a future.
    batches: BTreeMap<u64, Option<Vec<Piece>>>,
    cause: Option<Cause>,
}

impl<B: SendBackend> State<B> {
    pub fn note_rails(&mut self, event: RailEvent) {
        let mut change = |peer, change: &mut dyn FnMut(&mut Reach)| {
            self.peers.get_mut(&peer).map(change);
            self.waiters.wake(Topic::Peer(peer));
        };
        match event {
            RailEvent::Up { peer, channel } => {
                change(peer, &mut |reach| reach.fresh.push_back(channel));
                self.own(channel).was_ready = true;
            }
            RailEvent::Down { peer, channel, .. } => {
                self.peers
                    .entry(peer)
                    .and_modify(|reach| reach.fresh.retain(|&other| other != channel));
                self.let_go_of(channel);
            }
            RailEvent::Shared { peer, index, handle } => {
                change(peer, &mut |reach| _ = reach.shares.insert(index, handle));
            }
            RailEvent::Transferred { peer, context, pieces } => {
                let batch =
                    self.peers.get_mut(&peer).and_then(|reach| reach.batches.get_mut(&context));
                batch.map(|batch| batch.replace(pieces));
                self.waiters.wake(Topic::Operation(context));
            }
            RailEvent::Ended { peer, cause } => {
                change(peer, &mut |reach| reach.cause = Some(cause.clone()))
            }
        }
    }
}

/// One peer, over every pair of ports that reach each other. Clones are the same, and dropping the
/// last [finishes](Self::finish) it in the background.
#[derive(derive_more::Debug)]
#[debug("Rails({:?})", _0.peer)]
pub struct Rails<B: SendBackend>(Arc<Handle<B>>);

struct Handle<B: SendBackend> {
    endpoint: Endpoint<B>,
    peer: Peer,
}

impl<B: SendBackend> Endpoint<B> {
    /// [Connects](crate::rails::Rails::connect) the first rail, and waits until that is ready.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn connect_rails(
        &self,
        setup: Setup,
        address: SocketAddr,
        config: Config,
    ) -> Result<Rails<B>, Error> {
        let rails = self
            .open_rails(|state| state.rails.connect(&mut state.endpoint, setup, address, config))?;
        rails.channel().await.map(|_| rails)
    }

    /// [Accepts](crate::rails::Rails::accept) a peer's first rail. Its others need no call.
    ///
    /// # Errors
    ///
    /// As for that. The request comes back.
    pub fn accept_rails(
        &self,
        request: Incoming,
        config: Config,
    ) -> Result<Rails<B>, Failed<Incoming>> {
        Ok(self.open_rails(|state| state.rails.accept(&mut state.endpoint, request, config))?)
    }

    fn open_rails<E>(
        &self,
        open: impl FnOnce(&mut State<B>) -> Result<Peer, E>,
    ) -> Result<Rails<B>, E> {
        let peer = self.with(|state| {
            open(state).inspect(|&peer| _ = state.peers.insert(peer, Reach::default()))
        })?;
        Ok(Rails(Arc::new(Handle { endpoint: self.clone(), peer })))
    }
}

impl<B: SendBackend> Listener<B> {
    /// Like [`accept`](Self::accept), for peers that [connect with rails](Endpoint::connect_rails).
    pub async fn accept_rails(&self, config: Config) -> Result<Rails<B>, Error> {
        Ok(self.endpoint.accept_rails(self.request().await?, config)?)
    }
}

impl<B: SendBackend> Rails<B> {
    /// Waits until `look` finds something, or the peer has ended.
    async fn until<T>(
        &self,
        mut look: impl FnMut(&mut State<B>, Peer) -> Option<T>,
    ) -> Result<T, Error> {
        let peer = self.0.peer;
        let found = self.0.endpoint.until(Topic::Peer(peer), |state| {
            look(state, peer)
                .map(Ok)
                .or_else(|| Some(Err(Error::Ended(state.peers.get(&peer)?.cause.clone()?))))
        });
        found.await
    }

    async fn adopt(
        &self,
        pick: impl Fn(&mut State<B>, Peer) -> Option<Connection>,
    ) -> Result<Channel<B>, Error> {
        let channel =
            self.until(|state, peer| pick(state, peer).inspect(|&it| _ = state.own(it))).await?;
        Ok(Channel::owning(&self.0.endpoint, channel))
    }

    /// The oldest rail that is up, for messages and calls. Ask again when that one has ended.
    ///
    /// # Errors
    ///
    /// If the peer has ended.
    pub async fn channel(&self) -> Result<Channel<B>, Error> {
        self.adopt(|state, peer| state.rails.channels(peer).first().copied()).await
    }

    /// Each rail that is up, once, and then each that comes up: to serve them all. It gives `None`
    /// when the peer has ended.
    pub async fn next_channel(&self) -> Option<Channel<B>> {
        self.adopt(|state, peer| state.peers.get_mut(&peer)?.fresh.pop_front()).await.ok()
    }

    /// The rails that are up now.
    pub fn channels(&self) -> Vec<Channel<B>> {
        let up = self.0.endpoint.with(|state| {
            let up = state.rails.channels(self.0.peer);
            up.iter().for_each(|&channel| _ = state.own(channel));
            up
        });
        up.into_iter().map(|channel| Channel::owning(&self.0.endpoint, channel)).collect()
    }

    /// See [`Rails::share`](crate::rails::Rails::share).
    pub fn share(&self, memory: impl Into<Shareable>, access: Access) -> Result<u16, Error> {
        let memory = memory.into();
        Ok(self
            .0
            .endpoint
            .with(|state| state.rails.share(&mut state.endpoint, self.0.peer, memory, access))?)
    }

    /// Waits until the peer has shared the memory with this number.
    ///
    /// # Errors
    ///
    /// If it ends first.
    pub async fn shared(&self, index: u16) -> Result<RemoteHandle, Error> {
        self.until(|state, peer| state.peers.get(&peer)?.shares.get(&index).copied()).await
    }

    /// See [`Rails::locate`](crate::rails::Rails::locate).
    pub fn locate(&self, handle: RemoteHandle) -> Option<(Channel<B>, RemoteHandle)> {
        let (channel, handle) = self.0.endpoint.with(|state| {
            state.rails.locate(self.0.peer, handle).inspect(|&(channel, _)| _ = state.own(channel))
        })?;
        Some((Channel::owning(&self.0.endpoint, channel), handle))
    }

    /// Reads and writes [many pieces](crate::rails::Rails::transfer_all) over all rails, and gives each
    /// back with its status. If this is dropped, those that have left go on.
    ///
    /// # Errors
    ///
    /// If there are too many, or the peer has ended.
    pub async fn transfer_all(&self, pieces: Vec<Piece>) -> Result<Vec<Piece>, Failed<Vec<Piece>>> {
        let (Handle { endpoint, peer }, context) = (&*self.0, self.0.endpoint.fresh_number());
        let batch = endpoint.with(|state| {
            let batch = state.rails.transfer_all(&mut state.endpoint, *peer, pieces, context);
            batch.inspect(|_| {
                _ = state.peers.get_mut(peer).map(|reach| reach.batches.insert(context, None))
            })
        })?;
        let _waiting = Waiting { handle: &self.0, batch, context };
        let done = endpoint.until(Topic::Operation(context), |state| {
            state.peers.get_mut(peer)?.batches.get_mut(&context)?.take().map(Ok)
        });
        done.await.map_err(|error| Failed::new(error, Vec::new()))
    }

    /// [Finishes](Channel::finish) every rail.
    ///
    /// # Errors
    ///
    /// If one ended in any other way.
    pub async fn finish(&self) -> Result<(), Error> {
        self.0.endpoint.with(|state| state.rails.finish(&mut state.endpoint, self.0.peer));
        match self.closed().await? {
            Cause::Finished => Ok(()),
            cause => Err(Error::Ended(cause)),
        }
    }

    /// Closes every rail by force, and waits until they hold nothing.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.endpoint.with(|state| state.rails.close(&mut state.endpoint, self.0.peer));
        self.closed().await.map(drop)
    }

    /// Waits until every rail has ended and holds nothing, so that the peer can reach no share.
    pub async fn closed(&self) -> Result<Cause, Error> {
        self.until(|state, peer| state.peers.get(&peer)?.cause.clone()).await
    }
}

/// A batch's future. Dropping it cancels the batch.
struct Waiting<'a, B: SendBackend> {
    handle: &'a Handle<B>,
    batch: BatchId,
    context: u64,
}

impl<B: SendBackend> Drop for Waiting<'_, B> {
    fn drop(&mut self) {
        self.handle.endpoint.with(|state| {
            state.peers.get_mut(&self.handle.peer).map(|reach| reach.batches.remove(&self.context));
            state.rails.cancel(&mut state.endpoint, self.batch);
        });
    }
}

impl<B: SendBackend> Drop for Handle<B> {
    fn drop(&mut self) {
        self.endpoint.with(|state| {
            state.peers.remove(&self.peer);
            state.rails.finish(&mut state.endpoint, self.peer);
        });
    }
}

impl<B: SendBackend> Clone for Rails<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
