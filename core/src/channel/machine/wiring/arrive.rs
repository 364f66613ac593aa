//! Takes a packet apart. Nothing in it is believed until it has been checked.

use super::Channel;
use super::flush::accept_invitation;
use crate::Cause;
use crate::channel::machine::context::Context;
use crate::channel::parts::Direction;
use crate::channel::wire::{Frame, Frames, Header, Hello, OPEN_LIMIT, Violation};

/// Pages aside, more control frames than this wait only if the peer reuses ids before it has been answered.
const CONTROL_LIMIT: usize = 8 * OPEN_LIMIT as usize;

impl Channel {
    #[inline(always)]
    pub fn arrive(&mut self, slot: u16, packet: &[u8], cx: &mut Context) {
        self.receives = self.receives.saturating_sub(1);
        cx.link.blocks.give(Direction::Inbound, slot);
        if self.listening {
            self.liveness.on_packet(cx);
            if let Err(violation) = self.unpack(packet, cx) {
                self.listening = false;
                cx.abort(Cause::Violation(violation));
            }
            cx.touch();
        }
        self.progress(cx);
    }

    #[inline(always)]
    fn unpack(&mut self, packet: &[u8], cx: &mut Context) -> Result<(), Violation> {
        let header = Header::decode(packet)?;
        cx.link.arrive(&header)?;
        self.stream.arrive(&header)?;
        self.sender.acknowledge(header.acknowledged, cx)?;
        if self.sender.is_goodbye_delivered() {
            self.stream.delivered(cx);
        }
        let mut frames = Frames::new(packet);
        loop {
            while let Some((tag, length, payload)) = frames.next_message() {
                self.receiver.on_message(tag, length, payload, cx)?;
            }
            if frames.is_empty() {
                break;
            } else if let Some((frame, payload)) = frames.next().transpose()? {
                self.on_frame(frame, &packet[payload], cx)?;
            }
        }
        let waiting = cx.link.outgoing.control.len();
        if waiting > CONTROL_LIMIT
            && waiting > CONTROL_LIMIT + self.offers.pages() + self.grants.pages()
        {
            return Err(Violation::Credit);
        }
        Ok(())
    }

    #[inline(never)]
    fn on_frame(
        &mut self,
        frame: Frame,
        payload: &[u8],
        cx: &mut Context,
    ) -> Result<(), Violation> {
        match frame {
            // `unpack` has taken every message that is well formed.
            Frame::Message { .. } => return Err(Violation::Length),
            Frame::More { .. } => self.receiver.on_more(payload, cx)?,
            Frame::Stream { .. } => self.stream.on_bytes(payload, cx)?,
            Frame::StreamEnd => self.stream.on_end(cx),
            Frame::Range { memory } => self.receiver.on_range(memory, cx)?,
            Frame::Offer { id, tag, length } => self.receiver.on_offer(id, tag, length, cx)?,
            Frame::Pull { id, start } => self.offers.on_pull(id, start, cx)?,
            Frame::Chunk { .. } => self.receiver.on_chunk(payload, cx)?,
            Frame::Withdraw { id } => self.receiver.on_withdraw(id, cx),
            Frame::Settle { id, taken } => self.offers.on_settle(id, taken, cx)?,
            Frame::Page { memory } => self.borrowed.on_page(memory, cx)?,
            Frame::Grant { id, memory, access } => {
                self.borrowed.on_grant(id, memory, access, cx)?
            }
            Frame::Recall { id } => self.borrowed.give_up(id, cx),
            Frame::Release { id } => self.grants.on_release(id, cx)?,
            Frame::Reclaim { count } => cx.link.window.reclaim(count),
            Frame::Shutdown if !cx.link.has(Hello::HALF_CLOSE) => return Err(Violation::Order),
            Frame::Shutdown => self.on_shutdown(cx)?,
            Frame::Goodbye => self.on_goodbye(cx)?,
            Frame::Finish => self.on_finish(cx)?,
            Frame::Sync | Frame::Synced | Frame::Overrun { .. } if !cx.link.has(Hello::NOTICES) => {
                return Err(Violation::Order);
            }
            Frame::Resize { .. } | Frame::Resized if !cx.link.has(Hello::RESIZING) => {
                return Err(Violation::Order);
            }
            Frame::Resize { size } if cx.link.is_open() => {
                cx.link.on_resize(size, &mut cx.hub.spares, cx.raw.memory)?;
                accept_invitation(cx);
            }
            // Nothing more will be sent.
            Frame::Resize { .. } => {}
            Frame::Resized => cx.link.on_resized()?,
            Frame::Sync => cx.link.tell(Frame::Synced),
            Frame::Synced => self.stream.on_synced(cx)?,
            Frame::Overrun { limit } => cx.abort(Cause::BacklogFull { limit, here: false }),
        }
        Ok(())
    }
}
