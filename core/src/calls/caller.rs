//! The end that calls.
//!
//! A call always has one receive posted, from the moment it is made: that carries its deadline and
//! its token. One that is given up listens on and discards, until the callee says that it is gone.

use alloc::collections::{BTreeMap, VecDeque};

use super::{
    CallConfig, CallError, Label, Lane, Misconduct, REPLY_WINDOW, Room, SMALL_REQUEST, Stop, Word,
};
use crate::Interruption;
use crate::channel::{Fate, Fates};

/// What is to be done for the call with this number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// Get its next message, and report that to [`heard`](Caller::heard) or [`unheard`](Caller::unheard).
    Listen {
        /// Whether the bytes are wanted.
        keep: bool,
        /// If not, only a message that is there already counts.
        wait: bool,
    },
    /// Cancel that receive.
    Hush,
    /// Cancel the send of its request.
    Recall,
    /// Tell the program that it has ended. This comes once.
    Ended(Result<(), CallError>),
}

/// How the channel took a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Departure {
    /// As a copy with this number.
    Copied(u64),
    /// With its buffer, which will be [returned](Caller::returned).
    Lent,
    /// Not at all, now or later.
    Refused(Stop),
}

/// Why a receive brought nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Silence {
    /// It was too short, and the message still waits.
    Short,
    /// It was cancelled or late.
    Interrupted(Interruption),
    /// The message was lost in a break.
    Lost,
    /// No more will come.
    Final,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Request {
    Waiting,
    Copied(u64),
    Lent,
    Settled(Fate),
}

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    struct Marks: u8 {
        const LISTENING = 1;
        const HAS_ROOM = 2;
        /// Its connection has ended, so all that will ever come for it is here.
        const BROKE = 4;
        /// The interruption of its receive is for that, and no cancel.
        const HUSHED = 8;
        /// It has been given up, and there may be more to discard.
        const DRAINING = 16;
        const TOLD = 32;
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Call<T> {
    data: T,
    method: u16,
    length: u32,
    request: Request,
    marks: Marks,
    outcome: Option<Result<(), CallError>>,
    /// The replies that count against its window, and those of them that the program has taken.
    replies: u16,
    taken: u16,
}

impl<T> Call<T> {
    const fn label(&self, word: Word, number: u32) -> Label {
        Label {
            lane: if self.length > SMALL_REQUEST { Lane::Large } else { Lane::Small },
            word,
            number,
        }
    }
}

/// The calls that one side makes on one channel, each with a `T` of its executor's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub struct Caller<T> {
    calls: BTreeMap<u32, Call<T>>,
    /// Known once the callee has said it.
    room: Option<Room>,
    /// The calls that wait for room, and those that have stopped doing so since.
    line: VecDeque<u32>,
    waiting: usize,
    /// Cancels and credits, which need no room.
    control: VecDeque<Label>,
    /// `None` forgets the call.
    steps: VecDeque<(u32, Option<Step>)>,
    latest: u32,
}

impl<T> Caller<T> {
    /// No call has a lower number, which leaves those to the executor.
    pub const FIRST: u32 = 8;

    /// Adds a call whose request has `length` bytes, and gives its number.
    pub fn call(&mut self, method: u16, length: u32, data: T) -> u32 {
        let number = loop {
            self.latest = self.latest.wrapping_add(1).max(Self::FIRST);
            if !self.calls.contains_key(&self.latest) {
                break self.latest;
            }
        };
        let (request, marks, outcome) = (Request::Waiting, Marks::LISTENING, None);
        let call = Call { data, method, length, request, marks, outcome, replies: 0, taken: 0 };
        self.calls.insert(number, call);
        self.line.push_back(number);
        self.waiting += 1;
        self.steps.push_back((number, Some(Step::Listen { keep: true, wait: true })));
        number
    }

    /// What came with a call, until it has ended and holds nothing.
    pub fn data(&mut self, number: u32) -> Option<&mut T> {
        self.calls.get_mut(&number).map(|call| &mut call.data)
    }

    /// Whether it holds no call, not even one that has ended.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// How many calls wait to be sent.
    pub const fn waiting(&self) -> usize {
        self.waiting
    }

