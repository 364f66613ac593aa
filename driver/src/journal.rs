//! All that passes between an endpoint and its engine, for checkers and traces.

use std::ops::Deref;

use verbatim_core::action::Action;
use verbatim_core::id::{AttemptId, ConnectionId, ListenerId, Ticket};
use verbatim_core::work::{Segment, WorkRequest};
use verbatim_core::{
    Engine, EngineConfig, Event, ExposureId, Input, OperationId, Refusal, Reply, channel,
};

use crate::{Buffers, Opcode};

/// One thing that went into the engine or was taken out. None holds a payload.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Entry {
    /// An input, and what the engine answered.
    Input(Input<'static>, Result<Answer, Refusal>),
    /// An action, when it was started.
    Action(Ticket, Action),
    /// An event, when it was taken.
    Event(Event),
}

/// A [`Reply`] that borrows nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "trace", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the reply of the same name")]
pub enum Answer {
    Done,
    Stale,
    Connection(ConnectionId),
    Listener(ListenerId),
    Operation(OperationId),
    Exposure(ExposureId),
    Post(AttemptId, Vec<(WorkRequest, Vec<Segment>)>),
    Channel(channel::Reply),
}

impl From<Reply<'_>> for Answer {
    fn from(reply: Reply<'_>) -> Self {
        match reply {
            Reply::Stale => Self::Stale,
            Reply::Connection(id) => Self::Connection(id),
            Reply::Listener(id) => Self::Listener(id),
            Reply::Operation(id) => Self::Operation(id),
            Reply::Exposure(id) => Self::Exposure(id),
            Reply::Post(batch) => {
                let requests =
                    batch.iter().map(|(request, segments)| (*request, segments.to_vec()));
                Self::Post(batch.attempt(), requests.collect())
            }
            Reply::Channel(reply) => Self::Channel(reply),
            _ => Self::Done,
        }
    }
}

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

/// Where the entries go.
#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) entries: Option<Vec<Entry>>,
    pub(crate) scribe: Option<Box<dyn Scribe>>,
}

impl Journal {
    fn push(&mut self, entry: Entry, channel: Option<ConnectionId>) {
        match (&mut self.entries, &mut self.scribe) {
            (Some(entries), None) => entries.push(entry),
            (entries, Some(scribe)) => {
                entries.iter_mut().for_each(|entries| entries.push(entry.clone()));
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

/// The engine, changed only through methods that can keep a journal.
///
/// Without one, each of them costs a test of one pointer.
pub(crate) struct Journaled {
    engine: Engine,
    journal: Option<Box<Journal>>,
    #[cfg_attr(not(feature = "trace"), allow(dead_code))]
    pub(crate) origin: (EngineConfig, u64),
}

impl Journaled {
    pub(crate) fn new(config: EngineConfig, seed: u64) -> Self {
        Self { engine: Engine::new(config, seed), journal: None, origin: (config, seed) }
    }

    /// Whether anything must go through these methods. If not, the bare engine does the same.
    #[inline(always)]
    pub(crate) const fn is_watched(&self) -> bool {
        self.journal.is_some()
    }

    /// The engine itself, for its shortcuts, unless somebody has to see each input and event.
    #[inline(always)]
    pub(crate) fn unwatched(&mut self) -> Option<&mut Engine> {
        self.journal.is_none().then_some(&mut self.engine)
    }

    pub(crate) fn journal(&mut self) -> &mut Journal {
        self.journal.get_or_insert_default()
    }

    pub(crate) fn scribe(&mut self) -> Option<&mut Box<dyn Scribe>> {
        self.journal.as_mut()?.scribe.as_mut()
    }

    pub(crate) fn take_entries(&mut self) -> impl Iterator<Item = Entry> + '_ {
        let entries = self.journal.as_mut().and_then(|journal| journal.entries.as_mut());
        entries.into_iter().flat_map(|entries| entries.drain(..))
    }

    pub(crate) fn dismiss_scribe(&mut self) {
        if let Some(mut scribe) = self.journal.as_mut().and_then(|it| it.scribe.take()) {
            scribe.finish(&self.engine);
            self.journal.take_if(|journal| journal.entries.is_none());
        }
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, input: Input<'_>) -> Result<Reply<'_>, Refusal> {
        match &mut self.journal {
            None => self.engine.handle(input),
            Some(journal) => Self::handle_and_note(&mut self.engine, journal, input.into_owned()),
        }
    }

    #[cold]
    fn handle_and_note<'a>(
        engine: &'a mut Engine,
        journal: &mut Journal,
        input: Input<'static>,
    ) -> Result<Reply<'a>, Refusal> {
        let result = engine.handle(input.clone());
        journal.push(Entry::Input(input, result.map(Answer::from)), None);
        result
    }

    #[inline(always)]
    pub(crate) fn handle_channel(
        &mut self,
        input: channel::Input<'_>,
        memory: &mut impl channel::Memory,
    ) -> Result<channel::Reply, Refusal> {
        match &mut self.journal {
            None => self.engine.handle_channel(input, memory),
            Some(journal) => {
                Self::handle_channel_and_note(&mut self.engine, journal, input, memory)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn handle_channel_and_note(
        engine: &mut Engine,
        journal: &mut Journal,
        input: channel::Input<'_>,
        memory: &mut impl channel::Memory,
    ) -> Result<channel::Reply, Refusal> {
        let mut source = None;
        if let channel::Input::Packet(packet) = &input
            && let Some(&Event::Completed { connection: id, .. }) = engine.unserved_events().next()
        {
            source = Some(id);
            journal.payload(id, Opcode::Receive, |bytes| bytes.extend(packet.bytes()));
        }
        let noted = Input::Channel(input.clone().into_owned());
        let result = engine.handle_channel(input, memory);
        journal.push(Entry::Input(noted, result.map(Answer::Channel)), source);
        result
    }

    pub(crate) fn poll_action(&mut self) -> Option<(Ticket, Action)> {
        let (ticket, action) = self.engine.poll_action()?;
        if let Some(journal) = &mut self.journal {
            journal.push(Entry::Action(ticket, action.clone()), None);
        }
        Some((ticket, action))
    }

    #[inline(always)]
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        if self.is_watched() {
            self.note_next_event();
        }
        self.engine.poll_event()
    }

    #[cold]
    fn note_next_event(&mut self) {
        let next = self.engine.pending_events().next().cloned();
        if let Some(event) = next {
            self.journal().push(Entry::Event(event), None);
        }
    }

    /// A receive or read of a raw connection is over, and has filled `buffers` if it succeeded.
    #[inline(always)]
    pub(crate) fn arrived(&mut self, id: ConnectionId, opcode: Opcode, buffers: Option<&Buffers>) {
        if let (Some(journal), Some(buffers)) = (&mut self.journal, buffers) {
            Self::note_arrival(journal, id, opcode, buffers);
        }
    }

    #[cold]
    fn note_arrival(journal: &mut Journal, id: ConnectionId, opcode: Opcode, buffers: &Buffers) {
        journal.payload(id, opcode, |bytes| buffers.copy_arrived(bytes, PAYLOAD_LIMIT));
    }

    /// A turn has found nothing to do.
    #[inline(always)]
    pub(crate) fn rest(&mut self) {
        if let Some(scribe) = self.scribe() {
            scribe.rest();
        }
    }
}

impl Deref for Journaled {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Drop for Journaled {
    fn drop(&mut self) {
        self.dismiss_scribe();
    }
}
