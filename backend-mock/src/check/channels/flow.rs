//! What one end of a channel has sent in one attempt, and what its peer has seen of that.

use std::collections::BTreeMap;

use verbatim_core::channel::Fate;
use verbatim_core::id::AttemptId;

use crate::check::{Verdict, ensure};
use crate::world::EndpointId;

pub(super) type FlowId = (EndpointId, AttemptId);
pub(super) type Flows = BTreeMap<FlowId, Flow>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Message {
    pub tag: u64,
    pub length: u64,
    /// A copied message has a number instead of an event.
    pub number: Option<u64>,
    /// It was cancelled, given a deadline, or discarded by its receiver.
    pub recalled: bool,
    /// Whether it came as an offer, once it has come.
    offered: Option<bool>,
    /// The peer's channel has an eager message, or its program an offered one.
    got: bool,
    /// The peer's channel has fetched an offered one, which its program has yet to take.
    stored: bool,
    fate: Option<Fate>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Flow {
    pub messages: Vec<Message>,
    /// The first message that has neither arrived nor been passed over.
    next: usize,
    /// The peer is a channel that is watched too.
    pub witnessed: bool,
    /// It cannot be told which of two alike arrived, so no fate is judged any more.
    blurred: bool,
    pub written: u64,
    streamed: u64,
}

impl Flow {
    pub fn new(witnessed: bool) -> Self {
        Self { witnessed, ..Self::default() }
    }

    pub fn send(&mut self, tag: u64, length: u64, number: Option<u64>) -> usize {
        self.messages.push(Message { tag, length, number, ..Message::default() });
        self.messages.len() - 1
    }

    /// Gives the message that has arrived. Only one that was recalled may be passed over.
    pub fn arrive(&mut self, tag: u64, length: u64, offered: bool) -> Result<usize, String> {
        let alike = |it: &Message| (it.tag, it.length) == (tag, length);
        let rest = &self.messages[self.next..];
        let Some(skipped) = rest.iter().position(alike) else {
            return Err(format!(
                "{length} bytes with tag {tag} arrived, but were not sent, or not now"
            ));
        };
        self.blurred |= rest[skipped].recalled && rest[skipped + 1..].iter().any(alike);
        let lost = rest[..skipped].iter().find(|it| !it.recalled);
        ensure!(self.blurred || lost.is_none(), "tag {tag} arrived ahead of {lost:?}");
        let index = self.next + skipped;
        (self.next, self.messages[index].offered) = (index + 1, Some(offered));
        if !offered {
            self.take(index)?;
        }
        Ok(index)
    }

    pub fn take(&mut self, index: usize) -> Verdict {
        self.messages[index].got = true;
        self.judge(index)
    }

    pub fn store(&mut self, index: usize) -> Verdict {
        self.messages[index].stored = true;
        self.judge(index)
    }

    /// The peer's program has been told that it is lost.
    pub fn lose(&mut self, index: usize) -> Verdict {
        self.messages[index].stored = false;
        self.judge(index)
    }

    pub fn decide(&mut self, index: usize, fate: Fate) -> Verdict {
        self.messages[index].fate = Some(fate);
        self.judge(index)
    }

    fn judge(&self, index: usize) -> Verdict {
        let message = self.messages[index];
        let wrong = if message.got || message.stored { Fate::NeverSent } else { Fate::Delivered };
        let judged = self.witnessed && !self.blurred;
        ensure!(!judged || message.fate != Some(wrong), "the fate of {message:?} is false");
        Ok(())
    }

    pub fn stream(&mut self, count: usize) -> Verdict {
        self.streamed += count as u64;
        ensure!(self.streamed <= self.written, "more of the stream arrived than was written");
        Ok(())
    }

    pub fn end_stream(&self) -> Verdict {
        ensure!(self.streamed == self.written, "the stream ended ahead of some of its bytes");
        Ok(())
    }

    /// The sender has been told that all it sent was delivered.
    pub fn finish(&self) -> Verdict {
        let lost = self.messages.iter().find(|it| !(it.got || it.stored || it.recalled));
        let judged = self.witnessed && !self.blurred;
        ensure!(!judged || lost.is_none(), "the close finished without {lost:?}");
        if self.witnessed { self.end_stream() } else { Ok(()) }
    }
}
