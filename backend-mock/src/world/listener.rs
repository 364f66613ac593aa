//! Listeners, for rdma_cm and for the carrier. Each of the two has a space of ports.

use std::net::SocketAddr;

use verbatim_core::failure::Errno;
use verbatim_core::id::ListenerId;
use verbatim_core::notice::Notice;

use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, Holder, HostId, Resource, World};

const UNKNOWN: Stop = Stop::Broke("a listener is used only from its creation to its destruction");

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Listener {
    pub carrier: bool,
    pub address: Option<SocketAddr>,
    pub backlog: Option<u32>,
    /// Requests that its endpoint has not polled yet. Only these count against the backlog.
    pub unfetched: u32,
    /// Whether its device has been removed.
    pub lost: bool,
    pub leaked: bool,
}

impl Listener {
    pub fn resource(&self) -> Resource {
        if self.carrier { Resource::Sockets } else { Resource::CmIds }
    }

    /// A wildcard takes its own family only, as on siw.
    fn covers(&self, carrier: bool, wanted: SocketAddr) -> bool {
        self.address.is_some_and(|ours| {
            let wild = ours.ip().is_unspecified() || wanted.ip().is_unspecified();
            (self.carrier, ours.port(), ours.is_ipv4())
                == (carrier, wanted.port(), wanted.is_ipv4())
                && (wild || ours.ip() == wanted.ip())
                && !self.lost
        })
    }
}

impl World {
    pub(super) fn listener(&mut self, at: EndpointId, id: ListenerId) -> Verdict<&mut Listener> {
        self.host_mut(at.host).listeners.get_mut(&(at, id)).filter(|it| !it.leaked).ok_or(UNKNOWN)
    }

    pub(super) fn create_listener(
        &mut self,
        at: EndpointId,
        id: ListenerId,
        carrier: bool,
    ) -> Verdict {
        let (host, listener) =
            (self.host_mut(at.host), Listener { carrier, ..Listener::default() });
        rule(!host.listeners.contains_key(&(at, id)), "a listener is created once")?;
        host.take(listener.resource(), 1)?;
        host.listeners.insert((at, id), listener);
        Ok(())
    }

    pub(super) fn bind(
        &mut self,
        at: EndpointId,
        id: ListenerId,
        mut address: SocketAddr,
    ) -> Verdict<SocketAddr> {
        let &mut Listener { carrier, address: bound, .. } = self.listener(at, id)?;
        rule(bound.is_none(), "a listener is bound once")?;
        if address.ip() == at.host.management_ip(address.is_ipv4()) {
            require(carrier, Errno::ENODEV)?;
        } else if !address.ip().is_unspecified() && !address.ip().is_loopback() {
            let site = self.own_site(at.host, address.ip())?;
            require(carrier || self.device(site).present, Errno::ENODEV)?;
        }
        let host = self.host_mut(at.host);
        let any_port = address.port() == 0;
        for _ in 0..=host.listeners.len() {
            if any_port {
                address.set_port(host.fresh_port());
            }
            if !host.listeners.values().any(|other| other.covers(carrier, address)) {
                self.listener(at, id)?.address = Some(address);
                return Ok(address);
            }
        }
        // Unlike TCP, rdma_cm has another error for a clash with or by a wildcard.
        let rivals = host.listeners.values().filter(|other| other.covers(carrier, address));
        let mut addresses = rivals.filter_map(|other| other.address).chain([address]);
        let wild = !carrier && addresses.any(|address| address.ip().is_unspecified());
        Err(Stop::Failed(if wild { Errno::EADDRNOTAVAIL } else { Errno::EADDRINUSE }))
    }

    pub(super) fn listen(&mut self, at: EndpointId, id: ListenerId, backlog: u32) -> Verdict {
        let listener = self.listener(at, id)?;
        rule(listener.address.is_some() && listener.backlog.is_none(), "listen follows bind")?;
        require(!listener.lost, Errno::ENODEV)?;
        listener.backlog = Some(if backlog == 0 { 1024 } else { backlog.min(1024) });
        Ok(())
    }

    pub(super) fn unlisten(
        &mut self,
        at: EndpointId,
        id: ListenerId,
        doom: Option<Errno>,
    ) -> Verdict {
        let listener = self.listener(at, id)?;
        listener.leaked = doom.is_some();
        let resource = listener.resource();
        let mut dropped = Vec::new();
        self.endpoint_mut(at).notices.retain(|(notice, _)| match *notice {
            Notice::Request { listener, request, .. } if listener == id => {
                dropped.push(Holder::Request(at.host, request));
                false
            }
            _ => *notice != Notice::ListenerLost { listener: id },
        });
        dropped.into_iter().for_each(|request| self.remove_id(request, &[]));
        let host = self.host_mut(at.host);
        if let Some(errno) = doom {
            host.leaked[resource] += 1;
            return Err(Stop::Failed(errno));
        }
        host.listeners.remove(&(at, id));
        host.give_back(resource, false);
        Ok(())
    }

    /// Whether an rdma_cm listener has this port, at any address.
    pub(super) fn listens_on(&self, host: HostId, port: u16) -> bool {
        let mut listeners = self.host(host).listeners.values();
        listeners.any(|it| {
            let live = it.backlog.is_some() && !it.carrier && !it.leaked && !it.lost;
            live && it.address.is_some_and(|address| address.port() == port)
        })
    }

    pub(super) fn find_listener(
        &self,
        host: HostId,
        carrier: bool,
        address: SocketAddr,
    ) -> Option<(EndpointId, ListenerId)> {
        let mut listeners = self.host(host).listeners.iter();
        let hears =
            |it: &Listener| it.backlog.is_some() && !it.leaked && it.covers(carrier, address);
        listeners.find(|(_, listener)| hears(listener)).map(|(name, _)| *name)
    }
}
