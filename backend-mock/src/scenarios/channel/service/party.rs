//! The server or a client, which routes events to its sessions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use verbatim_rdma::channel::{Envelope, Filter, Payload, ReceiveError, greeting};
use verbatim_rdma::{Cause, Config, Connection, Event, ListenConfig};

use super::super::{PORT, verify};
use super::ledger::{CLIENT, Class, Ledger, SERVER};
use super::session::{Caller, Session, receive};
use crate::sim::{Node, Program, ProgramResult};

pub(super) struct Party {
    ledger: Rc<RefCell<Ledger>>,
    config: Config,
    server: Option<SocketAddr>,
    sessions: BTreeMap<Connection, Session>,
    /// Every receive so far, by its context.
    callers: Vec<(Option<Connection>, Caller)>,
}

impl Party {
    pub fn new(ledger: &Rc<RefCell<Ledger>>, config: Config, server: Option<SocketAddr>) -> Self {
        let (sessions, callers) = (BTreeMap::new(), Vec::new());
        Self { ledger: Rc::clone(ledger), config, server, sessions, callers }
    }

    fn call(&mut self, node: &mut Node, on: Option<Connection>, caller: Caller) -> ProgramResult {
        let filter = match caller {
            Caller::Pool => Filter::masked(Class::Pooled as u64, Class::MASK),
            Caller::Tag(tag) => Filter::tag(tag),
            Caller::Sweep => Filter::ANY,
        };
        self.callers.push((on, caller));
        receive(node, on.map_or(filter, |it| filter.on(it)), self.callers.len() as u64 - 1)
    }

    fn pump(&mut self, node: &mut Node, channel: Connection) -> ProgramResult {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        let sweeps = session.pump(node, &mut self.ledger.borrow_mut())?;
        if sweeps { self.call(node, Some(channel), Caller::Sweep) } else { Ok(()) }
    }

    fn received(
        &mut self,
        node: &mut Node,
        context: u64,
        result: Result<Envelope, ReceiveError>,
        payload: &Payload,
    ) -> ProgramResult {
        let (on, caller) = self.callers[context as usize];
        let mut ledger = self.ledger.borrow_mut();
        let again = match result {
            Ok(envelope) => {
                verify(envelope, payload)?;
                ledger.got(envelope.tag(), envelope.len(), node)?;
                !matches!(caller, Caller::Tag(_))
            }
            Err(ReceiveError::Truncated(envelope)) => {
                node.reach("a receive was too short");
                let spare = ledger.message(envelope.tag()).class != Class::Awaited;
                if spare && node.random(4) == 3 && node.discard(envelope)? {
                    ledger.discarded(envelope.tag());
                }
                true
            }
            Err(ReceiveError::Closed) => false,
            Err(_) => true,
        };
        let session = on.and_then(|channel| self.sessions.get_mut(&channel));
        match (caller, session) {
            (Caller::Tag(tag), Some(session)) if !again => session.awaited.retain(|&it| it != tag),
            (Caller::Sweep, Some(session)) if !again => session.sweeps -= 1,
            _ => {}
        }
        drop(ledger);
        if again {
            self.call(node, on, caller)?;
        }
        on.map_or(Ok(()), |channel| self.pump(node, channel))
    }

    /// A client may stop polling, for less than the keepalive time or for more.
    fn stall(&self, node: &mut Node) {
        let Some(session) = self.sessions.values().next().filter(|it| it.side == CLIENT) else {
            return;
        };
        let stall = &mut self.ledger.borrow_mut().conversations[session.conversation].stall;
        if stall.is_none() {
            let time = Duration::from_secs([5, 40][node.random(2) as usize]);
            *stall = Some((node.now(), node.now() + time));
            node.reach("a client stalled");
            node.flush();
            node.pause(time);
        }
    }
}

impl Program for Party {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        let Some(server) = self.server else {
            node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), ListenConfig::new())?;
            return self.call(node, None, Caller::Pool);
        };
        let mut ledger = self.ledger.borrow_mut();
        let number = ledger.open(node);
        let channel = node.connect(server, self.config.clone().private_data([number as u8]))?;
        self.sessions.insert(channel, Session::new(node, &ledger, number, CLIENT, channel));
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let channel = event.connection();
        let session = channel.and_then(|channel| self.sessions.get_mut(&channel));
        match (event, session) {
            (Event::Incoming(request), _) => {
                let number = greeting(request.private_data())?[0].into();
                let channel = node.accept(request, self.config.clone())?;
                let session = Session::new(node, &self.ledger.borrow(), number, SERVER, channel);
                self.sessions.insert(channel, session);
            }
            (Event::Ready { connection, .. }, Some(session)) => {
                session.was_ready = true;
                let pool = (session.side == CLIENT).then_some(Caller::Pool);
                let tags = session.awaited.clone().into_iter().map(Caller::Tag);
                tags.chain(pool).try_for_each(|it| self.call(node, Some(connection), it))?;
                if self.server.is_some() && node.random(3) == 2 {
                    let soon = node.now() + Duration::from_micros(node.random(60));
                    node.set_timer(0, soon);
                }
            }
            (Event::Timer { .. }, _) => self.stall(node),
            (Event::Received { context, result, payload, .. }, _) => {
                return self.received(node, context, result, &payload);
            }
            (Event::Sent { context: tag, fate, .. }, Some(session)) => {
                session.sending = false;
                self.ledger.borrow_mut().told(tag, fate, node)?;
            }
            (Event::Accounted { fates, .. }, Some(session)) => {
                session.account(node, &mut self.ledger.borrow_mut(), Some(fates))?;
            }
            (Event::Ended { cause, .. }, Some(session)) if session.was_ready => {
                self.ledger.borrow().ended(session.conversation, &cause, node)?;
                if cause == Cause::Finished {
                    session.account(node, &mut self.ledger.borrow_mut(), None)?;
                }
            }
            (Event::Released { .. }, Some(session)) => session.release(),
            _ => {}
        }
        channel.map_or(Ok(()), |channel| self.pump(node, channel))
    }

    fn is_finished(&self) -> bool {
        self.sessions.values().all(Session::is_over)
    }
}
