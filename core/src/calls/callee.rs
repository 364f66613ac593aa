//! The end that serves.
//!
//! A call keeps its room until the program has finished it and its last word is out, even if it was
//! cancelled. So a client cannot have more work under way by cancelling.

use alloc::collections::{BTreeMap, VecDeque};

use super::{CallConfig, Label, Lane, Misconduct, REPLY_WINDOW, Room, SMALL_REQUEST, Word};
use crate::Refusal;

/// Names a request. The serial number is the executor's, since the peer chooses the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    serial: u64,
    number: u32,
}

/// News of a request, for the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Notice {
    /// Nobody wants its replies any more. This comes at most once.
    Cancelled,
    /// It takes a reply again.
    Writable,
    /// It is over, and this comes once. True if the channel has taken the program's last word.
    Over(bool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Served {
    serial: u64,
    length: u32,
    credit: u16,
    blocked: bool,
    finished: bool,
    /// What is to be said in place of the program's last word.
    instead: Option<Word>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Letter<P> {
    label: Label,
    payload: Option<P>,
    /// Whether it belongs to a call that is open here.
    open: bool,
}

/// The calls that one side serves on one channel, whose replies are each a `P`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Callee<P> {
    calls: BTreeMap<u32, Served>,
    room: Room,
    outbox: VecDeque<Letter<P>>,
    /// How many of those belong to no open call.
    strays: u32,
    notices: VecDeque<(Ticket, Notice)>,
    up: bool,
    /// Whether the peer will say no more, and so give no credit.
    deaf: bool,
}

impl<P> Callee<P> {
    /// One that takes nothing until it is [opened](Self::open).
    pub fn new(config: CallConfig) -> Self {
        let (outbox, notices) = (VecDeque::new(), VecDeque::new());
        let (calls, room) = (BTreeMap::new(), Room::new(config));
        Self { calls, room, outbox, strays: 0, notices, up: false, deaf: false }
    }

    /// Welcomes the peer of this attempt, unless it has.
    pub fn open(&mut self) {
        if !core::mem::replace(&mut self.up, true) {
            let CallConfig { calls, bytes } = self.room.limits;
            self.stray(Label { lane: Lane::Welcome, word: Word::Welcome(calls), number: bytes });
        }
    }

    fn stray(&mut self, label: Label) {
        self.strays += 1;
        self.outbox.push_back(Letter { label, payload: None, open: false });
    }

    fn say(&mut self, word: Word, number: u32, payload: Option<P>) {
        let label = Label { lane: Lane::Replies, word, number };
        self.outbox.push_back(Letter { label, payload, open: true });
    }

    /// Takes a message of the two lanes. If it is a request, gives its name and method.
    pub fn heard(
        &mut self,
        tag: u64,
        length: u32,
        serial: u64,
    ) -> Result<Option<(Ticket, u16)>, Misconduct> {
        let Label { lane, word, number } = Label::of(tag).ok_or(Misconduct)?;
        let fits = self.room.fits(length) && (lane == Lane::Large) == (length > SMALL_REQUEST);
        match (word, self.calls.get_mut(&number)) {
            _ if !self.up => {}
            (Word::Request(method), None) if fits => {
                let (credit, blocked, finished, instead) = (REPLY_WINDOW, false, false, None);
                self.room.enter(length);
                self.calls
                    .insert(number, Served { serial, length, credit, blocked, finished, instead });
                return Ok(Some((Ticket { serial, number }, method)));
            }
            (Word::Cancel, Some(_)) => self.cancel(number, Word::Gone),
            // It has crossed the last word, or its request was taken back.
            (Word::Cancel, None) if self.strays <= self.room.limits.calls.into() => {
                self.stray(Label { lane: Lane::Replies, word: Word::Gone, number });
            }
            (Word::More(count), Some(call)) if count <= REPLY_WINDOW - call.credit => {
                call.credit += count;
                if core::mem::take(&mut call.blocked) {
                    self.notices
                        .push_back((Ticket { serial: call.serial, number }, Notice::Writable));
                }
            }
            (Word::More(_), None) => {}
            _ => return Err(Misconduct),
        }
        Ok(None)
    }

    /// Drops the replies that wait, and has the call end with `word`.
    fn cancel(&mut self, number: u32, word: Word) {
        let Some(call) = self.calls.get_mut(&number) else { return };
        self.outbox.retain(|letter| !letter.open || letter.label.number != number);
        let first = call.instead.replace(word).is_none();
        if call.finished {
            self.say(word, number, None);
        } else if first {
            self.notices.push_back((Ticket { serial: call.serial, number }, Notice::Cancelled));
        }
    }

    fn unfinished(&mut self, Ticket { serial, number }: Ticket) -> Option<&mut Served> {
        self.calls.get_mut(&number).filter(|call| call.serial == serial && !call.finished)
    }

    /// Adds a reply that is not the last.
    pub fn reply(&mut self, ticket: Ticket, payload: P) -> Result<(), (Refusal, P)> {
        let deaf = self.deaf;
        match self.unfinished(ticket).filter(|call| call.instead.is_none()) {
            None => Err((Refusal::CallEnded, payload)),
            Some(Served { credit: 0, .. }) if deaf => {
                self.cancel(ticket.number, Word::Dropped);
                Err((Refusal::CallEnded, payload))
            }
            Some(call @ Served { credit: 0, .. }) => {
                call.blocked = true;
                Err((Refusal::WouldBlock, payload))
            }
            Some(call) => {
                call.credit -= 1;
                self.say(Word::Reply, ticket.number, Some(payload));
                Ok(())
            }
        }
    }

    /// The program lets go of a call, with its last word. That needs no credit.
    pub fn finish(&mut self, ticket: Ticket, word: Word, payload: Option<P>) {
        let Some(call) = self.unfinished(ticket) else { return };
        (call.finished, call.blocked) = (true, false);
        let (word, payload) = call.instead.map_or((word, payload), |word| (word, None));
        self.say(word, ticket.number, payload);
    }

    /// The next message to send. It stays the next until it has [departed](Self::departed).
    pub fn outgoing(&mut self) -> Option<(Label, &mut Option<P>)> {
        self.outbox.front_mut().map(|letter| (letter.label, &mut letter.payload))
    }

    /// The channel has `taken` that, or can never send this one.
    pub fn departed(&mut self, taken: bool) {
        let Some(Letter { label: Label { word, number, .. }, open, .. }) = self.outbox.pop_front()
        else {
            return;
        };
        if !open {
            self.strays -= 1;
        } else if !taken && matches!(word, Word::Reply | Word::Last) {
            self.cancel(number, Word::Dropped);
        } else if word != Word::Reply
            && let Some(Served { serial, length, instead, .. }) = self.calls.remove(&number)
        {
            self.room.leave(length);
            self.notices
                .push_back((Ticket { serial, number }, Notice::Over(taken && instead.is_none())));
        }
    }

    /// The peer has shut its side down.
    pub fn deafen(&mut self) {
        self.deaf = true;
        for (&number, call) in &mut self.calls {
            if core::mem::take(&mut call.blocked) {
                self.notices.push_back((Ticket { serial: call.serial, number }, Notice::Writable));
            }
        }
    }

    /// Nothing more can be sent on this attempt.
    pub fn broke(&mut self) {
        let Self { calls, notices, .. } = core::mem::replace(self, Self::new(self.room.limits));
        self.notices = notices;
        for (number, Served { serial, finished, instead, .. }) in calls {
            let ticket = Ticket { serial, number };
            self.notices
                .extend((!finished && instead.is_none()).then_some((ticket, Notice::Cancelled)));
            self.notices.push_back((ticket, Notice::Over(false)));
        }
    }

    /// The next news for the program.
    pub fn poll(&mut self) -> Option<(Ticket, Notice)> {
        self.notices.pop_front()
    }

    /// Whether it holds no call and has no news.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.notices.is_empty()
    }
}
