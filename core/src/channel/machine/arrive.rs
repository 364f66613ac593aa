//! Takes a packet apart. Nothing in it is believed until it has been checked.

use super::context::Context;
use super::state::Channel;
use crate::Cause;
use crate::channel::parts::Direction;
use crate::channel::wire::{Flags, Frame, Frames, Header, OPEN_LIMIT, Violation};
use crate::channel::{Fate, Memory};

/// More control frames than this wait only if the peer reuses ids before it has been answered.
const CONTROL_LIMIT: usize = 8 * OPEN_LIMIT as usize;

impl Channel {
    pub(super) fn arrive(
        &mut self,
        slot: u16,
        packet: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        self.link.receives = self.link.receives.saturating_sub(1);
        self.link.blocks.give(Direction::Inbound, slot);
        if self.link.listening {
            self.link.upkeep.spoke = cx.now();
            self.heard(cx);
            if let Err(violation) = self.unpack(packet, cx, memory) {
                self.link.listening = false;
                self.abort(Cause::Violation(violation), cx);
            }
            self.touch(cx.shared);
        }
        self.progress(cx, memory);
    }

    #[inline]
    fn unpack(
        &mut self,
        packet: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let header = Header::decode(packet)?;
        let (link, flags) = (&mut self.link, header.flags);
        link.window.arrive(header.credits)?;
        link.budget.arrive(header.message_budget, flags.has(Flags::MESSAGES_BLOCKED))?;
        self.stream.budget.arrive(header.stream_budget, flags.has(Flags::STREAM_BLOCKED))?;
        link.answer |= flags.has(Flags::ANSWER);
        if flags.has(Flags::STARVED) {
            link.window.grow();
        }
        self.acknowledge(header.acknowledged, cx)?;
        let mut frames = self.on_messages(Frames::new(packet), cx, memory)?;
        while let Some(frame) = frames.next() {
            let (frame, payload) = frame?;
            self.on_frame(frame, &packet[payload], cx, memory)?;
            frames = self.on_messages(frames, cx, memory)?;
        }
        if self.link.outgoing.control.len() > CONTROL_LIMIT {
            Err(Violation::Credit)
        } else {
            Ok(())
        }
    }

    /// Takes the messages at the front.
    #[inline(never)]
    fn on_messages<'a>(
        &mut self,
        mut frames: Frames<'a>,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<Frames<'a>, Violation> {
        loop {
            self.on_expected(&mut frames, cx, memory);
            let Some((tag, length, payload)) = frames.next_message() else { return Ok(frames) };
            self.on_message(tag, length, payload, cx, memory)?;
        }
    }

    #[inline]
    fn acknowledge(&mut self, count: u32, cx: &mut Context) -> Result<(), Violation> {
        let link = &mut self.link;
        let fresh = u64::from(count.wrapping_sub(link.acknowledged as u32));
        if fresh > link.departed - link.acknowledged {
            return Err(Violation::Acknowledgement);
        }
        link.acknowledged += fresh;
        let next = link.first_number + link.acknowledged;
        while let Some(&(_, key)) = link.tracked.front().filter(|(number, _)| *number < next) {
            link.tracked.pop_front();
            cx.sent(self.id, key, Fate::Delivered, false);
        }
        // Only the goodbye has a number beyond those of the messages.
        if next > self.accepted {
            self.stream_delivered(cx);
        }
        Ok(())
    }

    /// Checks that a message, an offer or a goodbye can begin here.
    #[inline]
    pub(super) fn between_messages(&self) -> Result<(), Violation> {
        let link = &self.link;
        if link.assembly.is_some() || link.farewell.heard || !link.ranges.is_empty() {
            return Err(Violation::Order);
        }
        Ok(())
    }

    #[inline(never)]
    fn on_frame(
        &mut self,
        frame: Frame,
        payload: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        match frame {
            Frame::Message { tag, length, .. } => self.on_message(tag, length, payload, cx, memory),
            Frame::More { .. } => self.on_more(payload, cx, memory),
            Frame::Stream { .. } => self.on_stream(payload, cx),
            Frame::StreamEnd => self.on_stream_end(cx),
            Frame::Range { memory } => self.on_range(memory),
            Frame::Offer { id, tag, length } => self.on_offer(id, tag, length, cx, memory),
            Frame::Pull { id } => self.on_pull(id, cx),
            Frame::Chunk { .. } => self.on_chunk(payload, cx, memory),
            Frame::Withdraw { id } => {
                self.on_withdraw(id, cx);
                Ok(())
            }
            Frame::Settle { id, taken } => self.on_settle(id, taken, cx),
            Frame::Grant { id, memory, access } => self.on_grant(id, memory, access),
            Frame::Recall { id } => {
                self.give_up_grant(id);
                Ok(())
            }
            Frame::Release { id } => self.on_release(id, cx),
            Frame::Reclaim { count } => {
                self.link.window.reclaim(count);
                Ok(())
            }
            Frame::Goodbye => self.on_goodbye(cx),
            Frame::Finish => self.on_finish(cx),
            Frame::Sync | Frame::Synced | Frame::Overrun { .. } if !self.link.notices => {
                Err(Violation::Order)
            }
            Frame::Sync => {
                self.link.outgoing.control.push_back(Frame::Synced);
                Ok(())
            }
            Frame::Synced => self.on_synced(cx),
            Frame::Overrun { limit } => {
                self.abort(Cause::BacklogFull { limit, here: false }, cx);
                Ok(())
            }
        }
    }
}
