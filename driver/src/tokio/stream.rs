//! A channel's byte stream, in the shape of a tokio socket.

use std::io::{self, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::wait::{Topic, Waiter};
use super::{Channel, SendBackend};
use crate::Connection;

/// A read clears the part of its buffer that it offers, so it does not offer all of a huge one.
const LONGEST_READ: usize = 256 << 10;

/// The byte stream of a channel, which it keeps open. Its errors are those of
/// [`channel::Stream`](crate::channel::Stream).
///
/// A shutdown ends the outgoing direction only. That and a flush are ready once the peer's
/// channel has all that was written.
#[derive(Debug)]
pub struct Stream<B: SendBackend> {
    channel: Channel<B>,
    reader: Waiter<B>,
    writer: Waiter<B>,
    /// Whether a flush has yet to say that it is ready, and the reader's wait for that.
    flushing: bool,
    follower: Waiter<B>,
}

impl<B: SendBackend> Channel<B> {
    /// A handle on its one byte stream. Make two to read in one task and write in another.
    pub fn stream(&self) -> Stream<B> {
        let [reader, writer, follower] = [Topic::Incoming, Topic::Outgoing, Topic::Outgoing]
            .map(|topic| Waiter::new(self.endpoint(), topic(self.connection())));
        Stream { channel: self.clone(), reader, writer, flushing: false, follower }
    }
}

impl<B: SendBackend> Stream<B> {
    /// Its channel.
    pub const fn channel(&self) -> &Channel<B> {
        &self.channel
    }

    fn poll_outgoing<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        call: impl FnOnce(&mut crate::channel::Stream<'_, B>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let Self { channel, writer, .. } = self.get_mut();
        poll_call(writer, channel.connection(), cx, call)
    }
}

fn poll_call<B: SendBackend, T>(
    waiter: &mut Waiter<B>,
    connection: Connection,
    cx: &mut Context<'_>,
    call: impl FnOnce(&mut crate::channel::Stream<'_, B>) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    let result = waiter.poll(cx, |state| match call(&mut state.endpoint.stream(connection)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        result => Some(result),
    });
    Poll::Ready(ready!(result)?)
}

impl<B: SendBackend> AsyncRead for Stream<B> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { channel, reader, flushing, follower, .. } = self.get_mut();
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(LONGEST_READ));
        let count = ready!(poll_call(reader, channel.connection(), cx, |it| it.read(room)))?;
        // On a socket, a flush is over before the peer can have read the bytes and closed. Protocols
        // such as hyper's count on that, so the end of the stream lets a pending flush go first.
        if count == 0 && *flushing && buffer.remaining() > 0 {
            let _ = ready!(poll_call(follower, channel.connection(), cx, |it| it.delivered()));
            *flushing = false;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<B: SendBackend> AsyncWrite for Stream<B> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_outgoing(cx, |stream| stream.write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_outgoing(cx, |stream| stream.write_vectored(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.as_mut().poll_outgoing(cx, |stream| stream.delivered());
        self.flushing = flushed.is_pending();
        flushed
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_outgoing(cx, |stream| stream.shutdown().and_then(|()| stream.delivered()))
    }
}
