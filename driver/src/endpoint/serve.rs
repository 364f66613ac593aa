//! Between the channel machines and the rest of the endpoint: inputs, needs and events.

use verbatim_core::channel::{self, Event as Told, Input, Key, Need, Reply};
use verbatim_core::id::ConnectionId;

use super::reach::{Bytes, Reach};
use super::{Endpoint, Pending};
use crate::backend::Backend;
use crate::custody::Use;
use crate::event::Received;
use crate::handle::{Pass, Subject};
use crate::journal::{Answer, Entry};
use crate::memory::{Payload, Segments};
use crate::message::{Envelope, ReceiveError};
use crate::{Connection, Error, Event, Opcode, Operation, Refusal, Refused, WorkError};

impl<B: Backend> Endpoint<B> {
    /// Closes a channel gracefully: delivers all that it has accepted, and says goodbye.
    ///
    /// You can go on receiving. The outcome is the cause in [`Event::Ended`]:
    /// [`Finished`](crate::Cause::Finished), or else what went wrong, by the
    /// [close timeout](crate::channel::ChannelConfig::close_timeout) at the latest. A channel that is not ready is simply closed.
    ///
    /// # Errors
    ///
    /// If the peer has closed first, or the channel has ended. Asking twice is no error.
    pub fn finish(&mut self, connection: Connection) -> Result<(), Error> {
        self.own(connection.tag)?;
        self.tick(self.now());
        self.execute_actions();
        self.ask(Input::Finish { connection: connection.id }, Bytes::None)?;
        self.execute_actions();
        Ok(())
    }

    /// Ends this side's messages, stream and grants behind all that was accepted, as a socket's
    /// `shutdown` does. You can go on receiving, reading and writing, and the peer can go on sending.
    ///
    /// The peer gets [`Event::PeerShutDown`]. Either side still has to [`finish`](Self::finish), and
    /// whichever does, this side's cause is then [`Finished`](crate::Cause::Finished). A channel that
    /// is shut down does not reconnect.
    ///
    /// # Errors
    ///
    /// If it is not ready yet, has ended, or has a peer [without this](Refusal::PeerTooOld).
    /// Asking twice is no error.
    pub fn shut_down(&mut self, connection: Connection) -> Result<(), Error> {
        self.own(connection.tag)?;
        self.ask(Input::Shutdown { connection: connection.id }, Bytes::None)?;
        Ok(())
    }

    /// Gives the channels an input, in the form that a trace has.
    fn pass(&mut self, input: Input<'_>, bytes: Bytes<'_, '_>) -> Result<Reply, Refusal> {
        let noted = self.tap.copy(|| input.clone().into_owned());
        let memory = &mut Reach { store: &mut self.channels, tap: &mut self.tap, bytes };
        let reply = self.engine.handle_channel(input, memory);
        self.pending |= Pending::WORK;
        self.tap.note_all(|| noted.map(|input| entry(input, reply)));
        reply
    }

    /// A call by the user. What follows from it is done at the next turn.
    pub(super) fn ask(&mut self, input: Input<'_>, bytes: Bytes<'_, '_>) -> Result<Reply, Refusal> {
        let reply = self.pass(input, bytes);
        self.rouse_if_due();
        reply
    }