    /// Whether they wait for a message on [`Lane::Welcome`].
    pub const fn awaits_welcome(&self) -> bool {
        self.room.is_none() && self.waiting > 0
    }

    /// Takes that message.
    pub fn welcomed(&mut self, tag: u64) -> Result<(), Misconduct> {
        let (None, Some(Label { word: Word::Welcome(calls @ 1..), number: bytes, .. })) =
            (self.room, Label::of(tag))
        else {
            return Err(Misconduct);
        };
        self.room = Some(Room::new(CallConfig { calls, bytes }));
        Ok(())
    }

    /// The next step, with its call's number.
    pub fn poll(&mut self) -> Option<(u32, Step)> {
        loop {
            match self.steps.pop_front()? {
                (number, Some(step)) => return Some((number, step)),
                (number, None) => self.calls.remove(&number),
            };
        }
    }

    /// The next message to send. It stays the next until it has [departed](Self::departed).
    pub fn outgoing(&mut self) -> Option<Label> {
        if let Some(&label) = self.control.front() {
            return Some(label);
        }
        loop {
            let &number = self.line.front()?;
            if let Some(call) = self.calls.get(&number).filter(|it| it.request == Request::Waiting)
            {
                let fits = self.room?.fits(call.length) && !call.marks.contains(Marks::BROKE);
                return fits.then(|| call.label(Word::Request(call.method), number));
            }
            self.line.pop_front();
        }
    }

    /// Says what became of that.
    pub fn departed(&mut self, departure: Departure) -> Option<()> {
        if self.control.pop_front().is_some() {
            return None;
        }
        let number = self.line.pop_front()?;
        let call = self.calls.get_mut(&number)?;
        call.request = match departure {
            Departure::Copied(copy) => Request::Copied(copy),
            Departure::Lent => Request::Lent,
            Departure::Refused(why) => return self.give_up(number, why),
        };
        call.marks |= Marks::HAS_ROOM;
        self.waiting -= 1;
        self.room.as_mut().map(|room| room.enter(call.length))
    }

    /// A request's buffer is back.
    pub fn returned(&mut self, number: u32, fate: Fate) -> Option<()> {
        self.calls.get_mut(&number)?.request = Request::Settled(fate);
        self.settle(number)
    }

    /// Ends a call for the program, unless it has ended.
    pub fn give_up(&mut self, number: u32, why: Stop) -> Option<()> {
        self.stop(number, why)?;
        self.steps.push_back((number, Some(Step::Hush)));
        self.settle(number)
    }

    fn stop(&mut self, number: u32, why: Stop) -> Option<()> {
        let call = self.calls.get_mut(&number).filter(|call| call.outcome.is_none())?;
        call.outcome = Some(Err(CallError::Unknown(why)));
        if call.request == Request::Waiting {
            call.request = Request::Settled(Fate::NeverSent);
            self.waiting -= 1;
            // Behind a call that waits for ever, those that time out must not pile up.
            if self.line.len() > 2 * self.waiting + 64 {
                let waits = |it: &Call<T>| it.request == Request::Waiting;
                self.line.retain(|number| self.calls.get(number).is_some_and(waits));
            }
            return Some(());
        }
        call.marks |= Marks::DRAINING;
        self.steps.extend((call.request == Request::Lent).then_some((number, Some(Step::Recall))));
        if !call.marks.contains(Marks::BROKE) {
            self.control.push_back(call.label(Word::Cancel, number));
        }
        Some(())
    }

    /// A call's receive has met a message. Says whether that is a reply for the program.
    pub fn heard(&mut self, number: u32, tag: u64) -> Result<bool, Misconduct> {
        let Some(call) = self.calls.get_mut(&number) else { return Ok(false) };
        let (word, sent) = (Label::of(tag).map(|it| it.word), call.request != Request::Waiting);
        let mut end = |outcome, is_reply| {
            call.outcome = Some(outcome);
            Ok(is_reply)
        };
        let verdict = match word {
            _ if !sent => Err(Misconduct),
            _ if call.marks.intersects(Marks::DRAINING | Marks::TOLD) => {
                if word == Some(Word::Gone) {
                    call.marks -= Marks::DRAINING;
                }
                Ok(false)
            }
            Some(Word::Reply) if call.replies < REPLY_WINDOW => {
                call.replies += 1;
                Ok(true)
            }
            Some(Word::Last) => end(Ok(()), true),
            Some(Word::End) => end(Ok(()), false),
            Some(Word::Fail(code)) => end(Err(CallError::Failed(code)), false),
            Some(Word::Dropped) => end(Err(CallError::Dropped), false),
            _ => Err(Misconduct),
        };
        if verdict.is_err() {
            self.stop(number, Stop::Broke);
        }
        self.listen_on(number);
        verdict
    }

