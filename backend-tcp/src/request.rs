//! A peer that has asked to connect, and waits for the reply.

use crate::protocol::mpa::{Kind, Message};
use crate::socket::Socket;

/// No poller watches its socket, so it can go to any backend.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) socket: Socket,
    pub(crate) message: Message,
}

impl Request {
    /// A peer that cannot be told has left already.
    pub(crate) fn reject(mut self, data: Vec<u8>) {
        let _ = self.socket.greet(Kind::Reply, &self.message.rejection(data));
    }
}
