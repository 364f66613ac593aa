//! What a device allows on a work queue, and how it wants a request flagged.

use crate::Refusal;
use crate::action::Capacity;
use crate::device::{Atomicity, Attachment, Extensions, Transport};
use crate::operation::Work;
use crate::vocabulary::work::{Atomic, Opcode, Queue, WorkId, WorkRequest};

/// siw sends this much without a copy, and TCP may need the pages after a later request completes.
const IWARP_ZERO_COPY: u32 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(crate) struct Rules {
    pub iwarp: bool,
    atomics: bool,
    immediate_writes: bool,
    invalidates: bool,
    segments: u32,
    read_segments: u32,
    longest: u32,
    /// A request is signalled if these bits of its sequence are set, so that room returns steadily.
    signal_mask: u32,
    /// And if it is at least this long.
    signal_from: u32,
    inline: u32,
}

impl Rules {
    pub fn new(attachment: &Attachment, capacity: Capacity, is_channel: bool) -> Self {
        let iwarp = attachment.transport == Transport::Iwarp;
        let extensions = attachment.limits.extensions;
        let read_segments = if iwarp { 1 } else { attachment.limits.read_segments };
        Self {
            iwarp,
            atomics: attachment.limits.atomicity != Atomicity::None
                && (extensions != Extensions::Local || is_channel),
            immediate_writes: extensions == Extensions::Shared,
            invalidates: attachment.limits.invalidates,
            segments: capacity.segments,
            read_segments: read_segments.clamp(1, capacity.segments),
            longest: attachment.max_message,
            signal_mask: (capacity.send_depth / 2).next_power_of_two().min(64) - 1,
            signal_from: if iwarp { IWARP_ZERO_COPY } else { u32::MAX },
            inline: capacity.inline,
        }
    }

    /// The request for `work` at `sequence`, with no id yet, and its length.
    ///
    /// It refuses what a device would refuse obscurely, or fail the queue pair for.
    #[inline(always)]
    pub fn request(
        &self,
        work: &Work<'_>,
        sequence: u32,
        read_depth: u8,
    ) -> Result<(WorkRequest, u32), Refusal> {
        let (opcode, fills) = (work.opcode, work.opcode.fills());
        let (mut length, mut count) = (0, 0);
        for segment in work.segments.iter() {
            length += u64::from(segment.length);
            count += u32::from(segment.length > 0);
        }
        let most = if opcode.is_answered() { self.read_segments } else { self.segments };
        let longest = if opcode.queue() == Queue::Send { self.longest } else { u32::MAX };
        if opcode.is_optional() {
            self.check_optional(work, count, length)?;
        }
        if count > 1 && count > most {
            return Err(Refusal::TooManySegments { count, limit: most });
        } else if length > u64::from(longest) {
            return Err(Refusal::TooLong { length, limit: longest });
        } else if opcode.is_remote() && length > work.remote.len() {
            let (length, available) = (length as u32, work.remote.len() as u32);
            return Err(Refusal::RemoteTooShort { length, available });
        } else if work.immediate.is_some() && !self.carries_immediate(opcode) {
            return Err(Refusal::ImmediateUnsupported);
        } else if opcode.is_answered() && read_depth == 0 {
            return Err(Refusal::ReadsUnsupported);
        } else if fills && length == 0 && self.iwarp {
            return Err(Refusal::EmptyBuffer);
        }
        let length = length as u32;
        let request = WorkRequest {
            id: WorkId(0),
            opcode,
            // siw can complete a send before an earlier read, so no read is ever implied.
            signalled: fills || !sequence & self.signal_mask == 0 || length >= self.signal_from,
            // siw fails its queue pair for an inline send with invalidate.
            inline: matches!(opcode, Opcode::Send | Opcode::Write)
                && !work.opaque
                && length.wrapping_sub(1) < self.inline,
            segments: count as u8,
            immediate: work.immediate,
            remote_key: work.remote.key(),
            remote_address: work.remote.address(),
            operands: work.operands,
        };
        Ok((request, length))
    }

    const fn carries_immediate(&self, opcode: Opcode) -> bool {
        match opcode {
            Opcode::Write => !self.iwarp || self.immediate_writes,
            _ => !self.iwarp && !opcode.fills(),
        }
    }

    #[inline(always)]
    fn check_optional(&self, work: &Work<'_>, count: u32, length: u64) -> Result<(), Refusal> {
        match work.opcode {
            Opcode::SendInvalidate if work.immediate.is_some() => {
                Err(Refusal::ImmediateUnsupported)
            }
            Opcode::SendInvalidate if self.invalidates => Ok(()),
            Opcode::SendInvalidate | Opcode::Bind => Err(Refusal::InvalidationUnsupported),
            _ if !self.atomics => Err(Refusal::AtomicsUnsupported),
            _ if !Atomic::fits(work.remote, count, length) => Err(Refusal::Misaligned),
            _ => Ok(()),
        }
    }
}
