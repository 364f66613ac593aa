//! What the two ends say on their rails: addresses, shares and fences.

use std::net::{IpAddr, SocketAddr};

use verbatim_core::Backoff;
use verbatim_core::rails::{self, Note, Pair};

use super::{Group, RailEvent, Role, Route};
use crate::backend::Backend;
use crate::channel::{Envelope, Filter, Payload, ReceiveError, RemoteHandle, Violation};
use crate::{Cause, Connection, Endpoint, Error, WorkError};

/// More than this wait only for a peer that asks and does not read.
const OUTBOX_LIMIT: usize = 1024;

impl Group {
    pub(super) fn listen(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        room: Payload,
    ) {
        let filter = Filter::masked(Note::FILTER.0, Note::FILTER.1).on(channel);
        // This is refused only for a channel that has been removed.
        let _ = endpoint.receive_message(filter, room, self.context(0));
    }

    pub(super) fn tell(&mut self, channel: Connection, note: Note) {
        self.links.entry(channel).and_modify(|link| link.outbox.push_back(note));
    }

    pub(super) fn send_notes(&mut self, endpoint: &mut Endpoint<impl Backend>) {
        for (&channel, link) in &mut self.links {
            while let Some((tag, bytes)) = link.outbox.front().map(Note::encode) {
                match endpoint.send_message(channel, tag, bytes, super::CONTEXTS << 56) {
                    Err(refused) if refused.error().would_block() => break,
                    _ => link.outbox.pop_front(),
                };
            }
        }
    }

    pub(super) fn grant(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        index: u16,
    ) {
        let (memory, access) = &self.own_shares[usize::from(index)];
        let granted =
            endpoint.grant(channel, memory.buffers(), *access, self.context(index.into()));
        if let Err(error @ Error::Refused(refusal)) = granted.map_err(Error::from)
            && !error.is_ended()
            && !error.would_block()
        {
            self.drop_link(endpoint, channel, Cause::Refused(refusal));
        }
    }

    pub(super) fn granted(&mut self, channel: Connection, index: u16, handle: RemoteHandle) {
        self.tell(channel, Note::Share(index, handle));
    }

    /// A rail that lacks a share would leave the peer's pieces waiting for it.
    pub(super) fn returned(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        result: Result<(), WorkError>,
    ) {
        if let Err(WorkError::Registration(failure)) = result {
            self.drop_link(endpoint, channel, Cause::Call(failure));
        }
    }

    pub(super) fn received(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        result: Result<Envelope, ReceiveError>,
        payload: Payload,
    ) {
        let (envelope, bytes) = match result {
            Ok(envelope) => (envelope, payload.as_slice()),
            Err(ReceiveError::Truncated(envelope)) => (envelope, None),
            Err(_) => return,
        };
        let channel = envelope.connection();
        let Some(link) = self.links.get(&channel).filter(|link| link.is_up()) else { return };
        match bytes.and_then(|bytes| Note::decode(envelope.tag(), bytes)) {
            Some(note) if link.outbox.len() < OUTBOX_LIMIT => {
                self.take_note(endpoint, channel, note);
                self.listen(endpoint, channel, payload);
            }
            _ => self.drop_link(endpoint, channel, Cause::Violation(Violation::Order)),
        }
    }

    fn take_note(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        note: Note,
    ) {
        match note {
            Note::Welcome(session, addresses) if self.session == 0 => {
                self.session = session;
                self.add_routes(endpoint, channel, &addresses);
            }
            Note::Welcome(..) => {}
            Note::Share(index, grant) => {
                let handle = rails::name_share(self.session, index, grant);
                let first = !self.shares.contains_key(&index);
                if *self.shares.entry(index).or_insert(handle) != handle {
                    return self.drop_link(
                        endpoint,
                        channel,
                        Cause::Violation(Violation::Id(index)),
                    );
                }
                self.events.extend(first.then_some(RailEvent::Shared {
                    peer: self.peer,
                    index,
                    handle,
                }));
                if let Some(link) = self.links.get_mut(&channel) {
                    link.grants.insert(index, grant);
                    self.batches.spread.reaches(link.number, index);
                }
            }
            Note::Fence(number) => {
                match self.links.iter_mut().find(|(_, link)| link.number == number) {
                    Some((&fenced, link)) => {
                        link.fence_askers.insert(channel);
                        self.drop_link(endpoint, fenced, Cause::Disconnected);
                    }
                    None => self.tell(channel, Note::Fenced(number)),
                }
            }
            Note::Fenced(number) => self.batches.spread.fenced(number),
        }
    }

    fn add_routes(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        theirs: &[IpAddr],
    ) {
        let Some(first) = endpoint.info(channel).ok().and_then(|info| info.attachment) else {
            return;
        };
        let Role::Connector { routes, .. } = &mut self.role else { return };
        let (devices, port) =
            (endpoint.devices().unwrap_or_default(), routes[0].destination.port());
        routes.extend(rails::pairs(&devices, first, theirs).into_iter().map(
            |Pair { source, destination }| Route {
                source: source.map(|ip| SocketAddr::new(ip, 0)),
                destination: SocketAddr::new(destination, port),
                backoff: Backoff::default(),
            },
        ));
        (1..routes.len() as u32).for_each(|route| self.expire(endpoint, route));
    }
}
