//! gRPC over a channel's byte stream. A tonic service moves over by changing its set-up lines.
//!
//! ```
//! use std::error::Error;
//! use std::net::SocketAddr;
//!
//! use verbatim_rdma::Config;
//! use verbatim_rdma::tokio::{Endpoint, SendBackend};
//! use verbatim_rdma::tonic::Connector;
//!
//! async fn dial(endpoint: &Endpoint<impl SendBackend>, to: SocketAddr) -> Result<tonic::transport::Channel, Box<dyn Error>> {
//!     // The address in the URI only names the server. The connector says where it is.
//!     let server = tonic::transport::Endpoint::from_static("http://cache");
//!     Ok(server.connect_with_connector(Connector::new(endpoint, to, Config::new())).await?)
//! }
//! ```
//!
//! On the other side, give [`incoming`] to `serve_with_incoming`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use ::tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use ::tonic::transport::Uri;
use ::tonic::transport::server::{Connected, TcpConnectInfo};
use hyper_util::rt::TokioIo;

use crate::tokio::{Endpoint, Error, Listener, SendBackend, Stream};
use crate::{Config, Target};

/// Opens a channel whenever tonic wants a connection, so also after a break.
#[derive(Debug)]
pub struct Connector<B: SendBackend> {
    endpoint: Endpoint<B>,
    target: Target,
    config: Config,
}

impl<B: SendBackend> Connector<B> {
    /// One that [connects](Endpoint::connect) with these, whatever the URI. tonic connects again by
    /// itself, so `config` must not.
    pub fn new(endpoint: &Endpoint<B>, to: impl Into<Target>, config: Config) -> Self {
        Self { endpoint: endpoint.clone(), target: to.into(), config }
    }
}

impl<B: SendBackend> Clone for Connector<B> {
    fn clone(&self) -> Self {
        Self::new(&self.endpoint, self.target.clone(), self.config.clone())
    }
}

impl<B: SendBackend> tower_service::Service<Uri> for Connector<B> {
    type Response = TokioIo<Io<B>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self { endpoint, target, config } = self.clone();
        Box::pin(
            async move { Ok(TokioIo::new(Io(endpoint.connect(target, config).await?.stream()))) },
        )
    }
}

/// The connections that `listener` accepts with `config`. It ends after the error that closes the listener.
///
/// `Request::remote_addr` gives each one's peer, as it does over TCP.
pub fn incoming<B: SendBackend>(
    listener: Listener<B>,
    config: Config,
) -> impl futures_util::Stream<Item = Result<Io<B>, Error>> + Send {
    futures_util::stream::unfold(Some((listener, config)), |open| async {
        let (listener, config) = open?;
        let accepted = listener.accept(config.clone()).await;
        let closed =
            accepted.as_ref().is_err_and(|error| error.is_ended() || *error == Error::NoTask);
        Some((
            accepted.map(|channel| Io(channel.stream())),
            (!closed).then_some((listener, config)),
        ))
    })
}

/// A [`Stream`] whose flush does not wait for the peer, since HTTP/2 flushes after every frame and
/// has acknowledgements of its own.
#[derive(Debug)]
pub struct Io<B: SendBackend>(Stream<B>);

impl<B: SendBackend> Connected for Io<B> {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        let info = self.0.channel().info();
        TcpConnectInfo { local_addr: info.local, remote_addr: info.peer }
    }
}

impl<B: SendBackend> AsyncRead for Io<B> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<B: SendBackend> AsyncWrite for Io<B> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
