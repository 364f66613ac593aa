//! Calls on channels: a request, and one reply or a stream of them.
//!
//! A [`Calls`] sits between an [`Endpoint`] and your loop, and plays both roles on any of its
//! channels. Show it every event with [`handle`](Calls::handle). Before you poll or wait again, take
//! what it has to say from [`poll`](Calls::poll).
//!
//! ```
//! use verbatim_rdma::backend::Backend;
//! use verbatim_rdma::calls::{CallConfig, CallEvent, Calls, Ending};
//! use verbatim_rdma::{Config, Endpoint, Error, Event};
//!
//! /// Echoes every request, on an endpoint that listens. `config` makes a channel.
//! fn serve(endpoint: &mut Endpoint<impl Backend>, config: Config) -> Result<(), Error> {
//!     let mut calls = Calls::new();
//!     loop {
//!         match endpoint.wait(None).and_then(|event| calls.handle(endpoint, event)) {
//!             Some(Event::Incoming(request)) => {
//!                 let channel = endpoint.accept(request, config.clone())?;
//!                 calls.serve(endpoint, channel, CallConfig::new())?;
//!             }
//!             Some(Event::Released { connection, .. }) => endpoint.remove(connection)?,
//!             _ => {}
//!         }
//!         while let Some(event) = calls.poll(endpoint) {
//!             if let CallEvent::Request { request, payload, .. } = event {
//!                 calls.finish(endpoint, request, Ending::Answer(payload));
//!             }
//!         }
//!     }
//! }
//! ```
//!
//! It takes the tags and the contexts whose top byte is `0xca`. A channel can carry your own messages
//! too, if your filters leave those tags alone.

mod calling;
mod event;
mod serving;

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;
pub use verbatim_core::calls::{CallConfig, CallError, Stop};
use verbatim_core::calls::{Callee, Caller, Departure, Label, Lane, Misconduct};

use self::calling::Outstanding;
pub use self::calling::Request;
pub use self::event::{CallEvent, CallId, RequestId};
pub use self::serving::Ending;
use crate::backend::Backend;
use crate::channel::{Envelope, Filter, Payload, ReceiveError};
use crate::endpoint::Pending;
use crate::{Connection, Endpoint, Error, Event, Refusal, Refused, State};

/// A context is this, a session's key (24 bits), and a call's number or else a lane.
const CONTEXTS: u64 = 0xca;
const LANES: [Lane; 3] = [Lane::Small, Lane::Large, Lane::Welcome];

/// The calls that one endpoint makes and serves.
#[derive(Debug, Default)]
pub struct Calls {
    sessions: Slab<Session>,
    by_channel: BTreeMap<Connection, usize>,
    events: VecDeque<CallEvent>,
    serial: u64,
}

/// Both roles on one channel.
#[derive(Debug)]
struct Session {
    channel: Connection,
    context: u64,
    caller: Caller<Outstanding>,
    callee: Option<Callee<Payload>>,
    /// Which of the lanes have a receive posted.
    listening: [bool; 3],
}

fn filter((tag, mask): (u64, u64), channel: Connection) -> Filter {
    Filter::masked(tag, mask).on(channel)
}

impl Calls {
    /// One with no call. Use it with one endpoint only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes one of the endpoint's events, and gives it back unless it is only about calls.
    pub fn handle(&mut self, endpoint: &mut Endpoint<impl Backend>, event: Event) -> Option<Event> {
        let split = |context: u64| ((context >> 32) as usize % (1 << 24), context as u32);
        let key = match event {
            Event::Received { context, result, payload, .. } if context >> 56 == CONTEXTS => {
                let (key, number) = split(context);
                self.received(endpoint, key, number, result, payload);
                key
            }
            Event::Sent { context, fate, payload, .. } if context >> 56 == CONTEXTS => {
                let (key, number) = split(context);
                self.sessions.get_mut(key)?.returned(number, fate, payload);
                key
            }
            event => {
                self.observe(endpoint, &event);
                return Some(event);
            }
        };
        self.advance(endpoint, key);
        None
    }

    /// The next thing that has happened to a call. Taking a reply lets its server send another.
    pub fn poll(&mut self, endpoint: &mut Endpoint<impl Backend>) -> Option<CallEvent> {
        let event = self.next_event()?;
        if let CallEvent::Reply { call, .. } = event {
            self.taken(endpoint, call);
        }
        Some(event)
    }

    pub(crate) fn next_event(&mut self) -> Option<CallEvent> {
        self.events.pop_front()
    }

    /// Whether it holds nothing of any call, not even of one that waits for its server's last word.
    pub fn is_idle(&self) -> bool {
        self.events.is_empty() && self.sessions.iter().all(|(_, session)| session.is_empty())
    }

    fn session(
        &mut self,
        endpoint: &Endpoint<impl Backend>,
        channel: Connection,
    ) -> Result<usize, Error> {
        endpoint.state(channel)?;
        if let Some(&key) = self.by_channel.get(&channel) {
            return Ok(key);
        } else if !endpoint.engine().is_channel(channel.id) {
            return Err(Refusal::NotChannel.into());
        }
        let context = CONTEXTS << 56 | (self.sessions.vacant_key() as u64) << 32;
        let (caller, listening) = Default::default();
        let key =
            self.sessions.insert(Session { channel, context, caller, callee: None, listening });
        self.by_channel.insert(channel, key);
        Ok(key)
    }

