//! Actions: rdma_cm's handshake, and the life of a queue pair.

use std::net::SocketAddr;

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::{Action, CmId, Done, Outcome, Parameters, Transition};
use verbatim_rdma::backend::device::Attachment;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{AttemptId, CompletionQueueId, ListenerId, RequestId};
use verbatim_rdma::backend::notice::{Arrival, CmEvent, Greeting, Notice};

use super::data::QueuePair;
use super::{Fabric, IP, Listeners, LoopbackHost, device};

/// InfiniBand's reasons for a rejection.
const NO_LISTENER: i32 = 8;
const BY_CONSUMER: i32 = 28;
const FIRST_FREE_PORT: u16 = 49_152;

/// An rdma_cm id.
#[derive(Debug, Default)]
pub(super) struct Id {
    station: usize,
    /// A request has none until it is adopted, and keeps its events until then.
    attempt: Option<AttemptId>,
    early: Vec<CmEvent>,
    port: u16,
    peer: Option<usize>,
    peer_queue_pair: Option<usize>,
    established: bool,
}

fn attachment() -> Attachment {
    let device = device();
    Attachment::new(&device, &device.ports[0], Some(IP.into()))
}

fn greeting(parameters: Parameters) -> Greeting {
    Greeting::new(parameters.data, parameters.reads.mirrored())
}

pub(super) fn bind(ports: &mut Listeners, address: SocketAddr, by: (usize, ListenerId)) -> Outcome {
    if address.ip() != IP && !address.ip().is_unspecified() {
        return Err(Failure::new(Call::BindAddr, Errno::EADDRNOTAVAIL));
    }
    let port = address.port();
    let mut wanted = if port == 0 { FIRST_FREE_PORT..=u16::MAX } else { port..=port };
    let port = wanted.find(|port| !ports.contains_key(port));
    let taken = if address.ip() == IP { Errno::EADDRINUSE } else { Errno::EADDRNOTAVAIL };
    let port = port.ok_or(Failure::new(Call::BindAddr, taken))?;
    ports.insert(port, by);
    Ok(Done::Bound(SocketAddr::new(address.ip(), port)))
}

impl Fabric {
    pub(super) fn name(&mut self) -> u32 {
        self.names += 1;
        self.names
    }

    pub(super) fn execute(&mut self, station: usize, action: Action) -> Outcome {
        match action {
            Action::QueryDevices => return Ok(Done::Devices(vec![device()])),
            Action::Carrier(action) => return self.carry(station, action),
            Action::Deregister { region } => self.regions[region.0 as usize] = None,
            Action::CreateCompletionQueue { .. } => {
                return Ok(Done::CompletionQueue(CompletionQueueId(self.name())));
            }
            Action::CreateQueuePair { attempt, domain, capacity, .. } => {
                let (number, table) =
                    (self.queue_pairs.len(), &mut self.stations[station].queue_pairs);
                table.resize(table.len().max(attempt.slot() + 1), None);
                table[attempt.slot()] = Some((attempt, number));
                self.queue_pairs.push(Some(QueuePair::new(station, attempt, domain)));
                return Ok(Done::QueuePair {
                    number: wire_number(number),
                    inline: capacity.inline,
                });
            }
            Action::ModifyQueuePair { attempt, transition } => {
                self.modify(station, attempt, transition)?;
            }
            Action::DestroyQueuePair { attempt } => {
                self.destroy(self.number(station, attempt, Call::DestroyQp)?);
            }
            Action::CreateId { id } => {
                let attempt = if let CmId::Attempt(attempt) = id { Some(attempt) } else { None };
                self.stations[station].ids.insert(id, self.ids.len());
                self.ids.push(Some(Id { station, attempt, ..Id::default() }));
            }
            Action::DestroyId { id } => {
                self.listeners.retain(|_, it| (it.0, CmId::Listener(it.1)) != (station, id));
                if let Some(index) = self.stations[station].ids.remove(&id) {
                    self.release(index, Vec::new());
                }
            }
            Action::Bind { listener, address } => {
                return bind(&mut self.listeners, address, (station, listener));
            }
            Action::AdoptRequest { attempt, request } => {
                let id = self.unadopted(request);
                let id = id.ok_or(Failure::new(Call::MigrateId, Errno::ENOENT))?;
                (id.station, id.attempt) = (station, Some(attempt));
                let (early, index) = (std::mem::take(&mut id.early), request.0 as usize);
                self.stations[station].ids.insert(CmId::Attempt(attempt), index);
                early.into_iter().for_each(|event| self.tell(index, event));
            }
            Action::RejectRequest { request, data } => {
                if self.unadopted(request).is_some() {
                    self.release(request.0 as usize, data);
                }
            }
            Action::ResolveAddress { attempt, destination, .. } => {
                let (index, id) = self.id(station, attempt)?;
                id.port = destination.port();
                let (attachment, local) = (attachment(), source(index));
                self.tell(index, CmEvent::AddressResolved { attachment, local });
            }
            Action::ResolveRoute { attempt, .. } => {
                let (index, _) = self.id(station, attempt)?;
                self.tell(index, CmEvent::RouteResolved);
            }
            Action::Connect { attempt, parameters } => {
                self.connect(station, attempt, parameters)?
            }
            Action::Accept { attempt, parameters } => {
                let number = self.number(station, attempt, Call::Accept)?;
                if let Some(peer) = self.id(station, attempt)?.1.peer {
                    self.ids[peer].iter_mut().for_each(|id| id.peer_queue_pair = Some(number));
                    self.tell(peer, CmEvent::ConnectResponse(greeting(parameters)));
                }
            }
            Action::Establish { attempt } => {
                let (index, &mut Id { peer, .. }) = self.id(station, attempt)?;
                for index in peer.into_iter().chain([index]) {
                    self.ids[index].iter_mut().for_each(|id| id.established = true);
                }
                if let Some(peer) = peer {
                    self.tell(peer, CmEvent::Established(Greeting::default()));
                }
            }
            Action::Disconnect { attempt } => {
                let (index, id) = self.id(station, attempt)?;
                if id.established && self.part(index, Vec::new()) {
                    self.tell(index, CmEvent::Disconnected);
                }
            }
            Action::DestroyCompletionQueue { .. }
            | Action::Listen { .. }
            | Action::SetOptions { .. }
            | Action::NotifyEstablished { .. } => {}
            _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        }
        Ok(Done::Nothing)
    }

