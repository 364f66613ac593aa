//! All that calls say is in their tags, so a payload is the program's alone.
//!
//! From the top: a prefix (8 bits), the lane (4), the kind (4), an argument (16) and a number (32).

const PREFIX: u64 = 0xca << 56;

/// Messages of one lane keep their order, and pass those of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// To the callee: short requests, and what follows them.
    Small,
    /// The same for long ones.
    Large,
    /// To the caller: its room.
    Welcome,
    /// To the caller, and in effect a lane for each call.
    Replies,
}

impl Lane {
    /// The tag and mask that take all of it.
    pub const fn filter(self) -> (u64, u64) {
        (PREFIX | (self as u64) << 52, !0 << 52)
    }

    /// Those that take what it has for one call.
    pub const fn filter_for(self, number: u32) -> (u64, u64) {
        let (tag, mask) = self.filter();
        (tag | number as u64, mask | u32::MAX as u64)
    }
}

/// What a message means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    /// A new call of this method.
    Request(u16),
    /// The caller wants nothing more. The answer is always [`Gone`](Self::Gone).
    Cancel,
    /// The caller has taken so many replies.
    More(u16),
    /// So many calls may be open. In the number's place is the limit on their bytes.
    Welcome(u16),
    /// A reply, with more to come.
    Reply,
    /// The last reply.
    Last,
    /// There are no more replies.
    End,
    /// The callee's program ends the call with this code.
    Fail(u16),
    /// The callee gives the call up.
    Dropped,
    /// The callee holds nothing of a cancelled call, and will say no more of it.
    Gone,
}

/// A tag, taken apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the module's text covers the fields")]
pub struct Label {
    pub lane: Lane,
    pub word: Word,
    pub number: u32,
}

impl Label {
    /// The tag to send.
    pub const fn tag(self) -> u64 {
        let (kind, argument): (u64, u16) = match self.word {
            Word::Request(method) => (0, method),
            Word::Cancel => (1, 0),
            Word::More(count) => (2, count),
            Word::Welcome(calls) => (3, calls),
            Word::Reply => (4, 0),
            Word::Last => (5, 0),
            Word::End => (6, 0),
            Word::Fail(code) => (7, code),
            Word::Dropped => (8, 0),
            Word::Gone => (9, 0),
        };
        self.lane.filter().0 | kind << 48 | (argument as u64) << 32 | self.number as u64
    }

    /// What `tag` says, if it is one of these.
    pub fn of(tag: u64) -> Option<Self> {
        use Word::*;
        let argument = (tag >> 32) as u16;
        let lanes = [Lane::Small, Lane::Large, Lane::Welcome, Lane::Replies];
        let words = [
            Request(argument),
            Cancel,
            More(argument),
            Welcome(argument),
            Reply,
            Last,
            End,
            Fail(argument),
            Dropped,
            Gone,
        ];
        let lane = *lanes.get(((tag ^ PREFIX) >> 52) as usize)?;
        Some(Self { lane, word: *words.get((tag >> 48) as usize % 16)?, number: tag as u32 })
    }
}
