//! Requests on the wire of InfiniBand and RoCE, and their arrival on any transport.

use std::time::Duration;

use verbatim_core::device::Atomicity;
use verbatim_core::failure::Call;
use verbatim_core::notice::{Notice, QueuePairEvent};
use verbatim_core::work::{Completion, Opcode, Status, WorkRequest};

use super::address::keys_fit;
use super::memory::Span;
use super::queue_pair::{QueuePair, State};
use super::rule::Stop;
use super::{Choice, Key, Kind, Profile, Ram, World};

/// Up to this size, mlx5 delivers a message inside its completion unless it is told not to.
const COPIED_BY_CPU: u32 = 64;

/// The receiver-not-ready timer for each code. From 2 on, it doubles with every second code.
fn rnr_wait(code: u8) -> Duration {
    let tens_of_micros = match code {
        0 => 65_536,
        1 => 1,
        _ => u64::from(2 + code % 2) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

impl World {
    /// The queue pair that would take packets from `key` now.
    pub(super) fn peer_of(&self, key: Key) -> Option<Key> {
        let ours = self.queue_pairs.get(&key)?;
        let aim = ours.aim.filter(|_| self.has_path(ours))?;
        let peer = self.aimed_at(aim)?;
        let theirs = self.queue_pairs.get(&peer)?;
        let back = theirs.aim.filter(|_| theirs.state < State::Closing && self.has_path(theirs))?;
        let expected = (Some(ours.site), ours.number, ours.sending.sequence);
        let keys = ours.partition_key.zip(theirs.partition_key);
        let heard = aim.site == Some(theirs.site) && keys.is_none_or(|(a, b)| keys_fit(a, b));
        (heard && (back.site, back.number, back.sequence) == expected).then_some(peer)
    }

    /// Whether the switches on the way carry the packets of a request of this length.
    fn carries(&self, queue_pair: &QueuePair, length: u32) -> bool {
        queue_pair.aim.is_some_and(|aim| {
            let mut ends = aim.site.into_iter().chain([queue_pair.site]);
            ends.all(|site| length.min(aim.mtu.bytes()) <= self.device(site).spec.path_mtu.bytes())
        })
    }

    fn has_lost_address(&self, queue_pair: &QueuePair) -> bool {
        let device = self.device(queue_pair.site);
        let moved = queue_pair.aim.is_some_and(|aim| aim.first_gid != device.first_gid);
        device.is(Profile::Roce) && (moved || !device.has_address)
    }

    /// A RoCE queue pair keeps the index of its GID, and is mute once the address has moved.
    fn has_path(&self, queue_pair: &QueuePair) -> bool {
        let peer = queue_pair.aim.and_then(|aim| aim.site);
        !self.has_lost_address(queue_pair)
            && peer.is_some_and(|peer| self.ports_meet(queue_pair.site, peer))
    }

    pub(super) fn transmit(&mut self, key: Key, ram: &mut dyn Ram) {
        let Some(ours) = self.queue_pairs.get(&key) else { return };
        let Some(posted) = ours.sends.get(ours.sent) else { return };
        let (request, length) = (posted.request, posted.length);
        let reading = request.opcode.is_answered();
        let refused = ours.sent > 0 && ours.sends[ours.sent - 1].status != Status::SUCCESS;
        if ours.state != State::ReadyToSend || refused {
            return;
        }
        if reading && ours.reads_sent >= ours.reads.issued {
            return self.note("a read waited for the read depth");
        }
        if request.opcode == Opcode::Bind {
            let status = self.bind_window(key, &request);
            return self.mark_sent(key, status);
        }
        if let Some(rate) = self.device(ours.site).spec.bandwidth.filter(|_| !posted.paced) {
            let next = ours.sent;
            self.queue_pairs.entry(key).and_modify(|it| it.sends[next].paced = true);
            let time = Duration::from_nanos(u64::from(length) * 1_000_000_000 / rate);
            return self.agenda.after(time, key.own(Kind::Transmit));
        }
        if let Some((link, side)) = ours.link {
            return self.transmit_to_tcp(key, link, side, ram);
        }
        let Some(peer) = self.peer_of(key).filter(|_| self.carries(ours, length)) else {
            // Requests ahead of this one have the retries for now.
            if ours.sent == 0 {
                self.retry(key, key.own(Kind::Transmit));
            }
            return;
        };

        let theirs = &self.queue_pairs[&peer];
        let mtus = [ours, theirs].map(|it| it.aim.map_or(0, |aim| aim.mtu.bytes()));
        let status = if (mtus[0] != mtus[1] && length > mtus[0].min(mtus[1]))
            || (reading && ours.reads_sent >= theirs.reads.served)
        {
            Some(self.refuse(peer, Status::REMOTE_INVALID_REQUEST))
        } else if request.opcode.is_atomic() {
            let landed = self.land(peer, &request, length, &[], ram);
            landed.map(|status| {
                if status == Status::SUCCESS { self.run_atomic(key, peer, ram) } else { status }
            })
        } else {
            let mut bytes = self.spare.pop().unwrap_or_default();
            if !reading {
                posted.read(ram, &mut bytes);
            }
            let status = self.land(peer, &request, length, &bytes, ram);
            self.recycle(bytes);
            status
        };
        match status {
            Some(status) => self.mark_sent(key, status),
            None => self.wait_for_receive(key, peer),
        }
    }

    /// Runs an atomic as it arrives. If the answer is lost, the target repeats only that.
    fn run_atomic(&mut self, key: Key, target: Key, ram: &mut dyn Ram) -> Status {
        let ours = &self.queue_pairs[&key];
        let request = ours.sends[ours.sent].request;
        if self.device(self.queue_pairs[&target].site).spec.limits.atomicity == Atomicity::None {
            return self.refuse(target, Status::REMOTE_INVALID_REQUEST);
        }
        let Ok(Some(span)) = self.open_remote(target, &request, 8) else {
            return Status::REMOTE_ACCESS;
        };
        let mut bytes = Vec::new();
        ram.read(span.at, span.length, &mut bytes);
        if let Some(old) = bytes.first_chunk().copied().map(u64::from_ne_bytes) {
            let new = match (request.opcode, request.operands) {
                (Opcode::FetchAdd, [addend, _]) => old.wrapping_add(addend),
                (_, [expected, new]) => {
                    if old == expected {
                        new
                    } else {
                        old
                    }
                }
            };
            ram.write(span.at, &new.to_ne_bytes());
        }
        self.note("an atomic ran");
        self.queue_pairs.entry(key).and_modify(|it| {
            let next = it.sent;
            it.sends[next].inline = bytes.into();
        });
        Status::SUCCESS
    }

    fn mark_sent(&mut self, key: Key, status: Status) {
        // A queue pair that is connected to itself can have failed meanwhile.
        let live = self.queue_pairs.get_mut(&key).filter(|it| it.state == State::ReadyToSend);
        let Some(ours) = live else { return };
        let Some(posted) = ours.sends.get_mut(ours.sent) else { return };
        posted.status = status;
        ours.reads_sent += u8::from(posted.request.opcode.is_answered());
        ours.sent += 1;
        ours.rnr_retried = 0;
        self.agenda.soon(key.own(Kind::Acknowledge));
        if ours.sent < ours.sends.len() {
            self.agenda.soon(key.own(Kind::Transmit));
        }
    }

    fn wait_for_receive(&mut self, key: Key, peer: Key) {
        let wait = rnr_wait(self.queue_pairs[&peer].min_rnr_timer);
        let Some(ours) = self.queue_pairs.get_mut(&key) else { return };
        ours.retried = 0;
        if ours.sending.rnr_retries == 7 {
            self.agenda.park(key.own(Kind::Transmit));
            match self.shared_by(peer) {
                Some(queue) => _ = queue.starved.insert(key),
                None => _ = self.queue_pairs.entry(peer).and_modify(|it| it.starved = Some(key)),
            }
        } else if ours.rnr_retried < ours.sending.rnr_retries {
            ours.rnr_retried += 1;
            self.agenda.after(wait, key.own(Kind::Transmit));
        } else {
            self.mark_sent(key, Status::RNR_RETRIES_EXCEEDED);
        }
    }

    /// The oldest request has had no answer.
    fn retry(&mut self, key: Key, again: Choice) {
        if self.queue_pairs.get(&key).is_some_and(|it| self.has_lost_address(it)) {
            return self.fail_oldest(key, Status::ADDRESS_LOST);
        }
        self.note("a request was sent again");
        let Some(ours) = self.queue_pairs.get_mut(&key) else { return };
        if ours.retried > ours.sending.retries {
            return self.fail_oldest(key, Status::RETRIES_EXCEEDED);
        }
        ours.retried += 1;
        self.agenda.after(Duration::from_nanos(4096 << ours.sending.ack_timeout), again);
    }

    pub(super) fn fail_oldest(&mut self, key: Key, status: Status) {
        if let Some(posted) = self.queue_pairs.get_mut(&key).and_then(|it| it.sends.pop_front()) {
            self.finish(key, &posted, status);
        }
        self.fail_queue_pair(key);
    }

    /// A read takes its data only now, so that a later write can overtake it.
    pub(super) fn acknowledge(&mut self, key: Key, ram: &mut dyn Ram) {
        let Some(ours) = self.queue_pairs.get(&key).filter(|it| it.sent > 0) else { return };
        let Some(posted) = ours.sends.front() else { return };
        let (request, length, status) = (posted.request, posted.length, posted.status);
        let (reading, fetched) = (request.opcode.is_answered(), posted.inline.clone());
        let source = self.peer_of(key).filter(|_| reading);
        if !self.has_path(ours) || (reading && status == Status::SUCCESS && source.is_none()) {
            return self.retry(key, key.own(Kind::Acknowledge));
        }
        if status != Status::SUCCESS {
            return self.fail_oldest(key, status);
        }
        if request.opcode.is_atomic() {
            return self.retire_oldest(key, fetched.to_vec(), ram);
        }
        match source.map(|peer| self.serve_read(peer, &request, length, ram)) {
            Some(Ok(bytes)) => self.retire_oldest(key, bytes, ram),
            Some(Err(status)) => self.fail_oldest(key, status),
            None => self.retire_oldest(key, Vec::new(), ram),
        }
    }

    /// The oldest request has succeeded. If it is a read or atomic, `bytes` are its data.
    pub(super) fn retire_oldest(&mut self, key: Key, bytes: Vec<u8>, ram: &mut dyn Ram) {
        let Some(ours) = self.queue_pairs.get_mut(&key).filter(|it| it.sent > 0) else { return };
        let Some(posted) = ours.sends.pop_front() else { return };
        let reading = posted.request.opcode.is_answered();
        ours.sent -= 1;
        ours.reads_sent -= u8::from(reading);
        ours.retried = 0;
        if ours.sent > 0 && ours.link.is_none() {
            self.agenda.soon(key.own(Kind::Acknowledge));
        }
        if ours.sent < ours.sends.len() {
            self.agenda.soon(key.own(Kind::Transmit));
        }
        if reading {
            posted.write(ram, &bytes);
            self.recycle(bytes);
        }
        self.finish(key, &posted, Status::SUCCESS);
    }

    pub(super) fn serve_read(
        &mut self,
        target: Key,
        request: &WorkRequest,
        length: u32,
        ram: &dyn Ram,
    ) -> Result<Vec<u8>, Status> {
        let span = self.open_remote(target, request, length)?;
        let mut bytes = self.spare.pop().unwrap_or_default();
        if let Some(span) = span {
            ram.read(span.at, span.length, &mut bytes);
        }
        Ok(bytes)
    }

    /// The memory that a read or write names. The key of an empty one is not looked at.
    fn open_remote(
        &mut self,
        target: Key,
        request: &WorkRequest,
        length: u32,
    ) -> Result<Option<Span>, Status> {
        if length == 0 {
            return Ok(None);
        }
        let queue_pair = &self.queue_pairs[&target];
        let found =
            self.span(target.endpoint.host, request.remote_key, request.remote_address, length);
        let allowed = found.filter(|(_, region)| {
            let opens = request.remote_key % 2 == 1 && region.domain == queue_pair.domain;
            region.access.allows(request.opcode)
                && opens
                && region.gate.admits(target)
                && queue_pair.remote_access
        });
        match allowed {
            Some((span, _)) => Ok(Some(span)),
            None => Err(self.refuse(target, Status::REMOTE_ACCESS)),
        }
    }

    /// Fails the target of a bad request, and passes on the status for its sender.
    pub(super) fn refuse(&mut self, target: Key, status: Status) -> Status {
        self.note("a peer's request was refused");
        let event = match status {
            Status::REMOTE_ACCESS => QueuePairEvent::AccessViolation,
            _ => QueuePairEvent::InvalidRequest,
        };
        self.raise(target, event);
        self.fail_queue_pair(target);
        status
    }

    fn raise(&mut self, key: Key, event: QueuePairEvent) {
        let queue_pair = &self.queue_pairs[&key];
        if self.device(queue_pair.site).habits.raises_events && !queue_pair.leaked {
            self.notify(key.endpoint, Notice::QueuePair { attempt: key.attempt, event });
        }
    }

    fn check_placement(&mut self, target: Key, spans: &[Span], length: u32) {
        let QueuePair { site, capacity, .. } = *self.queue_pairs[&target];
        let copied = (1..=COPIED_BY_CPU).contains(&length)
            && !capacity.opaque_receives
            && !self.device(site).is(Profile::Iwarp);
        let host = self.host(site.host);
        let is_the_devices = |span: &Span| {
            host.device_memory.iter().any(|range| range.contains(&span.at))
                || host.regions.get(&span.region).is_some_and(|region| region.dma_buf)
        };
        if copied && spans.iter().any(is_the_devices) {
            let rule =
                "memory that the CPU cannot write is received into only where that was asked for";
            self.failure(site.host, Call::PostRecv, Stop::Broke(rule));
        }
    }

    /// A request arrives. Gives the status for its sender, or `None` if it needs a receive.
    pub(super) fn land(
        &mut self,
        target: Key,
        request: &WorkRequest,
        length: u32,
        bytes: &[u8],
        ram: &mut dyn Ram,
    ) -> Option<Status> {
        let queue_pair = self.queue_pairs.get_mut(&target)?;
        let first = !std::mem::replace(&mut queue_pair.heard, true);
        let (site, own) = (queue_pair.site, !queue_pair.receives.is_empty());
        if first && self.awaits_handshake(target) {
            self.note("data overtook the handshake");
            self.raise(target, QueuePairEvent::CommunicationEstablished);
        }
        let sending = matches!(request.opcode, Opcode::Send | Opcode::SendInvalidate);
        let spec = self.device(site).spec;
        if request.opcode == Opcode::Send && length == 0 && spec.drops_empty_sends {
            return Some(Status::SUCCESS);
        }
        let takes_receive = sending || request.immediate.is_some();
        if takes_receive && !own && self.draw_receive(target).is_none() {
            if spec.forbids_receiver_not_ready {
                let rule = Stop::Broke("a receive is posted before the peer sends");
                self.failure(site.host, Call::PostRecv, rule);
            }
            self.note("the receiver was not ready");
            return None;
        }
        if !sending {
            match self.open_remote(target, request, length) {
                Ok(Some(span)) if request.opcode == Opcode::Write => ram.write(span.at, bytes),
                Ok(_) => {}
                Err(status) => return Some(status),
            }
        }
        if takes_receive {
            let receive = self.queue_pairs.get_mut(&target)?.receives.pop_front()?;
            if sending && length > receive.length {
                self.finish(target, &receive, Status::LOCAL_LENGTH);
                self.fail_queue_pair(target);
                return Some(Status::REMOTE_INVALID_REQUEST);
            }
            if sending {
                self.check_placement(target, &receive.spans, length);
                receive.write(ram, bytes);
            }
            let mut completion = Completion::new(receive.request.id, Status::SUCCESS);
            (completion.length, completion.written) = (length, !sending);
            completion.immediate = request.immediate;
            if request.opcode == Opcode::SendInvalidate {
                let Some(reported) = self.invalidate(target, request.remote_key) else {
                    // As on rxe, the sender has its acknowledgement by then.
                    self.finish(target, &receive, Status::REMOTE_INVALID_REQUEST);
                    self.fail_queue_pair(target);
                    return Some(Status::SUCCESS);
                };
                if reported {
                    completion.invalidate(request.remote_key);
                }
            }
            self.complete(target, &receive, completion);
        }
        Some(Status::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn receiver_not_ready_codes_give_the_specified_waits() {
        let micros = [0, 1, 2, 3, 12, 14, 20, 31].map(|code| super::rnr_wait(code).as_micros());
        assert_eq!(micros, [655_360, 10, 20, 30, 640, 1_280, 10_240, 491_520]);
    }
}
