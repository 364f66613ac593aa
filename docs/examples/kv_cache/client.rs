//! After any error but a full cache, its lease is in doubt: drop it, and connect again.

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::calls::{CallError, Request};
use verbatim_rdma::channel::{Piece, RemoteHandle};
use verbatim_rdma::tokio::{Endpoint, Error, Rails, SendBackend};
use verbatim_rdma::{Buffer, Config, Pool, RetryPolicy, Setup};

use crate::Result;
use crate::protocol::{self, COMMIT, LOOK_UP, MISSING, RELEASE, RESERVE, Shape};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Client<B: SendBackend> {
    rails: Rails<B>,
    memory: RemoteHandle,
    pool: Pool,
}

impl<B: SendBackend> Client<B> {
    pub async fn connect(endpoint: &Endpoint<B>, server: SocketAddr, shape: Shape) -> Result<Self> {
        let rails = endpoint
            .connect_rails(Setup::Cm, server, Config::new().retry(RetryPolicy::new()))
            .await?;
        let pool = rails.channel().await?.domain()?.pool(shape.page, shape.pages)?;
        Ok(Self { memory: rails.shared(0).await?, rails, pool })
    }

    /// Where the pages of a value come from.
    pub const fn pool(&self) -> &Pool {
        &self.pool
    }

    pub const fn rails(&self) -> &Rails<B> {
        &self.rails
    }

    pub async fn put(&mut self, key: u64, pages: Vec<Buffer>) -> Result {
        let slots = self.call(RESERVE, &[pages.len() as u64]).await?;
        let write = |(page, slot)| Ok(Piece::write(page, self.slot(slot)?));
        self.transfer(pages.into_iter().zip(slots).map(write).collect::<Result<_>>()?).await?;
        self.call(COMMIT, &[key]).await?;
        Ok(())
    }

    pub async fn get(&mut self, key: u64) -> Result<Option<Vec<Buffer>>> {
        let slots = match self.call(LOOK_UP, &[key]).await {
            Err(Error::Call(CallError::Failed(MISSING))) => return Ok(None),
            found => found?,
        };
        let read = |slot| Ok(Piece::read(self.pool.allocate()?, self.slot(slot)?));
        let pages = self.transfer(slots.into_iter().map(read).collect::<Result<_>>()?).await?;
        self.call(RELEASE, &[]).await?;
        Ok(Some(pages))
    }

    fn slot(&self, number: u64) -> Result<RemoteHandle> {
        let page = self.pool.buffer_size() as u64;
        Ok(self
            .memory
            .slice(number.saturating_mul(page), page)
            .ok_or("the server has no such slot")?)
    }

    async fn transfer(&self, pieces: Vec<Piece>) -> Result<Vec<Buffer>> {
        let pieces = self.rails.transfer_all(pieces).await?;
        pieces.iter().try_for_each(|piece| piece.status.clone())?;
        Ok(pieces.into_iter().filter_map(|piece| piece.buffers.into_buffer()).collect())
    }

    async fn call(&self, method: u16, numbers: &[u64]) -> std::result::Result<Vec<u64>, Error> {
        let request = Request::new(method, protocol::encode(numbers)).timeout(PATIENCE);
        let reply = self.rails.channel().await?.call(request).await?;
        Ok(protocol::decode(&reply.into_vec()))
    }
}
