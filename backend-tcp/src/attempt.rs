//! One connection's socket, from its address to its end. It stands for an rdma_cm id.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::backend::action::Parameters;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::AttemptId;
use verbatim_rdma::backend::notice::{CmEvent, Greeting, Notice, QueuePairEvent};
use verbatim_rdma::backend::work::Batch;
use verbatim_rdma::backend::{PartialPost, failure_of};

use crate::context::Context;
use crate::host::attachment;
use crate::listener::greeting;
use crate::protocol::mpa::{Kind, Message, Reader};
use crate::protocol::{Break, Side, Stream, Terms};
use crate::queue_pair::{End, QueuePair};
use crate::request::Request;
use crate::socket::{Socket, source_for};
use crate::sockets::{Key, Owner, Turn};

/// rdma_cm's reason for "refused by the peer's program". With an errno, as a kernel's iWARP gives,
/// a refusal without data could not be told from a reset.
const REFUSED: i32 = 28;

/// siw starts to watch a socket only after it has sent its reply, and a frame that comes between
/// the two lies unread until more bytes do. So a connector that has spoken and has heard nothing
/// sends an empty write after this time, and again after four times as long, and so on.
const FIRST_NUDGE: Duration = Duration::from_millis(5);
const LAST_NUDGE: Duration = Duration::from_secs(6);

#[derive(Debug, Default)]
enum Phase {
    /// Before there is a socket, and after.
    #[default]
    Idle,
    /// With the peer's address.
    Bound(Socket, SocketAddr),
    /// TCP is connecting. With the request to send, the read depth that it promises, and how long
    /// the peer's host may be silent.
    Dialling(Key, Message, u8, Duration),
    Asking(Key, Reader, u8),
    Adopted(Request),
    /// With the time that is passing before the next nudge.
    Open(Key, Duration),
}

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) id: AttemptId,
    phase: Phase,
    pub(crate) queue_pair: Option<QueuePair>,
}

impl Attempt {
    pub(crate) const fn new(id: AttemptId) -> Self {
        Self { id, phase: Phase::Idle, queue_pair: None }
    }

    pub(crate) const fn adopt(id: AttemptId, request: Request) -> Self {
        Self { id, phase: Phase::Adopted(request), queue_pair: None }
    }

    pub(crate) fn resolve(
        &mut self,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        context: &mut Context,
    ) -> io::Result<()> {
        let socket = Socket::bind(source.map_or_else(|| source_for(peer), Ok)?)?;
        let local = socket.local_address()?;
        self.phase = Phase::Bound(socket, peer);
        let attachment = attachment(context.settings);
        context.tell(self.id, CmEvent::AddressResolved { attachment, local });
        Ok(())
    }

