//! Where an endpoint says what it has done, if anybody listens.
//!
//! The endpoint does the same either way. With nobody there, each call costs a test of one pointer.

use std::mem::ManuallyDrop;

use verbatim_core::id::ConnectionId;
use verbatim_core::{Engine, Event as Decided, Input, OperationId, Refusal, channel};

use super::journal::{Answer, Entry, Told};
use crate::custody::{Loan, Parcel};
use crate::memory::{Payload, Segments};
use crate::work::Order;
use crate::{Buffers, Event, Opcode, Transfer, WorkError};

/// The most bytes of one payload that a scribe is given.
const PAYLOAD_LIMIT: usize = 1 << 20;

/// Whoever writes the entries down as they happen.
#[cfg_attr(not(feature = "trace"), allow(dead_code))]
pub(crate) trait Scribe: Send {
    /// `channel` is where a packet came from, which its input does not say.
    fn entry(&mut self, entry: Entry, channel: Option<ConnectionId>);
    fn wants_payloads(&self) -> bool;
    fn payload(&mut self, connection: ConnectionId, opcode: Opcode, bytes: Vec<u8>);
    fn note(&mut self, text: String);
    /// The endpoint has nothing to do, so this is the time to write.
    fn rest(&mut self);
    fn finish(&mut self, engine: &Engine);
}

#[derive(Default)]
pub(crate) struct Audience {
    pub(crate) journal: Option<Vec<Entry>>,
    pub(crate) scribe: Option<Box<dyn Scribe>>,
}

impl Audience {
    fn push(&mut self, entry: Entry, channel: Option<ConnectionId>) {
        match (&mut self.journal, &mut self.scribe) {
            (Some(journal), None) => journal.push(entry),
            (journal, Some(scribe)) => {
                journal.iter_mut().for_each(|journal| journal.push(entry.clone()));
                scribe.entry(entry, channel);
            }
            (None, None) => {}
        }
    }

    fn payload(&mut self, id: ConnectionId, opcode: Opcode, copy: impl FnOnce(&mut Vec<u8>)) {
        if let Some(scribe) = self.scribe.as_mut().filter(|scribe| scribe.wants_payloads()) {
            let mut bytes = Vec::new();
            copy(&mut bytes);
            scribe.payload(id, opcode, bytes);
        }
    }
}

#[derive(Default)]
pub(crate) struct Tap(Option<Box<Audience>>);

impl Tap {
    #[inline]
    fn with(&mut self, tell: impl FnOnce(&mut Audience)) {
        #[cold]
        #[inline(never)]
        fn aside(audience: &mut Audience, tell: impl FnOnce(&mut Audience)) {
            tell(audience);
        }
        if let Some(audience) = &mut self.0 {
            // A new closure, or what it captures would be put in memory ahead of the test.
            aside(audience, move |audience| tell(audience));
        }
    }

    #[inline]
    pub(crate) fn note(&mut self, entry: impl FnOnce() -> Entry) {
        self.with(|it| it.push(entry(), None));
    }

    #[inline]
    pub(crate) fn note_all<I: IntoIterator<Item = Entry>>(&mut self, entries: impl FnOnce() -> I) {
        self.with(|it| entries().into_iter().for_each(|entry| it.push(entry, None)));
    }

    /// What `copy` gives, if there is anybody to note it for.
    pub(crate) fn copy<T>(&self, copy: impl FnOnce() -> T) -> Option<T> {
        self.0.is_some().then(copy)
    }

    /// The channels have taken a packet.
    #[inline]
    pub(crate) fn packet(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.with(move |it| {
            it.payload(id, Opcode::Receive, |copy| copy.extend(bytes));
            let packet = channel::Input::Packet(channel::wire::Packet::new(bytes).redacted());
            let done = Ok(Answer::Channel(channel::Reply::Done));
            it.push(Entry::Input(Input::Channel(packet), done), Some(id));
        });
    }

