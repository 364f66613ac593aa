//! A client of the echo server that uses all that a channel has, at once.

use std::io::{Read, Write};
use std::time::Duration;

use verbatim_rdma::channel::{Filter, Payload, ReceiveError};
use verbatim_rdma::{Access, Cause, Config, Connection, Event, Target};

use super::{HANDLE, ROOM, accepted, contents, payload, registered, verify, worked};
use crate::sim::{Node, Program, ProgramResult};

/// Empty, in one packet, in several, and offered; the tag of each is its index.
const LENGTHS: [usize; 6] = [0, 700, 5, 290, 1300, 60];
const STREAM: usize = 150;
const GRANTED: usize = 600;

pub(super) struct Caller {
    target: Target,
    config: Config,
    round: Option<Round>,
    finished: bool,
}

/// One try, on a channel of its own.
struct Round {
    channel: Connection,
    sent: usize,
    echoed: usize,
    written: usize,
    read: Vec<u8>,
    stream_ended: bool,
    handle: Option<Vec<u8>>,
    returned: bool,
}

impl Caller {
    pub const fn new(target: Target, config: Config) -> Self {
        Self { target, config, round: None, finished: false }
    }
}

impl Round {
    fn is_complete(&self) -> bool {
        self.echoed == LENGTHS.len() && self.stream_ended && self.returned
    }

    fn receive(&self, node: &mut Node) -> ProgramResult {
        let (room, token) = (payload(node, self.channel, &[], ROOM), node.token());
        let receive = node.receive_message(Filter::ANY.on(self.channel), room, 0)?;
        // A receive that times out in the middle of a message must lose nothing.
        if node.random(4) == 3 {
            let soon = node.now() + Duration::from_micros(node.random(60));
            node.set_deadline(receive, soon)?;
        }
        Ok(node.tie(receive, &token)?)
    }

    fn begin(&self, node: &mut Node) -> ProgramResult {
        self.receive(node)?;
        match worked(registered(node, self.channel, &contents(9, GRANTED), GRANTED))? {
            Some(buffer) => {
                _ = accepted(node.grant(self.channel, buffer, Access::RemoteReadWrite, 0))?
            }
            None => node.close(self.channel)?,
        }
        Ok(())
    }

    /// Does all that can be done now.
    fn pump(&mut self, node: &mut Node) -> ProgramResult {
        let channel = self.channel;
        if let Some(handle) = &self.handle
            && accepted(node.send_message(channel, HANDLE, handle.clone(), 0))?.is_some()
        {
            self.handle = None;
        }
        while let Some(&length) = LENGTHS.get(self.sent) {
            let message = payload(node, channel, &contents(self.sent as u64, length), length);
            if accepted(node.send_message(channel, self.sent as u64, message, 0))?.is_none() {
                break;
            }
            self.sent += 1;
        }
        let (mut stream, bytes) = (node.stream(channel), contents(7, STREAM));
        while let Ok(count @ 1..) = stream.write(&bytes[self.written..]) {
            self.written += count;
        }
        // After a goodbye, the end of the stream says nothing of how much the peer had read.
        let shut = self.written == STREAM && stream.shutdown().is_ok();
        self.stream_ended = stream.read_to_end(&mut self.read).is_ok() && shut;
        if !bytes.starts_with(&self.read) || (self.stream_ended && self.read != bytes) {
            return Err("the stream came back changed".into());
        }
        if self.is_complete() {
            worked(node.finish(channel))?;
        }
        Ok(())
    }
}

impl Program for Caller {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        let token = node.token();
        let channel = node.connect_cancellable(self.target.clone(), self.config.clone(), &token)?;
        let (read, handle) = (Vec::new(), None);
        self.round = Some(Round {
            channel,
            sent: 0,
            echoed: 0,
            written: 0,
            read,
            stream_ended: false,
            handle,
            returned: false,
        });
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        if let Event::Timer { .. } = event {
            return self.start(node);
        }
        let Some(round) = &mut self.round else { return Ok(()) };
        match event {
            Event::Ready { .. } if node.random(2) == 0 => round.begin(node)?,
            Event::Ready { .. } => round.pump(node).and_then(|()| round.begin(node))?,
            Event::Received { result: Ok(envelope), payload, .. } => {
                verify(envelope, &payload)?;
                if (envelope.tag(), Some(&envelope.len()))
                    != (round.echoed as u64, LENGTHS.get(round.echoed))
                {
                    return Err(format!("{envelope:?} came back out of turn").into());
                }
                round.echoed += 1;
                round.receive(node)?;
            }
            Event::Received { result: Err(ReceiveError::Interrupted(_)), .. } => {
                node.reach("a receive on a channel was interrupted");
                round.receive(node)?;
            }
            Event::Granted { handle, .. } => round.handle = Some(handle.to_bytes().to_vec()),
            Event::Returned { result: Ok(()), buffers, .. } => {
                let (bytes, before) = (Payload::from(buffers).into_vec(), contents(9, GRANTED));
                round.returned = true;
                if bytes != before && !bytes.iter().zip(&before).all(|(new, old)| *new == !old) {
                    return Err("the granted memory came back damaged".into());
                }
            }
            Event::Returned { .. } => node.close(round.channel)?,
            Event::Ended { cause, .. } => self.finished |= cause == Cause::Finished,
            Event::Released { connection, .. } => {
                self.round = None;
                node.remove(connection)?;
                if !self.finished {
                    let later = node.now() + Duration::from_secs(5);
                    node.set_timer(0, later);
                }
                return Ok(());
            }
            _ => {}
        }
        round.pump(node)
    }

    fn is_finished(&self) -> bool {
        self.finished
    }
}
