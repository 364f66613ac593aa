//! Messages arrive whole, in order and at most once; what has arrived can be read, even after a
//! close; every fate is true; and two channels never find fault with each other.
//!
//! It reads the frames of each packet itself. Bytes are for the programs to compare.

use std::collections::BTreeMap;

use verbatim_core::channel::wire::{Frame, Frames};
use verbatim_core::channel::{
    Envelope, Event as Told, Filter, Input as Call, Key, Need, ReceiveError, Reply,
};
use verbatim_core::id::ConnectionId;
use verbatim_core::time::Instant;
use verbatim_core::work::Status;
use verbatim_core::{Cause, Event, Input, Refusal};
use verbatim_rdma::journal::Answer;

use super::call;
use super::flow::{Flow, FlowId, Flows};
use crate::check::{Turn, Verdict, ensure};

/// A channel's latest attempt that was ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct End {
    own: FlowId,
    /// While its packets count.
    peer: Option<FlowId>,
    /// The tag, length and missing bytes of a message that spans packets.
    partial: Option<(u64, u32, usize)>,
    /// Stream bytes, if they are known.
    unread: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Arrival {
    connection: ConnectionId,
    tag: u64,
    length: u32,
    offer: Option<u16>,
    origin: Option<(FlowId, usize)>,
    /// It may have been claimed, put back or withdrawn, so a later one may rightly pass it.
    unsettled: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Inbox {
    ends: BTreeMap<ConnectionId, End>,
    /// By place, until they are handed over.
    waiting: BTreeMap<u64, Arrival>,
    arrivals: u64,
    filters: BTreeMap<Key, Filter>,
    /// Of receives. One that passes is a cancel, whose event may wait for a read.
    deadlines: BTreeMap<Key, Instant>,
    sends: BTreeMap<Key, (FlowId, usize)>,
    /// Whose packet the engine asks for.
    upcoming: Option<ConnectionId>,
}

impl Inbox {
    pub fn check(&mut self, turn: &Turn<'_>, flows: &mut Flows) -> Verdict {
        self.note_call(turn, flows);
        match (turn.input, self.upcoming) {
            (Input::Channel(Call::Packet(packet)), Some(connection)) => {
                self.unpack(connection, packet.bytes(), turn, flows)?;
            }
            (&Input::Channel(Call::Read { connection, length }), _) => {
                self.read(connection, length, turn)?
            }
            _ => {}
        }
        self.arrivals = turn.engine.messages_arrived();
        self.note_fetched(turn, flows)?;
        self.upcoming = match turn.engine.need() {
            Some(Need::Packet { connection, .. }) => Some(connection),
            _ => None,
        };
        turn.output.events.iter().try_for_each(|event| self.note_event(event, turn, flows))
    }

    fn flow<'a>(&self, id: ConnectionId, flows: &'a mut Flows) -> Option<&'a mut Flow> {
        flows.get_mut(&self.ends.get(&id)?.own)
    }

    fn note_call(&mut self, turn: &Turn<'_>, flows: &mut Flows) -> Option<()> {
        match *turn.accepted()? {
            Input::Channel(Call::SetDeadline { key, at }) if self.filters.contains_key(&key) => {
                self.deadlines.insert(key, at);
            }
            Input::Tick { now } if self.deadlines.values().any(|at| *at <= now) => {
                self.deadlines.retain(|_, at| *at > now);
                self.unsettle(|_| true);
            }
            Input::Start { connection, .. } => self.ends.get_mut(&connection)?.unread = None,
            Input::Remove { connection } => {
                self.ends.get_mut(&connection)?.peer = None;
                self.unsettle(|it| it.connection == connection);
            }
            _ => {}
        }
        let Ok(Answer::Channel(reply)) = turn.output.reply else { return None };
        match (call(turn)?, reply) {
            (&Call::Send { connection, tag, length }, Reply::Number(number)) => {
                self.flow(connection, flows)?.send(tag, length, Some(number));
            }
            (&Call::SendBuffer { connection, tag, key, ref parts, .. }, _) => {
                let length = parts.iter().copied().map(u64::from).sum();
                let index = self.flow(connection, flows)?.send(tag, length, None);
                self.sends.insert(key, (self.ends[&connection].own, index));
            }
            (&Call::Write { connection, .. }, Reply::Count(count)) => {
                self.flow(connection, flows)?.written += u64::from(count);
            }
            (&(Call::Receive { filter, key, .. } | Call::Watch { filter, key }), _) => {
                self.filters.insert(key, filter);
            }
            (Call::Cancel { key, .. } | Call::SetDeadline { key, .. }, Reply::Done) => {
                if let Some(&(flow, index)) = self.sends.get(key) {
                    flows.get_mut(&flow)?.messages[index].recalled = true;
                } else if matches!(turn.input, Input::Channel(Call::Cancel { .. })) {
                    self.unsettle(|_| true);
                }
            }
            (_, Reply::Claimed(claim)) => {
                self.waiting.get_mut(&claim.envelope().place())?.unsettled = true
            }
            (&Call::Discard { envelope }, Reply::Done) => {
                let (flow, index) = self.waiting.remove(&envelope.place())?.origin?;
                flows.get_mut(&flow)?.messages[index].recalled = true;
            }
            (&Call::Restore { envelope, .. }, _) => {
                let (connection, tag, length) =
                    (envelope.connection(), envelope.tag(), envelope.len() as u32);
                let again =
                    Arrival { connection, tag, length, offer: None, origin: None, unsettled: true };
                self.waiting.insert(envelope.place(), again);
            }
            _ => {}
        }
        None
    }

    /// A channel may fetch an offered message into its own memory, and has it from then on.
    fn note_fetched(&self, turn: &Turn<'_>, flows: &mut Flows) -> Verdict {
        let stored = turn.engine.messages_stored().filter_map(|it| self.waiting.get(&it.place()));
        let mut fetched = stored.filter_map(|arrival| arrival.offer.and(arrival.origin));
        fetched
            .try_for_each(|(flow, index)| flows.get_mut(&flow).map_or(Ok(()), |it| it.store(index)))
    }

    fn unsettle(&mut self, which: impl Fn(&Arrival) -> bool) {
        self.waiting.values_mut().filter(|it| which(it)).for_each(|it| it.unsettled = true);
    }

    fn unpack(
        &mut self,
        connection: ConnectionId,
        packet: &[u8],
        turn: &Turn<'_>,
        flows: &mut Flows,
    ) -> Verdict {
        let Some(mut end) = self.ends.get(&connection).copied() else { return Ok(()) };
        let mut sender = end.peer.and_then(|peer| flows.get_mut(&peer));
        match &mut sender {
            Some(flow) => flow.witnessed = true,
            None => end.unread = None,
        }
        for (frame, _) in Frames::new(packet).map_while(Result::ok) {
            let mut offer = None;
            match (frame, &mut end.partial, &mut sender) {
                (Frame::Message { tag, length, .. }, partial, _) => {
                    *partial = Some((tag, length, (length as usize).saturating_sub(frame.size())));
                }
                (Frame::More { .. }, Some((.., missing)), _) => {
                    *missing = missing.saturating_sub(frame.size())
                }
                (Frame::Offer { id, tag, length }, partial, _) => {
                    (*partial, offer) = (Some((tag, length, 0)), Some(id))
                }
                (Frame::Withdraw { id }, ..) => {
                    self.unsettle(|it| (it.connection, it.offer) == (connection, Some(id)))
                }
                (Frame::Stream { size }, _, Some(flow)) => {
                    end.unread = end.unread.map(|unread| unread + u64::from(size));
                    flow.stream(size.into())?;
                }
                (Frame::StreamEnd | Frame::Shutdown | Frame::Goodbye, _, Some(flow)) => {
                    flow.end_stream()?
                }
                _ => {}
            }
            let Some((tag, length, _)) = end.partial.take_if(|it| it.2 == 0) else { continue };
            if self.arrivals == turn.engine.messages_arrived() {
                ensure!(sender.is_none(), "{connection} dropped a message with tag {tag}");
                break;
            }
            let index =
                sender.as_mut().map(|flow| flow.arrive(tag, length.into(), offer.is_some()));
            let origin = end.peer.zip(index.transpose()?);
            self.waiting.insert(
                self.arrivals,
                Arrival { connection, tag, length, offer, origin, unsettled: false },
            );
            self.arrivals += 1;
        }
        self.ends.insert(connection, end);
        Ok(())
    }

    fn read(&mut self, connection: ConnectionId, length: u32, turn: &Turn<'_>) -> Verdict {
        let Some(End { unread: Some(unread), .. }) = self.ends.get_mut(&connection) else {
            return Ok(());
        };
        let count = match turn.output.reply {
            Ok(Answer::Channel(Reply::Count(count))) => count.into(),
            Err(Refusal::WouldBlock | Refusal::Ended) => 0,
            _ => return Ok(()),
        };
        ensure!(count == (*unread).min(length.into()), "a read gave {count} bytes of {unread}");
        *unread -= count;
        Ok(())
    }

    fn note_event(&mut self, event: &Event, turn: &Turn<'_>, flows: &mut Flows) -> Verdict {
        match *event {
            Event::Ready { connection } if turn.engine.is_channel(connection) => {
                let Some(attempt) = turn.engine.connection(connection).map(|it| it.attempt())
                else {
                    return Ok(());
                };
                let (own, peer) =
                    ((turn.endpoint, attempt), turn.world.met(turn.endpoint, attempt));
                let witnessed =
                    peer.and_then(|peer| flows.get_mut(&peer)).map(|it| it.witnessed = true);
                flows.insert(own, Flow::new(witnessed.is_some()));
                self.ends.insert(connection, End { own, peer, partial: None, unread: Some(0) });
            }
            Event::Ended { connection, ref cause, .. } => {
                let Some(flow) = self.flow(connection, flows) else { return Ok(()) };
                if **cause == Cause::Finished {
                    flow.finish()?;
                }
                let peer = self.ends[&connection].peer;
                let blames = matches!(
                    **cause,
                    Cause::Violation(_)
                        | Cause::WorkFailed { status: Status::RNR_RETRIES_EXCEEDED, .. }
                );
                ensure!(
                    !blames || peer.is_none_or(|it| !flows.contains_key(&it)),
                    "between two channels, {cause}"
                );
            }
            Event::Released { connection, .. } => {
                self.ends.entry(connection).and_modify(|end| end.peer = None);
            }
            Event::Channel(Told::Sent { key, fate, .. }) => {
                let Some((flow, index)) = self.sends.remove(&key) else { return Ok(()) };
                flows.get_mut(&flow).map_or(Ok(()), |flow| flow.decide(index, fate))?;
            }
            Event::Channel(Told::Accounted { connection, fates }) => {
                let Some(flow) = self.flow(connection, flows) else { return Ok(()) };
                for index in 0..flow.messages.len() {
                    let Some(number) = flow.messages[index].number else { continue };
                    flow.decide(
                        index,
                        fates.of(number).ok_or(format!("{fates:?} lacks {number}"))?,
                    )?;
                }
            }
            Event::Channel(Told::Received { key, result, .. }) => {
                let filter = self.filters.remove(&key);
                self.deadlines.remove(&key);
                match result {
                    Err(ReceiveError::Truncated(envelope)) => {
                        self.identify(envelope, filter)?;
                    }
                    Ok(envelope) => {
                        if let Some((flow, index)) = self.hand_over(envelope, filter)?.origin {
                            flows.get_mut(&flow).map_or(Ok(()), |flow| flow.take(index))?;
                        }
                    }
                    Err(ReceiveError::Lost(envelope)) => {
                        let arrival = self.hand_over(envelope, filter)?;
                        ensure!(arrival.offer.is_some(), "{envelope:?} had arrived, but is lost");
                        if let Some((flow, index)) = arrival.origin {
                            flows.get_mut(&flow).map_or(Ok(()), |flow| flow.lose(index))?;
                        }
                    }
                    Err(ReceiveError::Closed) => {
                        let missed = self.first_for(filter, None, u64::MAX);
                        ensure!(
                            missed.is_none(),
                            "a receive ended as closed, but {missed:?} waits"
                        );
                    }
                    _ => self.unsettle(|_| true),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The message that a receive has met.
    fn identify(&self, envelope: Envelope, filter: Option<Filter>) -> Result<Arrival, String> {
        let Some(&arrival) = self.waiting.get(&envelope.place()) else {
            return Err(format!("{envelope:?} was received twice, or never arrived"));
        };
        let came = (arrival.connection, arrival.tag, arrival.length as usize);
        ensure!(
            came == (envelope.connection(), envelope.tag(), envelope.len()),
            "{arrival:?} became {envelope:?}"
        );
        ensure!(filter.is_none_or(|it| it.takes(envelope)), "{filter:?} took {envelope:?}");
        Ok(arrival)
    }

    fn hand_over(&mut self, envelope: Envelope, filter: Option<Filter>) -> Result<Arrival, String> {
        let arrival = self.identify(envelope, filter)?;
        self.waiting.remove(&envelope.place());
        let passed = self.first_for(filter, Some(envelope.connection()), envelope.place());
        ensure!(passed.is_none(), "{envelope:?} was received ahead of {passed:?}");
        Ok(arrival)
    }

    /// A message before `place` that `filter` should have taken.
    fn first_for(
        &self,
        filter: Option<Filter>,
        on: Option<ConnectionId>,
        place: u64,
    ) -> Option<&Arrival> {
        let filter = filter?;
        let mut earlier = self.waiting.range(..place).map(|(_, arrival)| arrival);
        earlier.find(|it| {
            !it.unsettled
                && on.or(filter.connection()) == Some(it.connection)
                && filter.takes_tag(it.tag)
        })
    }
}
