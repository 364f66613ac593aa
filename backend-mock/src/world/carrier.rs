//! The byte stream for out-of-band set-up. It stands for TCP on a network of its own: partitions
//! and crashes affect it, and RDMA ports and devices do not.

use std::net::SocketAddr;

use verbatim_core::action::Done;
use verbatim_core::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::RequestId;
use verbatim_core::notice::Notice;

use super::actions::SYN_TIMEOUT;
use super::rule::{Stop, Verdict, rule};
use super::{EndpointId, Holder, HostId, Key, Kind, Resource, Side, World};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct End {
    host: Option<HostId>,
    address: SocketAddr,
    /// Who holds it, and where its notices go.
    holder: Option<(Holder, EndpointId)>,
    inbound: Vec<u8>,
    /// The stream ends behind `inbound`, in good order or with this error.
    ending: Option<Option<Errno>>,
    told: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    ends: [End; 2],
    dialling: bool,
}

impl Stream {
    pub fn is_answered(&self) -> bool {
        !self.dialling
    }

    pub fn is_held(&self) -> bool {
        self.ends.iter().any(|end| end.holder.is_some())
    }

    /// How much is on its way to `host`.
    pub fn inbound(&self, host: HostId) -> usize {
        let ends = self.ends.iter().filter(|end| end.host == Some(host));
        ends.map(|end| end.inbound.len() + usize::from(end.ending.is_some())).sum()
    }

    /// Loses the end on `host`, and all that is in flight.
    pub fn sever(&mut self, host: HostId) {
        for end in &mut self.ends {
            end.holder.take_if(|_| end.host == Some(host));
            (end.inbound, end.ending, end.told) = (Vec::new(), None, true);
        }
    }
}

fn holder_of(endpoint: EndpointId, line: Line) -> Holder {
    match line {
        Line::Attempt(attempt) => Holder::Attempt(Key { endpoint, attempt }),
        Line::Request(request) => Holder::Request(endpoint.host, request),
    }
}

fn line_of(holder: Holder) -> Line {
    match holder {
        Holder::Attempt(key) => Line::Attempt(key.attempt),
        Holder::Request(_, request) => Line::Request(request),
    }
}

impl World {
    /// Closing a socket frees it, whatever the call returns.
    pub(super) fn run_carrier(
        &mut self,
        endpoint: EndpointId,
        action: &CarrierAction,
        doomed: Verdict,
    ) -> Verdict<Done> {
        match *action {
            CarrierAction::Listen { listener, address, backlog } => {
                doomed?;
                self.create_listener(endpoint, listener, true)?;
                let bound = self.bind(endpoint, listener, address);
                match bound {
                    Ok(_) => self.listen(endpoint, listener, backlog)?,
                    Err(_) => self.unlisten(endpoint, listener, None)?,
                }
                return bound.map(Done::Bound);
            }
            CarrierAction::Unlisten { listener } => self.unlisten(endpoint, listener, None)?,
            CarrierAction::Connect { attempt, source, destination } => {
                doomed?;
                return self.dial(Key { endpoint, attempt }, source, destination).map(Done::Bound);
            }
            CarrierAction::Adopt { attempt, request } => {
                let request = Holder::Request(endpoint.host, request);
                doomed.inspect_err(|_| self.close_line(request, true))?;
                self.adopt_line(Key { endpoint, attempt }, request)?;
            }
            CarrierAction::Send { line, ref bytes } => {
                let found = self.line(endpoint, line)?;
                doomed?;
                if let Some((key, side)) = found {
                    self.pour(key, side.other(), |end| end.inbound.extend(bytes));
                }
            }
            CarrierAction::Close { line } => {
                self.line(endpoint, line)?;
                self.close_line(holder_of(endpoint, line), true);
            }
            _ => return Err(Stop::Failed(Errno::EOPNOTSUPP)),
        }
        Ok(Done::Nothing)
    }