    /// The engine has answered the post of a raw operation.
    #[inline]
    pub(crate) fn posted(
        &mut self,
        connection: ConnectionId,
        order: Order,
        loan: &Loan,
        receipt: u64,
        posted: Result<OperationId, Refusal>,
    ) {
        self.note_all(move || {
            let (mut segments, room) = (Segments::new(), order.room(&loan.buffers).unwrap_or(None));
            let opaque =
                loan.buffers.gather(loan.buffers.domain(), room, &mut segments).unwrap_or(false);
            let work = ManuallyDrop::into_inner(order.on(&segments, opaque));
            let input = Input::Post { connection, work, context: receipt }.into_owned();
            let lent = posted.is_ok().then_some(Entry::Lent(loan.context));
            [Entry::Input(input, posted.map(Answer::Operation))].into_iter().chain(lent)
        });
    }

    /// The user gets the final event of a raw operation.
    #[inline]
    pub(crate) fn completed(
        &mut self,
        id: ConnectionId,
        receipt: u64,
        opcode: Opcode,
        result: Result<Transfer, WorkError>,
        loan: &Loan,
    ) {
        self.with(move |it| {
            let &Loan { ref buffers, context, .. } = loan;
            let told = Decided::Completed { connection: id, context: receipt, opcode, result };
            it.push(Entry::Event(told), None);
            if opcode.fills() && result.is_ok_and(|transfer| !transfer.written) {
                it.payload(id, opcode, |bytes| buffers.copy_arrived(bytes, PAYLOAD_LIMIT));
            }
            it.push(Entry::Told(final_event(context, result.is_ok(), buffers)), None);
        });
    }

    /// The user gets the final event of a send or receive on a channel.
    #[inline]
    pub(crate) fn message(
        &mut self,
        told: impl FnOnce() -> channel::Event,
        succeeded: bool,
        parcel: &Parcel,
    ) {
        self.note_all(move || {
            let &Parcel { ref payload, context, .. } = parcel;
            let got = match payload {
                Payload::Heap(_) | Payload::Bytes(_) => {
                    Told::Final { context, succeeded, length: payload.len(), buffers: Vec::new() }
                }
                Payload::Registered(buffers) => final_event(context, succeeded, buffers),
            };
            [Entry::Event(Decided::Channel(told())), Entry::Told(got)]
        });
    }

    /// The user gets any other event.
    pub(crate) fn told(&mut self, event: &Event) {
        self.note_all(|| {
            Some(Entry::Told(match event {
                Event::Setup { connection, .. } => Told::Setup(connection.id),
                Event::Ready { connection } => Told::Ready(connection.id),
                Event::Ended { connection, .. } => Told::Ended(connection.id),
                Event::Released { connection, .. } => Told::Released(connection.id),
                Event::Revoked { context, result, buffers, .. }
                | Event::Returned { context, result, buffers, .. }
                | Event::Transferred { context, result, buffers, .. } => {
                    final_event(*context, result.is_ok(), buffers)
                }
                Event::Unfilled { context, buffers, .. } => final_event(*context, false, buffers),
                _ => return None,
            }))
        });
    }

    /// A turn has found nothing to do.
    #[inline]
    pub(crate) fn rest(&mut self) {
        self.with(|it| it.scribe.iter_mut().for_each(|scribe| scribe.rest()));
    }

    pub(crate) fn audience(&mut self) -> &mut Audience {
        self.0.get_or_insert_default()
    }

    #[cfg(feature = "trace")]
    pub(crate) fn scribe(&mut self) -> Option<&mut Box<dyn Scribe>> {
        self.0.as_mut()?.scribe.as_mut()
    }

    pub(crate) fn take_journal(&mut self) -> impl Iterator<Item = Entry> + '_ {
        self.0.iter_mut().flat_map(|it| &mut it.journal).flat_map(|journal| journal.drain(..))
    }

    pub(crate) fn dismiss_scribe(&mut self, engine: &Engine) {
        if let Some(mut scribe) = self.0.as_mut().and_then(|it| it.scribe.take()) {
            scribe.finish(engine);
            self.0.take_if(|it| it.journal.is_none());
        }
    }
}

fn final_event(context: u64, succeeded: bool, buffers: &Buffers) -> Told {
    Told::Final { context, succeeded, length: buffers.len(), buffers: buffers.contents() }
}