    /// Makes a change to a channel's session, if it has one, and does what follows from that.
    fn change<T>(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        change: impl FnOnce(&mut Session) -> T,
    ) -> Option<T> {
        let &key = self.by_channel.get(&channel)?;
        let result = change(&mut self.sessions[key]);
        self.advance(endpoint, key);
        Some(result)
    }

    fn observe(&mut self, endpoint: &mut Endpoint<impl Backend>, event: &Event) -> Option<()> {
        let serve = |change: fn(&mut Callee<Payload>)| {
            move |it: &mut Session| it.callee.iter_mut().for_each(change)
        };
        match *event {
            Event::Writable { connection } => self.change(endpoint, connection, |_| ()),
            Event::Ready { connection } => {
                let session = &mut self.sessions[*self.by_channel.get(&connection)?];
                if session.callee.is_some() {
                    session.listen_for_requests(endpoint);
                }
                self.change(endpoint, connection, serve(Callee::open))
            }
            Event::Ended { connection, .. } => {
                self.change(endpoint, connection, serve(Callee::broke))
            }
            Event::Accounted { connection, fates } => {
                self.change(endpoint, connection, |session| session.caller.accounted(fates))
            }
            Event::Released { connection, retry_at, .. } => {
                // The next attempt has a welcome of its own.
                if retry_at.is_some() && endpoint.engine().is_channel(connection.id) {
                    while let Ok(Some(stale)) =
                        endpoint.peek(filter(Lane::Welcome.filter(), connection))
                    {
                        endpoint.discard(stale).ok().filter(|&gone| gone)?;
                    }
                }
                self.change(endpoint, connection, |session| {
                    session.caller.released(retry_at.is_some())
                })
            }
            _ => None,
        }
    }

    fn received(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        key: usize,
        number: u32,
        result: Result<Envelope, ReceiveError>,
        payload: Payload,
    ) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.listening.get_mut(number as usize).into_iter().for_each(|it| *it = false);
        self.serial += 1;
        let conduct = match (LANES.get(number as usize), result) {
            (None, _) => session.replied(endpoint, number, result, payload),
            (Some(Lane::Welcome), Ok(envelope)) => {
                session.caller.welcomed(envelope.tag()).map(|()| None)
            }
            (Some(Lane::Welcome), Err(_)) => Ok(None),
            (Some(&lane), _) => session.asked(endpoint, lane, result, payload, self.serial),
        };
        match conduct {
            Ok(event) => self.events.extend(event),
            Err(misconduct @ Misconduct) => {
                tracing::warn!(channel = %session.channel, "{misconduct}");
                let _ = endpoint.close(session.channel);
            }
        }
    }

    fn advance(&mut self, endpoint: &mut Endpoint<impl Backend>, key: usize) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.advance_calls(endpoint, &mut self.events);
        session.advance_requests(endpoint, &mut self.events);
        let over =
            || endpoint.state(session.channel).ok().is_none_or(|state| state == State::Closed);
        if session.listening == [false; 3] && session.is_empty() && over() {
            self.by_channel.remove(&self.sessions.remove(key).channel);
        }
        if !self.events.is_empty() {
            endpoint.rouse(Pending::empty());
        }
    }
}

impl Session {
    fn is_empty(&self) -> bool {
        self.caller.is_empty() && self.callee.as_ref().is_none_or(Callee::is_empty)
    }

    fn listen(&mut self, endpoint: &mut Endpoint<impl Backend>, lane: Lane) {
        if !self.listening[lane as usize] {
            let posted = endpoint
                .receive_vec(filter(lane.filter(), self.channel), self.context | lane as u64);
            self.listening[lane as usize] = posted.is_ok();
        }
    }
}

/// Gives `None` if that would block. The payload stays in its place unless it is lent.
fn send(
    endpoint: &mut Endpoint<impl Backend>,
    channel: Connection,
    label: Label,
    payload: &mut Option<Payload>,
    context: u64,
) -> Option<(Departure, Option<crate::Operation>)> {
    let bytes = payload.as_ref().map_or(Some(&[][..]), Payload::as_slice);
    let sent = match bytes.map(|bytes| endpoint.send_copy(channel, label.tag(), bytes)) {
        None | Some(Err(Error::Refused(Refusal::NotEager { .. }))) => {
            let lent = endpoint.send_message(channel, label.tag(), payload.take()?, context);
            lent.map(|operation| (Departure::Lent, Some(operation))).map_err(|refused| {
                let (error, back) = Refused::into_parts(refused);
                *payload = Some(back);
                error
            })
        }
        Some(copied) => copied.map(|number| (Departure::Copied(number), None)),
    };
    let why = match sent {
        Ok(sent) => return Some(sent),
        Err(error) if error.would_block() => return None,
        Err(Error::Refused(
            refusal @ (Refusal::MessageTooLong { .. } | Refusal::TooManyOperations { .. }),
        )) => Stop::Refused(refusal),
        Err(_) => Stop::Broke,
    };
    Some((Departure::Refused(why), None))
}