    fn line(&self, endpoint: EndpointId, line: Line) -> Verdict<Option<(Key, Side)>> {
        let found = self.lines.get(&holder_of(endpoint, line)).copied();
        let may_be_gone = matches!(line, Line::Request(_));
        rule(found.is_some() || may_be_gone, "an attempt's line is used only while it is open")?;
        Ok(found)
    }

    /// Gives the local address: that of a port that leads there, or else the host's own.
    fn dial(
        &mut self,
        key: Key,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Verdict<SocketAddr> {
        let (holder, host, ip) = (Holder::Attempt(key), key.endpoint.host, destination.ip());
        rule(!self.lines.contains_key(&holder), "an attempt has one line")?;
        let to_self = ip.is_loopback() || ip.is_unspecified();
        let local = match source.map(|it| it.ip()).filter(|it| !it.is_unspecified()) {
            _ if to_self => ip,
            Some(source) if source == host.management_ip(source.is_ipv4()) => source,
            Some(source) if !source.is_loopback() => self.own_site(host, source).map(|_| source)?,
            _ => {
                let ends = self.route(host, destination).ok().zip(self.site_at(ip));
                let near = ends.filter(|(near, far)| self.are_joined(*near, *far));
                let own = near.and_then(|(near, _)| self.device(near).source(near, ip));
                own.unwrap_or(host.management_ip(ip.is_ipv4()))
            }
        };
        self.host_mut(host).take(Resource::Sockets, 1)?;
        let local = SocketAddr::new(local, self.host_mut(host).fresh_port());
        let end = |host, address, holder| End {
            host,
            address,
            holder,
            inbound: Vec::new(),
            ending: None,
            told: false,
        };
        let far = if to_self { Some(host) } else { self.host_at(ip) };
        let ends =
            [end(Some(host), local, Some((holder, key.endpoint))), end(far, destination, None)];
        self.streams.insert(key, Box::new(Stream { ends, dialling: true }));
        self.lines.insert(holder, (key, Side::Connector));
        self.agenda.soon(key.stream(Side::Acceptor, Kind::Dial));
        Ok(local)
    }

    fn passes(&self, stream: &Stream) -> bool {
        stream.ends[0].host.zip(stream.ends[1].host).is_some_and(|(a, b)| self.hosts_meet(a, b))
    }

    pub(super) fn dial_gets_through(&self, key: Key) -> bool {
        let stream = self.streams.get(&key).filter(|stream| self.passes(stream));
        let listener = |end: &End| self.find_listener(end.host?, true, end.address);
        stream.is_some_and(|stream| listener(&stream.ends[1]).is_some())
    }

    pub(super) fn answer_dial(&mut self, key: Key) {
        let Some(stream) = self.streams.get(&key) else { return };
        let timeout = key.stream(Side::Acceptor, Kind::Timeout);
        let Some(host) = stream.ends[1].host.filter(|_| self.passes(stream)) else {
            self.agenda.park(key.stream(Side::Acceptor, Kind::Dial));
            return self.agenda.after(SYN_TIMEOUT, timeout);
        };
        self.agenda.cancel(timeout);
        let (peer, local) = (stream.ends[0].address, stream.ends[1].address);
        let Some((endpoint, listener)) = self.find_listener(host, true, local) else {
            return self.fail_dial(key, Errno::ECONNREFUSED);
        };
        if self.host_mut(host).take(Resource::Sockets, 1).is_err() {
            return self.fail_dial(key, Errno::ECONNRESET);
        }
        let request = RequestId(self.host_mut(host).fresh_name());
        let holder = Holder::Request(host, request);
        self.lines.insert(holder, (key, Side::Acceptor));
        self.streams.entry(key).and_modify(|stream| stream.dialling = false);
        self.pour(key, Side::Acceptor, |end| end.holder = Some((holder, endpoint)));
        let accepted = CarrierNotice::Accepted { listener, request, local, peer };
        self.notify(endpoint, Notice::Carrier(accepted));
    }

    pub(super) fn give_up_dial(&mut self, key: Key) {
        self.fail_dial(key, Errno::ETIMEDOUT);
    }

    fn fail_dial(&mut self, key: Key, errno: Errno) {
        self.agenda.forget(key.stream(Side::Acceptor, Kind::Dial));
        let line = Line::Attempt(key.attempt);
        let failure = Some(Failure::new(Call::TcpConnect, errno));
        self.notify(key.endpoint, Notice::Carrier(CarrierNotice::Closed { line, failure }));
    }

    fn adopt_line(&mut self, key: Key, request: Holder) -> Verdict {
        let holder = Holder::Attempt(key);
        rule(!self.lines.contains_key(&holder), "an attempt has one line")?;
        let (stream, side) = self.lines.remove(&request).ok_or(Stop::Failed(Errno::ENOENT))?;
        self.lines.insert(holder, (stream, side));
        // A socket that has reached its end says so to each reader.
        self.pour(stream, side, |end| {
            (end.holder, end.told) = (Some((holder, key.endpoint)), false)
        });
        Ok(())
    }

    /// Changes what is on its way to an end.
    fn pour(&mut self, key: Key, to: Side, change: impl FnOnce(&mut End)) {
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let end = &mut stream.ends[to as usize];
        change(end);
        if !stream.dialling && !end.told && (!end.inbound.is_empty() || end.ending.is_some()) {
            self.agenda.soon(key.stream(to, Kind::Bytes));
        }
    }

    pub(super) fn deliver_bytes(&mut self, key: Key, to: Side) {
        let Some(stream) = self.streams.get(&key) else { return };
        if !self.passes(stream) {
            return self.agenda.park(key.stream(to, Kind::Bytes));
        }
        let end = &stream.ends[to as usize];
        let Some((holder, endpoint)) = end.holder else {
            if !end.inbound.is_empty() {
                self.pour(key, to.other(), |end| {
                    end.ending.get_or_insert(Some(Errno::ECONNRESET));
                });
            }
            return;
        };
        let (line, waiting) = (line_of(holder), end.inbound.len());
        let notice = if waiting == 0 {
            let failure = end.ending.flatten().map(|errno| Failure::new(Call::TcpReceive, errno));
            self.pour(key, to, |end| end.told = true);
            CarrierNotice::Closed { line, failure }
        } else {
            let splits =
                self.host(endpoint.host).devices.first().is_some_and(|it| it.habits.splits_bytes);
            let length = if splits && waiting > 4 { waiting * 2 / 3 } else { waiting };
            let mut bytes = Vec::new();
            self.pour(key, to, |end| bytes.extend(end.inbound.drain(..length)));
            CarrierNotice::Received { line, bytes }
        };
        self.notify(endpoint, Notice::Carrier(notice));
    }

    /// The carrier's next notice, ahead of any from the devices.
    pub(crate) fn poll_carrier(&mut self, endpoint: EndpointId) -> Option<Notice> {
        let notices = &mut self.endpoint_mut(endpoint).notices;
        let place = notices.iter().position(|(notice, _)| matches!(notice, Notice::Carrier(_)))?;
        Some(notices.remove(place)?.0)
    }

    /// The lines whose notices go to `endpoint`.
    pub(super) fn lines_of(&self, endpoint: EndpointId) -> Vec<Holder> {
        let holders = self.streams.values().flat_map(|it| &it.ends).filter_map(|end| end.holder);
        holders.filter(|(_, at)| *at == endpoint).map(|(holder, _)| holder).collect()
    }

    pub(super) fn close_line(&mut self, holder: Holder, tell_peer: bool) {
        let Some((key, side)) = self.lines.remove(&holder) else { return };
        self.host_mut(holder.host()).give_back(Resource::Sockets, false);
        let Some(stream) = self.streams.get_mut(&key) else { return };
        stream.ends[side as usize].holder = None;
        if !stream.is_held() {
            self.streams.remove(&key);
            self.agenda.forget(key.stream(Side::Connector, Kind::Bytes));
            self.agenda.forget(key.stream(Side::Acceptor, Kind::Bytes));
        } else if tell_peer {
            self.pour(key, side.other(), |end| end.ending = Some(None));
        }
    }
}