    pub(crate) fn set_traffic_class(&self, class: u8) -> io::Result<()> {
        match &self.phase {
            Phase::Bound(socket, _) | Phase::Adopted(Request { socket, .. }) => {
                socket.set_traffic_class(class)
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    pub(crate) fn connect(&mut self, with: Parameters, context: &mut Context) -> io::Result<()> {
        let Phase::Bound(socket, peer) = std::mem::take(&mut self.phase) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let settings = context.settings;
        socket.connect(peer)?;
        let key = context.sockets.insert(socket, Owner::Attempt(self.id))?;
        let request = Message::request(settings.revision, settings.crc, with.reads, with.data);
        let timeout = settings.peer_timeout_for(with.patience);
        self.phase = Phase::Dialling(key, request, with.reads.served, timeout);
        Ok(())
    }

    pub(crate) fn accept(&mut self, with: Parameters, context: &mut Context) -> io::Result<()> {
        let Phase::Adopted(Request { mut socket, message }) = std::mem::take(&mut self.phase)
        else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let reply = message.acceptance(context.settings.crc, with.reads, with.data);
        socket.tune(context.settings.peer_timeout_for(with.patience))?;
        socket.greet(Kind::Reply, &reply)?;
        socket.readable = true;
        let key = context.sockets.insert(socket, Owner::Attempt(self.id))?;
        let terms = Terms {
            crc: reply.crc,
            frame_payload: context.settings.frame_payload,
            reads_served: with.reads.served,
            waits_for_peer: reply.enhanced.is_some_and(|it| it.ready.is_some()),
        };
        self.open(key, terms, Greeting::default(), context);
        Ok(())
    }

    fn open(&mut self, key: Key, terms: Terms, greeting: Greeting, context: &mut Context) {
        self.stream().into_iter().for_each(|stream| stream.start(terms));
        self.phase = Phase::Open(key, FIRST_NUDGE);
        context.sockets.schedule(key);
        context.tell(self.id, CmEvent::Established(greeting));
    }

    fn stream(&mut self) -> Option<&mut Stream> {
        self.queue_pair.as_mut()?.stream()
    }

    pub(crate) fn serve(&mut self, turn: Turn, context: &mut Context) {
        if matches!(self.phase, Phase::Open(..)) {
            if turn.expired {
                self.nudge(context);
            }
            self.transfer(true, context);
        } else if let Some(event) = self.shake_hands(context).unwrap_or_else(failed_handshake) {
            context.tell(self.id, event);
            self.close(None, context);
        }
    }

    /// Takes a connector as far as it can go. An event is the end of it.
    fn shake_hands(&mut self, context: &mut Context) -> io::Result<Option<CmEvent>> {
        if let Phase::Dialling(key, ref request, reads_served, timeout) = self.phase
            && context.sockets[key].is_connected()?
        {
            context.sockets[key].tune(timeout)?;
            context.sockets[key].greet(Kind::Request, request)?;
            self.phase = Phase::Asking(key, Reader::new(Kind::Reply), reads_served);
        }
        let Phase::Asking(key, ref mut reader, reads_served) = self.phase else { return Ok(None) };
        let Some(reply) = context.sockets[key].hear(reader)? else { return Ok(None) };
        if reply.rejected {
            return Ok(Some(CmEvent::Rejected { status: REFUSED, data: reply.data }));
        }
        if reply.markers {
            return Ok(Some(CmEvent::ConnectError { status: -Errno::EOPNOTSUPP.0 }));
        }
        let terms = Terms {
            crc: reply.crc || context.settings.crc,
            frame_payload: context.settings.frame_payload,
            reads_served,
            waits_for_peer: false,
        };
        self.open(key, terms, greeting(&reply), context);
        context.sockets.set_due(key, Some(context.host.now() + FIRST_NUDGE));
        Ok(None)
    }

    fn nudge(&mut self, context: &mut Context) {
        let Phase::Open(key, pause) = &mut self.phase else { return };
        let stream = self.queue_pair.as_mut().and_then(QueuePair::stream);
        let Some(stream) = stream.filter(|stream| !stream.has_heard()) else { return };
        stream.nudge();
        *pause *= 4;
        context.sockets.set_due(*key, (*pause <= LAST_NUDGE).then(|| context.host.now() + *pause));
    }

    pub(crate) fn post(
        &mut self,
        batch: Batch<'_>,
        context: &mut Context,
    ) -> Result<(), PartialPost> {
        let refusal =
            |taken, errno| PartialPost { taken, failure: Failure::new(Call::PostSend, errno) };
        let queue_pair = self.queue_pair.as_mut().ok_or(refusal(0, Errno::EINVAL))?;
        let posted = batch.iter().enumerate().try_for_each(|(index, (work, segments))| {
            if !Stream::supports(work) {
                return Err(refusal(index, Errno::EOPNOTSUPP));
            }
            queue_pair.post(work, segments, &mut context.completions);
            Ok(())
        });
        self.transfer(false, context);
        posted
    }

    /// Does one turn's reading, if it may, and writing. What is left waits for another.
    fn transfer(&mut self, may_read: bool, context: &mut Context) {
        let (&Phase::Open(key, _), Some(queue_pair)) = (&self.phase, &mut self.queue_pair) else {
            return;
        };
        let Context { sockets, scratch, completions, .. } = context;
        let socket = &mut sockets[key];
        let read = if may_read { queue_pair.read(socket, scratch, completions) } else { Ok(false) };
        let moved = read.and_then(|came| {
            let writes = queue_pair.can_write(socket);
            queue_pair.write(socket, scratch, completions).map(|()| came || writes)
        });
        match moved {
            Ok(moved) => {
                if socket.readable || queue_pair.can_write(socket) {
                    sockets.schedule(key);
                }
                if moved {
                    sockets.expect(key);
                }
            }
            Err(end) => self.end(&end, context),
        }
    }

    /// Tells the endpoint once why the connection is over: by a request that fails, or by a notice.
    fn end(&mut self, end: &End, context: &mut Context) {
        let attempt = self.id;
        match end {
            End::Lost(error) => {
                let event = unreachable(error).unwrap_or(CmEvent::Disconnected);
                context.tell(attempt, event);
                self.close(None, context);
            }
            End::Broken(broken @ Break { fault, found_by, culprit, .. }) => {
                let (what, event) = match found_by {
                    Side::Peer => ("the peer has refused a frame", QueuePairEvent::Fatal),
                    _ if fault.is_protection() => {
                        ("refused a frame", QueuePairEvent::AccessViolation)
                    }
                    Side::Local => ("refused a frame", QueuePairEvent::InvalidRequest),
                };
                tracing::info!(%attempt, %fault, "{what}");
                if culprit.is_none() {
                    context.notify(Notice::QueuePair { attempt, event });
                }
                self.close(Some(broken), context);
            }
        }
    }

    /// Flushes the queue pair, and lets the peer know in the way that suits the phase.
    pub(crate) fn close(&mut self, broken: Option<&Break>, context: &mut Context) {
        let last_bytes =
            self.queue_pair.as_mut().map(|it| it.fail(broken, &mut context.completions));
        match std::mem::take(&mut self.phase) {
            Phase::Idle | Phase::Bound(..) => {}
            Phase::Dialling(key, ..) | Phase::Asking(key, ..) => drop(context.sockets.remove(key)),
            Phase::Adopted(request) => request.reject(Vec::new()),
            Phase::Open(key, _) => {
                context.sockets.linger(key, last_bytes.unwrap_or_default(), context.host.now());
            }
        }
    }
}

/// The event for an error that says that the peer's host does not answer.
fn unreachable(error: &io::Error) -> Option<CmEvent> {
    let errno = failure_of(Call::TcpReceive, error).errno;
    matches!(errno, Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENETUNREACH)
        .then_some(CmEvent::Unreachable { status: -errno.0 })
}

fn failed_handshake(error: io::Error) -> Option<CmEvent> {
    tracing::debug!(%error, "a handshake failed");
    let errno = match error.kind() {
        io::ErrorKind::InvalidData => Errno::EPROTO,
        io::ErrorKind::UnexpectedEof => Errno::ECONNRESET,
        _ => failure_of(Call::TcpConnect, &error).errno,
    };
    unreachable(&error).or(Some(match errno {
        Errno::ECONNREFUSED => CmEvent::Rejected { status: -errno.0, data: Vec::new() },
        _ => CmEvent::ConnectError { status: -errno.0 },
    }))
}