    /// A call that takes a payload, and gives it back if it is refused.
    pub(super) fn begin<'a>(
        &mut self,
        payload: Payload,
        context: u64,
        purpose: Use,
        input: impl FnOnce(Key) -> Input<'a>,
    ) -> Result<Operation, Refused<Payload>> {
        let pass = self.channels.lend(payload, context, purpose);
        let reply = self.ask(input(pass.key), Bytes::None);
        self.begun(pass, context, reply.map(drop))
    }

    #[inline]
    pub(super) fn begun(
        &mut self,
        pass: Pass,
        context: u64,
        reply: Result<(), Refusal>,
    ) -> Result<Operation, Refused<Payload>> {
        if let Err(refusal) = reply {
            return Err(self.refuse(pass.key, refusal));
        }
        self.tap.note(move || Entry::Lent(context));
        Ok(Operation { id: Subject::Channel(pass), tag: self.tag })
    }

    #[cold]
    fn refuse(&mut self, key: Key, refusal: Refusal) -> Refused<Payload> {
        Refused::new(refusal, self.channels.take(key, false, |_| ()).0)
    }

    #[inline(never)]
    pub(super) fn flush_channels(&mut self) {
        let (store, tap) = (&mut self.channels, &mut self.tap);
        self.engine.flush_channels(&mut Reach { store, tap, bytes: Bytes::None });
        self.tap.note(|| entry(Input::Flush, Ok(Reply::Done)));
    }

    #[inline(never)]
    pub(super) fn serve_channels(&mut self) {
        self.pending |= Pending::POSTS;
        while let Some(need) = self.engine.need() {
            let memory =
                &mut Reach { store: &mut self.channels, tap: &mut self.tap, bytes: Bytes::None };
            // A channel's traffic is that of its connection: packets, reads and writes.
            let mut count = |id: ConnectionId, opcode, bytes| {
                self.sides[id.slot()].traffic.record(opcode, bytes)
            };
            match need {
                Need::Packet { connection, block, offset, length } => {
                    count(connection, Opcode::Receive, Some(length as u32));
                    // SAFETY: the receive has completed. Its slot is posted again only by a flush,
                    // and its block freed only by an advance.
                    let bytes = memory
                        .touch(block, offset, length)
                        .map_or(&[][..], |it| unsafe { it.as_ref() });
                    self.engine.take_packet(bytes, memory);
                    self.tap.packet(connection, bytes);
                }
                Need::Segments { connection, key } => self.locate(connection, key),
                _ => {
                    self.engine.advance_channels(memory, count);
                    self.tap.note(|| entry(Input::Advance, Ok(Reply::Done)));
                }
            }
        }
    }

    #[inline(never)]
    fn locate(&mut self, connection: ConnectionId, key: Key) {
        let (domain, mut segments) =
            (self.domain(self.handle(connection)).ok().cloned(), Segments::new());
        if let Some(Payload::Registered(buffers)) =
            self.channels.loan(key).map(|loan| &loan.payload)
            && buffers.gather(domain.as_ref(), Some(u32::MAX as usize), &mut segments).is_err()
        {
            segments.clear();
        }
        // No answer to a need is ever refused.
        let _ = self.pass(Input::Segments(segments[..].into()), Bytes::None);
    }

    /// The final event of a receive whose message went straight from its packet.
    #[inline(always)]
    pub(super) fn next_message(&mut self) -> Option<Received> {
        let (key, inner) = self.engine.poll_message()?;
        let (envelope, tap) = (Envelope { inner, owner: self.tag }, &mut self.tap);
        let (payload, context) = self.channels.take(
            key,
            false,
            #[inline(always)]
            |parcel| {
                parcel.payload.filled(envelope.len());
                let told = move || Told::Received { key, result: Ok(inner), leaked: false };
                tap.message(told, true, parcel);
            },
        );
        Some(Received { context, envelope, payload })
    }

    pub(super) fn channel_event(&mut self, event: Told) -> Option<Event> {
        let tag = self.tag;
        let handle = |id| Connection { id, tag };
        if !matches!(event, Told::Sent { .. } | Told::Received { .. }) {
            self.tap.note(|| Entry::Event(verbatim_core::Event::Channel(event)));
        }
        Some(match event {
            Told::Received { key, result, leaked } => {
                let result = match (self.channels.loan(key)?.purpose, result) {
                    (Use::Undone(reason), _) => Err(ReceiveError::Interrupted(reason)),
                    (_, Ok(inner)) => Ok(Envelope { inner, owner: tag }),
                    (_, Err(error)) => Err(ReceiveError::new(error, tag)),
                };
                self.channels.arrived.remove(&key);
                let (payload, context) = self.channels.take(key, leaked, |parcel| {
                    parcel.payload.filled(result.map_or(0, Envelope::len));
                    self.tap.message(|| event, result.is_ok(), parcel);
                });
                Event::Received { context, result, payload, leaked }
            }
            Told::Sent { connection, key, fate, leaked } => {
                let (payload, context) = self.channels.take(key, leaked, |parcel| {
                    self.tap.message(|| event, fate == channel::Fate::Delivered, parcel)
                });
                Event::Sent { connection: handle(connection), context, fate, payload, leaked }
            }
            Told::Waiting { connection } => Event::Waiting { connection: handle(connection) },
            Told::Readable { connection } => Event::Readable { connection: handle(connection) },
            Told::PeerShutDown { connection } => {
                Event::PeerShutDown { connection: handle(connection) }
            }
            Told::Accounted { connection, fates } => {
                Event::Accounted { connection: handle(connection), fates }
            }
            Told::Granted { connection, key, handle: granted } => {
                let context = self.channels.loan(key)?.context;
                Event::Granted { connection: handle(connection), context, handle: granted }
            }
            Told::Returned { connection, key, result } => {
                let (payload, context) =
                    self.channels.take(key, result == Err(WorkError::Leaked), |_| ());
                let (connection, buffers) = (handle(connection), payload.into_buffers());
                Event::Returned { connection, context, result, buffers }
            }
            Told::Transferred { connection, key, result } => {
                let (payload, context) =
                    self.channels.take(key, result == Err(WorkError::Leaked), |parcel| {
                        let length = match parcel.purpose {
                            Use::Read(length) => length,
                            Use::Atomic => crate::Atomic::WORD,
                            _ => return,
                        };
                        parcel.payload.filled(result.map_or(0, |()| length as usize));
                    });
                let (connection, buffers) = (handle(connection), payload.into_buffers());
                Event::Transferred { connection, context, result, buffers }
            }
            _ => return None,
        })
    }
}

pub(super) fn entry(input: Input<'static>, reply: Result<Reply, Refusal>) -> Entry {
    Entry::Input(verbatim_core::Input::Channel(input), reply.map(Answer::Channel))
}