    /// A call's receive has ended without one.
    pub fn unheard(&mut self, number: u32, silence: Silence) -> Option<()> {
        let marks = &mut self.calls.get_mut(&number)?.marks;
        match silence {
            Silence::Short => {}
            Silence::Interrupted(_) if marks.contains(Marks::HUSHED) => {}
            Silence::Interrupted(reason) => _ = self.stop(number, Stop::Interrupted(reason)),
            Silence::Lost | Silence::Final => {
                *marks |= Marks::BROKE;
                self.stop(number, Stop::Broke);
                self.calls.get_mut(&number)?.marks.set(Marks::DRAINING, silence == Silence::Lost);
            }
        }
        self.listen_on(number)
    }

    fn listen_on(&mut self, number: u32) -> Option<()> {
        let call = self.calls.get_mut(&number)?;
        call.marks -= Marks::HUSHED;
        let (keep, wait) = (call.outcome.is_none(), !call.marks.contains(Marks::BROKE));
        if keep || call.marks.contains(Marks::DRAINING) {
            self.steps.push_back((number, Some(Step::Listen { keep, wait })));
        } else {
            if let Some(room) = self.room.as_mut().filter(|_| call.marks.contains(Marks::HAS_ROOM))
            {
                room.leave(call.length);
            }
            call.marks -= Marks::LISTENING | Marks::HAS_ROOM;
        }
        self.settle(number)
    }

    /// Tells the program once the request's fate is known. A cancel or deadline does not wait for that.
    fn settle(&mut self, number: u32) -> Option<()> {
        let call = self.calls.get_mut(&number)?;
        let lent = call.request == Request::Lent;
        let outcome = match call.outcome? {
            Err(CallError::Unknown(why)) if call.request == Request::Settled(Fate::NeverSent) => {
                Err(CallError::NeverSent(why))
            }
            outcome @ Err(CallError::Unknown(Stop::Interrupted(_))) => outcome,
            _ if lent => return None,
            outcome => outcome,
        };
        if !call.marks.contains(Marks::TOLD) {
            call.marks |= Marks::TOLD;
            self.steps.push_back((number, Some(Step::Ended(outcome))));
        }
        self.steps
            .extend((!lent && !call.marks.contains(Marks::LISTENING)).then_some((number, None)));
        Some(())
    }

    /// The program has taken one of a call's replies.
    pub fn taken(&mut self, number: u32) -> Option<()> {
        let open = |it: &&mut Call<T>| it.outcome.is_none() && !it.marks.contains(Marks::BROKE);
        let call = self.calls.get_mut(&number).filter(open).filter(|it| it.taken < it.replies)?;
        call.taken += 1;
        if call.taken == REPLY_WINDOW / 2 {
            self.control.push_back(call.label(Word::More(call.taken), number));
            (call.replies, call.taken) = (call.replies - call.taken, 0);
        }
        Some(())
    }

    /// The channel has said what became of its copied messages.
    pub fn accounted(&mut self, fates: Fates) {
        for call in self.calls.values_mut() {
            if let Request::Copied(copy) = call.request {
                call.request = fates.of(copy).map_or(call.request, Request::Settled);
            }
        }
    }

    /// The channel's attempt is released. Each call gets what has come for it, and then ends.
    ///
    /// But calls wait through the attempts that no callee has welcomed, if it tries `again`.
    pub fn released(&mut self, again: bool) {
        if self.room.take().is_none() && again {
            return;
        }
        self.control.clear();
        for (&number, call) in &mut self.calls {
            call.marks = (call.marks - Marks::HAS_ROOM) | Marks::BROKE | Marks::HUSHED;
            self.steps.push_back((number, Some(Step::Hush)));
        }
    }
}