    fn modify(
        &mut self,
        station: usize,
        attempt: AttemptId,
        to: Transition,
    ) -> Result<(), Failure> {
        let number = self.number(station, attempt, Call::ModifyQp)?;
        match to {
            Transition::ManagedReadyToReceive { .. } => {
                let peer = self.id(station, attempt)?.1.peer_queue_pair;
                self.wire(number, peer);
            }
            Transition::ReadyToReceive { peer_queue_pair, .. } => {
                self.wire(
                    number,
                    peer_queue_pair.checked_sub(wire_number(0)).map(|it| it as usize),
                );
            }
            Transition::Error => self.fail(number),
            _ => {}
        }
        Ok(())
    }

    fn connect(
        &mut self,
        from: usize,
        attempt: AttemptId,
        with: Parameters,
    ) -> Result<(), Failure> {
        let number = self.number(from, attempt, Call::Connect)?;
        let (index, &mut Id { port, .. }) = self.id(from, attempt)?;
        let Some(&(station, listener)) = self.listeners.get(&port) else {
            self.tell(index, CmEvent::Rejected { status: NO_LISTENER, data: Vec::new() });
            return Ok(());
        };
        let (request, peer, peer_queue_pair) = (self.ids.len(), Some(index), Some(number));
        self.ids.push(Some(Id { station, peer, peer_queue_pair, ..Id::default() }));
        self.id(from, attempt)?.1.peer = Some(request);
        let local = LoopbackHost::address(port);
        let arrival = Box::new(Arrival::new(attachment(), local, source(index), greeting(with)));
        let notice = Notice::Request { listener, request: RequestId(request as u64), arrival };
        self.stations[station].report(Report::Notice(notice));
        Ok(())
    }

    fn id(&mut self, station: usize, attempt: AttemptId) -> Result<(usize, &mut Id), Failure> {
        let index = self.stations[station].ids.get(&CmId::Attempt(attempt));
        let found = index.and_then(|&index| Some((index, self.ids[index].as_mut()?)));
        found.ok_or(Failure::new(Call::CreateId, Errno::ENOENT))
    }

    fn unadopted(&mut self, request: RequestId) -> Option<&mut Id> {
        self.ids.get_mut(request.0 as usize)?.as_mut().filter(|id| id.attempt.is_none())
    }

    fn tell(&mut self, index: usize, event: CmEvent) {
        match &mut self.ids[index] {
            &mut Some(Id { station, attempt: Some(attempt), .. }) => {
                self.stations[station].report(Report::Notice(Notice::Cm { attempt, event }));
            }
            Some(request) => request.early.push(event),
            None => {}
        }
    }

    /// Tells the peer that this id has left, and says whether there was one.
    fn part(&mut self, index: usize, data: Vec<u8>) -> bool {
        let Some(id) = &mut self.ids[index] else { return false };
        let (Some(peer), established) = (id.peer.take(), id.established) else { return false };
        self.ids[peer].iter_mut().for_each(|id| id.peer = None);
        let rejection = CmEvent::Rejected { status: BY_CONSUMER, data };
        self.tell(peer, if established { CmEvent::Disconnected } else { rejection });
        true
    }

    fn release(&mut self, index: usize, data: Vec<u8>) {
        self.part(index, data);
        self.ids[index] = None;
    }

    /// Frees all that a backend has, as the end of a process would.
    pub(super) fn close(&mut self, station: usize) {
        self.listeners.retain(|_, listener| listener.0 != station);
        self.carrier_listeners.retain(|_, listener| listener.0 != station);
        for index in 0..self.lines.len() {
            if self.lines[index].is_some_and(|(owner, _)| owner == station) {
                self.hang_up(index);
            }
        }
        for index in 0..self.ids.len() {
            if self.ids[index].as_ref().is_some_and(|id| id.station == station) {
                self.release(index, Vec::new());
            }
        }
        let queue_pairs = std::mem::take(&mut self.stations[station]).queue_pairs;
        queue_pairs.into_iter().flatten().for_each(|(_, number)| self.destroy(number));
    }
}

/// Queue pairs 0 and 1 are InfiniBand's own.
const fn wire_number(index: usize) -> u32 {
    index as u32 + 2
}

const fn source(index: usize) -> SocketAddr {
    LoopbackHost::address(1024 + (index % 30_000) as u16)
}
