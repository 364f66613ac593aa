//! What each sender was told, and what each receiver got.

use std::time::Duration;

use verbatim_rdma::channel::Fate;
use verbatim_rdma::{Cause, Instant};

use crate::sim::{Node, ProgramResult};

/// The two sides of a conversation.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

/// In a run without troubles: the longest that one client may hold up another, or a cancel.
const PROMPT: Duration = Duration::from_millis(2500);
/// The longest that a cancel may take if the peer is running, which is the stall timeout.
const BOUNDED: Duration = Duration::from_millis(10_500);

/// How a message is received. It is the low bits of its tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// By whichever of a few receives is free, which on the server are for any channel.
    Pooled,
    /// By a caller that waits for just this one.
    Awaited,
    /// By nobody, until all else is done.
    Unread,
}

impl Class {
    pub const MASK: u64 = 3;
}

#[derive(Debug)]
pub struct Message {
    pub class: Class,
    pub length: usize,
    conversation: usize,
    from: usize,
    pub accepted: Option<Instant>,
    pub cancelled: Option<Instant>,
    told: Option<Fate>,
    got: bool,
    discarded: bool,
}

#[derive(Debug, Default)]
pub struct Conversation {
    /// Whether each side has nothing left to send or to wait for.
    pub idle: [bool; 2],
    /// Whether each side has taken all that it could, after the end.
    pub emptied: [bool; 2],
    /// From when to when the client does not poll.
    pub stall: Option<(Instant, Instant)>,
    /// How much of the client's stream it was told had arrived, and how much the server read.
    pub synced: usize,
    pub read: usize,
}

#[derive(Debug)]
pub struct Ledger {
    /// Whether the backlog is small enough to fill.
    tight: bool,
    pub conversations: Vec<Conversation>,
    messages: Vec<Message>,
}

impl Ledger {
    pub const fn new(tight: bool) -> Self {
        Self { tight, conversations: Vec::new(), messages: Vec::new() }
    }

    /// Draws the messages of a new conversation, and gives its number.
    pub fn open(&mut self, node: &mut Node) -> usize {
        const LENGTHS: [usize; 6] = [5, 290, 700, 0, 1300, 290];
        const CLASSES: [Class; 4] = [Class::Pooled, Class::Awaited, Class::Unread, Class::Unread];
        let conversation = self.conversations.len();
        for from in [CLIENT, SERVER] {
            for _ in 0..2 + node.random(7) {
                self.messages.push(Message {
                    class: CLASSES[node.random(4) as usize],
                    length: LENGTHS[node.random(6) as usize],
                    conversation,
                    from,
                    accepted: None,
                    cancelled: None,
                    told: None,
                    got: false,
                    discarded: false,
                });
            }
        }
        self.conversations.push(Conversation::default());
        conversation
    }

    /// The tags of one side's messages, in order.
    pub fn tags(&self, conversation: usize, from: usize) -> impl Iterator<Item = (u64, Class)> {
        let all = (0..).zip(&self.messages);
        let own = all.filter(move |(_, it)| (it.conversation, it.from) == (conversation, from));
        own.map(|(number, it): (u64, _)| (number << 2 | it.class as u64, it.class))
    }

    pub fn message(&mut self, tag: u64) -> &mut Message {
        &mut self.messages[(tag >> 2) as usize]
    }

    pub fn told(&mut self, tag: u64, fate: Fate, node: &Node) -> ProgramResult {
        let message = &mut self.messages[(tag >> 2) as usize];
        if message.told.replace(fate) == Some(Fate::Delivered) && fate != Fate::Delivered {
            return Err(format!("{message:?} was first said to be delivered").into());
        }
        let Some(cancelled) = message.cancelled.filter(|_| message.from == SERVER) else {
            return Ok(());
        };
        let stall = self.conversations[message.conversation].stall;
        let silent = stall.is_some_and(|(start, end)| start < cancelled && cancelled < end);
        let (took, limit) = (node.now().since(cancelled), if silent { PROMPT } else { BOUNDED });
        if took > limit && !node.has_met_trouble() {
            return Err(format!("the cancel of {message:?} took {took:?}").into());
        }
        Ok(())
    }

    pub fn got(&mut self, tag: u64, length: usize, node: &Node) -> ProgramResult {
        let message = &mut self.messages[(tag >> 2) as usize];
        let accepted = message.accepted.filter(|_| message.length == length);
        let Some(accepted) = accepted.filter(|_| !message.got && !message.discarded) else {
            return Err(format!("{length} bytes were received for {message:?}").into());
        };
        message.got = true;
        // A message can wait for its own channel's backlog, but for no other client.
        let healthy = self.conversations[message.conversation].stall.is_none() && !self.tight;
        let shared = (message.class, message.from) == (Class::Pooled, CLIENT);
        let took = node.now().since(accepted);
        if healthy && shared && took > PROMPT && !node.has_met_trouble() {
            return Err(format!("{message:?} waited {took:?} for another client").into());
        }
        Ok(())
    }

    pub fn discarded(&mut self, tag: u64) {
        self.message(tag).discarded = true;
    }

    /// One side has been told why its channel ended.
    pub fn ended(&self, conversation: usize, cause: &Cause, node: &Node) -> ProgramResult {
        let stalled = self.conversations[conversation].stall.is_some();
        let expected = match cause {
            Cause::Finished | Cause::Goodbye => true,
            Cause::BacklogFull { .. } => self.tight,
            Cause::Silent => false,
            // A stalled peer can miss a close, or come back to a key that is revoked.
            _ => stalled || self.tight,
        };
        if expected || node.has_met_trouble() { Ok(()) } else { Err(format!("{cause}").into()) }
    }

    /// A sender that was told that all went well was told the truth, and so was one that may resend.
    pub fn audit(&self) -> ProgramResult {
        for message in &self.messages {
            let emptied = self.conversations[message.conversation].emptied[1 - message.from];
            let false_fate = match message.told {
                Some(Fate::Delivered) => emptied && !message.got && !message.discarded,
                Some(Fate::NeverSent) => message.got,
                _ => false,
            };
            if false_fate {
                return Err(format!("its sender was told a false fate: {message:?}").into());
            }
        }
        let short = self.conversations.iter().find(|it| it.emptied[SERVER] && it.read < it.synced);
        short.map_or(Ok(()), |it| Err(format!("a stream was not delivered: {it:?}").into()))
    }
}
