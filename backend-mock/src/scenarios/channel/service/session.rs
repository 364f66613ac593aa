//! One side of one conversation: its sender, its callers and its stream.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::time::Duration;

use verbatim_rdma::channel::{Fate, Fates, Filter};
use verbatim_rdma::{Connection, Error};

use super::super::{ROOM, accepted, contents, payload, worked};
use super::ledger::{CLIENT, Class, Ledger};
use crate::sim::{Node, ProgramResult};

const STREAM: usize = 100;

/// Who a receive is for.
#[derive(Debug, Clone, Copy)]
pub enum Caller {
    Pool,
    Tag(u64),
    /// Takes whatever is left, once its side is idle and again after the end.
    Sweep,
}

pub struct Session {
    pub conversation: usize,
    pub side: usize,
    channel: Connection,
    unsent: VecDeque<u64>,
    /// Whether it waits for each send to end before it begins the next, and whether one is open.
    one_by_one: bool,
    pub sending: bool,
    pub was_ready: bool,
    /// The tag of each copied message, by its number.
    copies: Vec<(u64, u64)>,
    /// The tags for which a caller waits.
    pub awaited: Vec<u64>,
    written: usize,
    /// Whether the sweep that is due has begun, and how many are under way.
    swept: bool,
    pub sweeps: u8,
    released: bool,
}

/// Posts a receive of any kind: with room or without, for ever or for a moment.
pub fn receive(node: &mut Node, filter: Filter, context: u64) -> ProgramResult {
    let on = filter.connection();
    let capacity = if node.random(4) == 3 { 100 } else { ROOM };
    let receive = match on {
        _ if node.random(3) == 2 => node.receive_vec(filter, context)?,
        Some(channel) => {
            let room = payload(node, channel, &[], capacity);
            node.receive_message(filter, room, context)?
        }
        None => node.receive_message(filter, Vec::with_capacity(capacity), context)?,
    };
    match node.random(8) {
        7 if on.is_some() => node.cancel(receive)?,
        5.. => {
            let soon = node.now() + Duration::from_micros(node.random(80));
            node.set_deadline(receive, soon)?;
        }
        _ => {}
    }
    Ok(())
}

impl Session {
    pub fn new(
        node: &mut Node,
        ledger: &Ledger,
        conversation: usize,
        side: usize,
        channel: Connection,
    ) -> Self {
        let awaited = ledger.tags(conversation, 1 - side).filter(|it| it.1 == Class::Awaited);
        Self {
            conversation,
            side,
            channel,
            unsent: ledger.tags(conversation, side).map(|(tag, _)| tag).collect(),
            one_by_one: node.random(2) == 1,
            sending: false,
            was_ready: false,
            copies: Vec::new(),
            awaited: awaited.map(|(tag, _)| tag).collect(),
            written: 0,
            swept: false,
            sweeps: 0,
            released: false,
        }
    }

    pub const fn release(&mut self) {
        (self.released, self.swept) = (true, false);
    }

    pub const fn is_over(&self) -> bool {
        self.released && self.swept && self.sweeps == 0
    }

    /// Does all that can be done now, and says whether a sweep is to begin.
    pub fn pump(&mut self, node: &mut Node, ledger: &mut Ledger) -> Result<bool, Error> {
        while let Some(&tag) = self.unsent.front().filter(|_| !(self.one_by_one && self.sending))
            && self.send(node, ledger, tag)?
        {
            self.unsent.pop_front();
        }
        let conversation = &mut ledger.conversations[self.conversation];
        let mut stream = node.stream(self.channel);
        if self.side == CLIENT {
            while let Ok(count @ 1..) = stream.write(&[7; STREAM][self.written..]) {
                self.written += count;
            }
            if stream.delivered().is_ok() {
                conversation.synced = self.written;
            }
        } else {
            while let Ok(count @ 1..) = stream.read(&mut [0; STREAM]) {
                conversation.read += count;
            }
        }
        conversation.emptied[self.side] = self.is_over();
        let idle = self.released || (self.unsent.is_empty() && self.awaited.is_empty());
        if !idle || std::mem::replace(&mut self.swept, true) {
            return Ok(false);
        }
        conversation.idle[self.side] = true;
        if conversation.idle == [true; 2] {
            worked(node.finish(self.channel))?;
        }
        self.sweeps += 1;
        Ok(true)
    }

    /// Says whether the message was accepted.
    fn send(&mut self, node: &mut Node, ledger: &mut Ledger, tag: u64) -> Result<bool, Error> {
        let message = ledger.message(tag);
        let bytes = contents(tag, message.length);
        if message.length <= 300 && node.random(2) == 0 {
            let Some(number) = accepted(node.send_copy(self.channel, tag, &bytes))? else {
                return Ok(false);
            };
            self.copies.push((number, tag));
        } else {
            let bytes = payload(node, self.channel, &bytes, bytes.len());
            let Some(send) = accepted(node.send_message(self.channel, tag, bytes, tag))? else {
                return Ok(false);
            };
            self.sending = true;
            if message.class != Class::Awaited && node.random(3) == 2 {
                let wait = [0, 30, 5_000, 300_000][node.random(4) as usize];
                let at = node.now() + Duration::from_micros(wait);
                node.set_deadline(send, at)?;
                message.cancelled = Some(at);
            }
        }
        message.accepted = Some(node.now());
        Ok(true)
    }

    /// The fates of the copied messages, which with `None` a graceful close has vouched for.
    pub fn account(&self, node: &Node, ledger: &mut Ledger, fates: Option<Fates>) -> ProgramResult {
        self.copies.iter().try_for_each(|&(number, tag)| {
            let fate = fates.map_or(Some(Fate::Delivered), |fates| fates.of(number));
            ledger.told(tag, fate.ok_or("a copied message has no fate")?, node)
        })
    }
}
