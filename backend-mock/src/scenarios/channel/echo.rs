//! A server that sends back messages and the stream, and inverts the memory that it is granted.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use verbatim_rdma::channel::{Envelope, Filter, Payload, RemoteHandle};
use verbatim_rdma::{Config, Connection, Event, ListenConfig};

use super::{HANDLE, PORT, ROOM, accepted, payload, registered, verify, worked};
use crate::sim::{Node, Program, ProgramResult};

type Seen = Rc<RefCell<BTreeSet<u64>>>;

pub(super) struct Echo {
    config: Config,
    listen: ListenConfig,
    sessions: BTreeMap<Connection, Session>,
    /// The tags so far, across restarts, if it is only to count them.
    seen: Option<Seen>,
}

#[derive(Default)]
struct Session {
    echoes: VecDeque<(u64, Payload)>,
    bytes: Vec<u8>,
    handle: Option<RemoteHandle>,
}

impl Echo {
    pub fn new(config: Config, listen: ListenConfig) -> Self {
        Self { config, listen, sessions: BTreeMap::new(), seen: None }
    }

    pub fn only_once(self, seen: &Seen) -> Self {
        Self { seen: Some(Rc::clone(seen)), ..self }
    }

    fn received(&mut self, node: &mut Node, envelope: Envelope, message: Payload) -> ProgramResult {
        let (channel, tag) = (envelope.connection(), envelope.tag());
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        if tag == HANDLE {
            session.handle = RemoteHandle::from_bytes(&message.into_vec());
            session.transfer(node, channel, None)?;
            return receive(node, channel);
        }
        verify(envelope, &message)?;
        match &self.seen {
            Some(seen) if !seen.borrow_mut().insert(tag) => Err(format!("{tag} came twice").into()),
            Some(_) => receive(node, channel),
            None => {
                session.echoes.push_back((tag, message));
                session.pump(node, channel)
            }
        }
    }
}

fn receive(node: &mut Node, channel: Connection) -> ProgramResult {
    let room = payload(node, channel, &[], ROOM);
    node.receive_message(Filter::ANY.on(channel), room, 0)?;
    Ok(())
}

impl Session {
    /// It receives again only when an echo has been taken, so a slow client slows itself.
    fn pump(&mut self, node: &mut Node, channel: Connection) -> ProgramResult {
        while let Some((tag, message)) = self.echoes.pop_front() {
            match node.send_message(channel, tag, message, 0) {
                Err(refused) if refused.error().would_block() => {
                    self.echoes.push_front((tag, refused.into_inner()));
                    break;
                }
                sent => worked(sent)?,
            };
            receive(node, channel)?;
        }
        let mut stream = node.stream(channel);
        loop {
            if self.bytes.is_empty() {
                let mut bytes = [0; 50];
                match stream.read(&mut bytes) {
                    Ok(0) => {
                        let _ = stream.shutdown();
                        return Ok(());
                    }
                    Ok(count) => self.bytes.extend(&bytes[..count]),
                    Err(_) => return Ok(()),
                }
            }
            let Ok(count) = stream.write(&self.bytes) else { return Ok(()) };
            self.bytes.drain(..count);
        }
    }

    /// Reads the granted memory, or with `back` writes it and lets go.
    fn transfer(
        &mut self,
        node: &mut Node,
        channel: Connection,
        back: Option<&[u8]>,
    ) -> ProgramResult {
        let handle = self.handle.ok_or("no handle")?;
        let Some(buffer) = worked(registered(node, channel, back.unwrap_or(&[]), ROOM))? else {
            return Ok(node.close(channel)?);
        };
        if back.is_none() {
            accepted(node.read_granted(channel, buffer, handle, 0))?;
        } else if accepted(node.write_granted(channel, buffer, handle, 1))?.is_some() {
            accepted(node.release_granted(channel, handle))?;
        }
        Ok(())
    }
}

impl Program for Echo {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), self.listen.clone())?;
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let session = event.connection().and_then(|channel| self.sessions.get_mut(&channel));
        match (event, session) {
            (Event::Incoming(request), _) => {
                let (channel, token) = (node.accept(request, self.config.clone())?, node.token());
                node.tie_connect(channel, &token)?;
                self.sessions.insert(channel, Session::default());
            }
            (Event::ListenerClosed { leaked: true, .. }, _) => node.restart(),
            (Event::ListenerClosed { .. }, _) => {
                let later = node.now() + Duration::from_secs(1);
                node.set_timer(0, later);
            }
            (Event::Timer { .. }, _) => self.start(node)?,
            (Event::Ready { connection, .. }, _) => {
                (0..2).try_for_each(|_| receive(node, connection))?
            }
            (Event::Received { result: Ok(envelope), payload, .. }, _) => {
                self.received(node, envelope, payload)?
            }
            (
                Event::Readable { connection, .. } | Event::Writable { connection, .. },
                Some(session),
            ) => {
                session.pump(node, connection)?;
            }
            (Event::Transferred { connection, context: 0, result, buffers, .. }, Some(session)) => {
                let inverse: Vec<_> =
                    Payload::from(buffers).into_vec().iter().map(|byte| !byte).collect();
                // Where reads are off, it writes nothing back.
                match result {
                    Ok(()) | Err(verbatim_rdma::WorkError::ReadsUnsupported) => {
                        session.transfer(node, connection, Some(&inverse))?
                    }
                    Err(_) => node.close(connection)?,
                }
            }
            (Event::Transferred { connection, result: Err(_), .. }, Some(_)) => {
                node.close(connection)?
            }
            (Event::Released { connection, .. }, _) => {
                self.sessions.remove(&connection);
                node.remove(connection)?;
            }
            _ => {}
        }
        Ok(())
    }
}
