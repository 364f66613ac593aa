//! iWARP's data path: a TCP connection, which takes a send long before the peer has it.

use std::time::Duration;

use verbatim_core::notice::CmEvent;
use verbatim_core::work::{Opcode, Status, WorkRequest};

use super::cm::IdState;
use super::queue_pair::State;
use super::{Holder, Key, Kind, Ram, Side, World};

/// How many messages TCP takes before the sender has to wait.
const WINDOW: usize = 64;
/// How long Linux retransmits before it gives a connection up.
const TCP_TIMEOUT: Duration = Duration::from_secs(924);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Packet {
    Request { request: WorkRequest, length: u32, bytes: Vec<u8> },
    ReadResponse(Result<Vec<u8>, Status>),
    Close,
}

impl World {
    fn send_packet(&mut self, link: Key, to: Side, packet: Packet) {
        if let Some(found) = self.links.get_mut(&link) {
            found.end_mut(to).inbound.push_back(packet);
            self.agenda.soon(link.link(to, Kind::Deliver));
        }
    }

    /// Sends and writes complete here, so they pass reads that are still under way.
    pub(super) fn transmit_to_tcp(&mut self, key: Key, link: Key, side: Side, ram: &dyn Ram) {
        if self.links.get(&link).is_none_or(|it| it.end(side.other()).inbound.len() >= WINDOW) {
            return;
        }
        let Some(ours) = self.queue_pairs.get_mut(&key) else { return };
        let Some(posted) = ours.sends.get(ours.sent) else { return };
        let (request, length, mut bytes) = (posted.request, posted.length, Vec::new());
        if ours.sent + 1 < ours.sends.len() {
            self.agenda.soon(key.own(Kind::Transmit));
        }
        if request.opcode == Opcode::Read {
            ours.sent += 1;
            ours.reads_sent += 1;
        } else if let Some(posted) = ours.sends.remove(ours.sent) {
            if ours.sent > 0 {
                self.note("a send completed before an earlier read");
            }
            bytes = self.gather(&posted, ram);
            self.finish(key, &posted, Status::SUCCESS);
        }
        self.send_packet(link, side.other(), Packet::Request { request, length, bytes });
    }

    /// Closes this end's half of the connection, behind what it has sent.
    pub(super) fn hang_up(&mut self, link: Key, side: Side) {
        let Some(found) = self.links.get_mut(&link) else { return };
        if !std::mem::replace(&mut found.end_mut(side).closed, true) {
            self.send_packet(link, side.other(), Packet::Close);
        }
    }

    pub(super) fn deliver(&mut self, link: Key, side: Side, ram: &mut dyn Ram) {
        let Some(found) = self.links.get(&link) else { return };
        let timeout = link.link(side.other(), Kind::Timeout);
        if !self.ports_meet(found.end(side).site, found.end(side.other()).site) {
            self.agenda.park(link.link(side, Kind::Deliver));
            return self.agenda.after(TCP_TIMEOUT, timeout);
        }
        self.agenda.cancel(timeout);
        // The handshake is ahead in the stream, and lets this go on when it arrives.
        if found.has_mail_for(side) {
            return;
        }
        let Some(found) = self.links.get_mut(&link) else { return };
        let (holder, sender) = (found.end(side).holder, found.end(side.other()).holder);
        let inbound = &mut found.end_mut(side).inbound;
        let was_full = inbound.len() >= WINDOW;
        let Some(packet) = inbound.pop_front() else { return };
        if !inbound.is_empty() {
            self.agenda.soon(link.link(side, Kind::Deliver));
        }
        if was_full && let Some(Holder::Attempt(sender)) = sender {
            self.agenda.soon(sender.own(Kind::Transmit));
        }
        let live =
            |key| self.queue_pairs.get(&key).is_some_and(|it| it.state == State::ReadyToSend);
        match (packet, holder) {
            (Packet::Close, _) | (_, None) => self.close_end(link, side),
            (Packet::Request { request, length, bytes }, Some(Holder::Attempt(key)))
                if live(key) =>
            {
                if let Some(answer) = self.take_request(key, &request, length, bytes, ram) {
                    self.send_packet(link, side.other(), answer);
                }
            }
            (Packet::ReadResponse(response), Some(Holder::Attempt(key))) if live(key) => {
                match response {
                    Ok(bytes) => self.retire_oldest(key, bytes, ram),
                    Err(status) => self.fail_oldest(key, status),
                }
            }
            _ => {}
        }
    }

    /// Gives the response to a read. Any fault ends the connection, and a send or write that was
    /// refused has long completed.
    fn take_request(
        &mut self,
        key: Key,
        request: &WorkRequest,
        length: u32,
        bytes: Vec<u8>,
        ram: &mut dyn Ram,
    ) -> Option<Packet> {
        if request.opcode != Opcode::Read {
            if self.land(key, request, length, &bytes, ram).is_none() {
                self.fail_queue_pair(key);
            }
            self.recycle(bytes);
            return None;
        }
        let queue_pair = self.queue_pairs.get_mut(&key)?;
        queue_pair.heard = true;
        // The refusal goes out ahead of the close that it causes.
        let link = queue_pair.link.take();
        let response = match queue_pair.reads.served {
            0 => Err(self.refuse(key, Status::REMOTE_INVALID_REQUEST)),
            _ => self.serve_read(key, request, length, ram),
        };
        self.queue_pairs.get_mut(&key)?.link = link;
        match (response, link) {
            (Err(status), Some((link, side))) => {
                self.send_packet(link, side.other(), Packet::ReadResponse(Err(status)));
                self.hang_up(link, side);
                None
            }
            (response, _) => Some(Packet::ReadResponse(response)),
        }
    }

    pub(super) fn give_up_on_tcp(&mut self, link: Key, side: Side) {
        self.note("TCP gave up");
        self.close_end(link, side);
    }

    /// This end learns that the connection is over. Its queue pair flushes unasked.
    fn close_end(&mut self, link: Key, side: Side) {
        self.hang_up(link, side);
        let Some(holder) = self.links.get(&link).and_then(|it| it.end(side).holder) else { return };
        let Some(id) = self.ids.get(&holder) else { return };
        let event = match id.stage {
            IdState::Connecting => CmEvent::Rejected { status: -104, data: Vec::new() },
            _ => CmEvent::Disconnected,
        };
        if let (Holder::Attempt(key), IdState::Established) = (holder, id.stage) {
            self.fail_queue_pair(key);
        }
        self.end_id(holder, event);
    }
}
