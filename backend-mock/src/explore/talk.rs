//! The users of a channel, and the memory that its packets lie in.
//!
//! Each sends more than the smallest window holds, and checks that the other's messages come whole,
//! in order and once. The connector then closes gracefully.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use verbatim_core::channel::{self, Block, Filter, Key, Memory};
use verbatim_core::id::ConnectionId;
use verbatim_core::{Event, Input};

use super::state::{CONNECTOR, State, Tamper};
use crate::world::Ram;
use crate::{Breach, Promise};

const MESSAGES: u8 = 3;
/// So long that two do not fit the smallest packet.
const LENGTH: u32 = 64;

/// The blocks of both parties, by the upper half of their addresses.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(crate) struct Blocks(BTreeMap<u32, Vec<u8>>);

impl Blocks {
    fn name(side: usize, block: Block) -> u32 {
        2 * block.0 + side as u32
    }

    /// Gives the block's address.
    pub fn allocate(&mut self, side: usize, block: Block, length: u64) -> u64 {
        self.0.insert(Self::name(side, block), vec![0; length as usize]);
        u64::from(Self::name(side, block)) << 32
    }

    pub fn forget(&mut self, side: usize) {
        self.0.retain(|name, _| *name as usize % 2 != side);
    }

    /// Leaves zeros, so that states do not differ by old packets.
    pub fn take(&mut self, side: usize, block: Block, range: Range<usize>) -> Vec<u8> {
        let bytes = self
            .0
            .get_mut(&Self::name(side, block))
            .into_iter()
            .flat_map(|it| &mut it[range.clone()]);
        bytes.map(std::mem::take).collect()
    }
}

/// A probe's memory has the address zero, and no contents.
impl Ram for Blocks {
    fn read(&self, at: u64, length: u32, into: &mut Vec<u8>) {
        if let Some(block) = self.0.get(&((at >> 32) as u32)) {
            into.extend(&block[at as u32 as usize..][..length as usize]);
        }
    }

    fn write(&mut self, at: u64, bytes: &[u8]) {
        if let Some(block) = self.0.get_mut(&((at >> 32) as u32)) {
            block[at as u32 as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// How far a user has come. Each message is filled with its number, from 1.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(crate) struct Talk {
    sent: u8,
    received: u8,
    inbox: Vec<u8>,
}

/// One party's view of memory during one input.
pub(crate) struct View<'a> {
    pub side: usize,
    pub blocks: &'a mut Blocks,
    pub talk: &'a mut Talk,
}

impl Memory for View<'_> {
    fn gather(&mut self, _: Option<Key>, range: Range<usize>, into: &mut Vec<u8>) {
        into.resize(into.len() + range.len(), self.talk.sent + 1);
    }

    fn scatter(&mut self, _: Option<Key>, offset: usize, bytes: &[u8]) {
        self.talk.inbox.resize(offset, 0);
        self.talk.inbox.extend(bytes);
    }

    fn fill(&mut self, block: Block, offset: usize, bytes: &[u8]) {
        self.blocks.write(u64::from(Blocks::name(self.side, block)) << 32 | offset as u64, bytes);
    }

    fn pack(
        &mut self,
        block: Block,
        offset: usize,
        head: [u8; 16],
        from: Option<Key>,
        range: Range<usize>,
    ) {
        let mut frame = head.to_vec();
        self.gather(from, range, &mut frame);
        self.fill(block, offset, &frame);
    }

    fn unpack(&mut self, block: Block, range: Range<usize>, into: &mut Vec<u8>) {
        into.extend(self.blocks.take(self.side, block, range));
    }

    fn free(&mut self, block: Block, leaked: bool) {
        if !leaked {
            self.blocks.0.remove(&Blocks::name(self.side, block));
        }
    }
}

impl State {
    fn talk_mut(&mut self, side: usize) -> Option<&mut Talk> {
        Rc::make_mut(self.parties[side].as_mut()?).talk.as_mut()
    }

    pub fn talk(&mut self, side: usize, event: Event, tamper: Tamper<'_>) -> Result<(), Breach> {
        match event {
            Event::Ready { connection } => {
                self.send_all(side, connection, tamper)?;
                self.receive_next(side, connection, tamper)
            }
            Event::Writable { connection } => self.send_all(side, connection, tamper),
            Event::Channel(channel::Event::Received { result: Ok(envelope), .. }) => {
                let Some(talk) = self.talk_mut(side) else { return Ok(()) };
                talk.received += 1;
                let (number, bytes) = (talk.received, std::mem::take(&mut talk.inbox));
                if bytes != [number; LENGTH as usize] {
                    return Err(Promise::Program.broken(format!("message {number} is {bytes:?}")));
                }
                let connection = envelope.connection();
                self.succeeded[side] |= number == MESSAGES;
                if number == MESSAGES && side == CONNECTOR {
                    self.feed(
                        side,
                        &Input::Channel(channel::Input::Finish { connection }),
                        tamper,
                    )?;
                }
                self.receive_next(side, connection, tamper)
            }
            _ => Ok(()),
        }
    }

    fn send_all(
        &mut self,
        side: usize,
        connection: ConnectionId,
        tamper: Tamper<'_>,
    ) -> Result<(), Breach> {
        let send =
            Input::Channel(channel::Input::Send { connection, tag: 0, length: LENGTH.into() });
        while self.talk_mut(side).is_some_and(|talk| talk.sent < MESSAGES)
            && let Some(Ok(_)) = self.feed(side, &send, tamper)?
        {
            self.talk_mut(side).into_iter().for_each(|talk| talk.sent += 1);
        }
        Ok(())
    }

    /// It goes on after the last message, so that one too many would show.
    fn receive_next(
        &mut self,
        side: usize,
        connection: ConnectionId,
        tamper: Tamper<'_>,
    ) -> Result<(), Breach> {
        let (filter, key) = (Filter::ANY.on(connection), Key(0));
        self.call(
            side,
            &Input::Channel(channel::Input::Receive { filter, key, capacity: LENGTH }),
            tamper,
        )
    }
}
