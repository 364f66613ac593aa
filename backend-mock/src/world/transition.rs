//! `ibv_modify_qp`, with the caller's attributes or with those that rdma_cm gives.

use verbatim_core::action::{Route, Transition};
use verbatim_core::device::GidKind;
use verbatim_core::failure::Errno;

use super::cm::{Id, IdState};
use super::queue_pair::{Aim, QueuePair, Sending, State};
use super::rule::{Stop, Verdict, require, rule};
use super::{Key, Profile, Side, Site, World};

/// Differs between connections, so that a stale packet fits no queue pair that reuses a number.
fn first_sequence(link: Key, side: Side) -> u32 {
    let parts = [link.endpoint.number, link.attempt.slot() as u32, link.attempt.generation()];
    let mix = |sum: u32, part: u32| (sum ^ part).wrapping_mul(0x9e37_79b1).rotate_left(13);
    parts.into_iter().fold(side as u32 + 1, mix) >> 8
}

impl World {
    pub(super) fn modify(&mut self, key: Key, transition: Transition) -> Verdict {
        let &mut QueuePair { site, state, lost, .. } = self.queue_pair(key)?;
        require(!lost, Errno::EIO)?;
        if transition == Transition::Error {
            rule(state != State::Reset, "a queue pair cannot go from RESET to the error state")?;
            self.await_connect(key)?;
            self.fail_queue_pair(key);
            return Ok(());
        }
        // It can fail at any instant, so the caller may not have heard.
        require(state < State::Closing, Errno::EINVAL)?;
        let iwarp = self.device(site).is(Profile::Iwarp);
        match transition {
            Transition::ManagedInit => {
                let (site, remote_access) = self.managed_init(key, site)?;
                self.enter_init(key, site, remote_access)
            }
            Transition::ManagedReadyToReceive { .. } | Transition::ManagedReadyToSend { .. }
                if iwarp =>
            {
                // The driver makes these moves itself, and rdma_cm gives no attributes for them.
                self.managed_init(key, site).map(drop)
            }
            Transition::ManagedReadyToReceive { reads_served, min_rnr_timer } => {
                let (aim, ..) = self.managed_path(key)?;
                let again = "INIT is applied again once the peer has answered, to allow access";
                rule(self.queue_pair(key)?.remote_access || state != State::Init, again)?;
                self.enter_ready_to_receive(key, aim, reads_served, min_rnr_timer)
            }
            Transition::ManagedReadyToSend { reads_issued } => {
                let (_, sending, served) = self.managed_path(key)?;
                rule(reads_issued <= served, "no more reads are issued than the peer serves")?;
                self.enter_ready_to_send(key, sending, reads_issued)
            }
            _ if iwarp => rule(false, "only rdma_cm can connect an iWARP queue pair"),
            Transition::Init { port, partition_key_index } => {
                let missing = Stop::Broke("the port and its key exist");
                let site =
                    self.ports(site).find(|it| self.device(*it).port == port).ok_or(missing)?;
                let keys = self.device(site).spec.keys();
                let partition = keys.get(usize::from(partition_key_index)).filter(|it| **it != 0);
                self.queue_pair(key)?.partition_key = Some(*partition.ok_or(missing)?);
                self.enter_init(key, site, true)
            }
            Transition::ReadyToReceive {
                route,
                mtu,
                peer_queue_pair: number,
                peer_sequence: sequence,
                reads_served,
                min_rnr_timer,
            } => {
                rule((number | sequence) >> 24 == 0, "numbers and sequences have 24 bits")?;
                rule(mtu <= self.device(site).spec.mtu, "the path MTU is at most the port's")?;
                let first_gid = self.device(site).first_gid;
                let aim = Aim { site: self.follow(site, route)?, number, sequence, mtu, first_gid };
                self.enter_ready_to_receive(key, aim, reads_served, min_rnr_timer)
            }
            Transition::ReadyToSend {
                sequence,
                ack_timeout,
                retries,
                rnr_retries,
                reads_issued,
            } => {
                rule(sequence >> 24 == 0, "numbers and sequences have 24 bits")?;
                let sending = Sending { sequence, ack_timeout, retries, rnr_retries };
                self.enter_ready_to_send(key, sending, reads_issued)
            }
            _ => Err(Stop::Failed(Errno::EOPNOTSUPP)),
        }
    }

    /// Where packets on `route` end up.
    fn follow(&self, from: Site, route: Route) -> Verdict<Option<Site>> {
        let device = self.device(from);
        rule(route.port == device.port, "an address vector names the queue pair's port")?;
        if device.is(Profile::InfiniBand) {
            let used = route.global.is_none_or(|global| global.source_index == 0);
            rule(used, "a source GID is an entry that is in use")?;
            return Ok(self.site_with_lid(route.lid));
        }
        let global = route.global.ok_or(Stop::Broke("RoCE needs a global route header"))?;
        rule(global.hop_limit > 0, "a global route has a hop limit")?;
        // The table may have changed since the caller read it.
        let source = device.gids(from).into_iter().find(|it| it.index == global.source_index);
        let v4 = global.gid.ip().is_ipv4();
        let source = source.filter(|it| it.gid.ip().is_ipv4() == v4);
        let source = source.ok_or(Stop::Failed(Errno::EINVAL))?;
        let routable = source.kind == GidKind::RoceV2 && !source.gid.is_link_local();
        let on_link = |far: &Site| self.device(*far).place.subnet == device.place.subnet;
        Ok(self.site_at(global.gid.ip()).filter(|far| routable || on_link(far)))
    }

    fn enter_init(&mut self, key: Key, site: Site, remote_access: bool) -> Verdict {
        let queue_pair = self.queue_pair(key)?;
        rule(queue_pair.state <= State::Init, "INIT follows RESET or INIT")?;
        (queue_pair.state, queue_pair.remote_access) = (State::Init, remote_access);
        queue_pair.site = site;
        Ok(())
    }

    fn enter_ready_to_receive(&mut self, key: Key, aim: Aim, served: u8, timer: u8) -> Verdict {
        let &mut QueuePair { site, state, .. } = self.queue_pair(key)?;
        let device = self.device(site);
        rule(state == State::Init, "RTR follows INIT")?;
        rule(served <= device.spec.limits.reads.served, "read depths are within the device's")?;
        rule(timer < 32, "the receiver-not-ready timer has five bits")?;
        if device.is(Profile::Roce) && !aim.site.is_some_and(|peer| self.ports_meet(site, peer)) {
            return Err(Stop::Blocked);
        }
        let queue_pair = self.queue_pair(key)?;
        queue_pair.state = State::ReadyToReceive;
        (queue_pair.aim, queue_pair.reads.served) = (Some(aim), served);
        queue_pair.min_rnr_timer = timer;
        self.aimed_at(aim).into_iter().for_each(|peer| self.note_peer(key, peer));
        if let Some(peer) = self.aimed_at(aim).and_then(|peer| self.queue_pairs.get_mut(&peer)) {
            peer.peer_was_ready = true;
        }
        Ok(())
    }

    fn enter_ready_to_send(&mut self, key: Key, sending: Sending, issued: u8) -> Verdict {
        let &mut QueuePair { site, state, .. } = self.queue_pair(key)?;
        let limit = self.device(site).spec.limits.reads.issued;
        rule(state == State::ReadyToReceive, "RTS follows RTR")?;
        rule(issued <= limit, "read depths are within the device's")?;
        rule(sending.retries < 7, "retries are at most 6, since rxe reads 7 as for ever")?;
        rule(sending.rnr_retries < 8, "receiver-not-ready retries have three bits")?;
        let finite = (1..32).contains(&sending.ack_timeout);
        rule(finite, "the acknowledgement timeout is from 1 to 31, since 0 waits for ever")?;
        let queue_pair = self.queue_pair(key)?;
        queue_pair.state = State::ReadyToSend;
        (queue_pair.sending, queue_pair.reads.issued) = (sending, issued);
        Ok(())
    }

    /// `rdma_init_qp_attr` for INIT: the port, and whether it grants remote access.
    fn managed_init(&mut self, key: Key, site: Site) -> Verdict<(Site, bool)> {
        let &mut Id { stage, binding, over, .. } = self.id(key)?;
        let here = |it: &Site| stage >= IdState::Addressed && self.home(*it) == self.home(site);
        let bound = binding.map(|it| it.site).filter(here);
        let bound =
            bound.ok_or(Stop::Broke("a queue pair is on the device that its id is bound to"))?;
        require(!over, Errno::EINVAL)?;
        Ok((bound, stage >= IdState::Responded))
    }

    /// `rdma_init_qp_attr` for RTR and RTS, and how many reads the peer serves.
    fn managed_path(&mut self, key: Key) -> Verdict<(Aim, Sending, u8)> {
        let &mut Id { stage, link, over, ack_timeout, .. } = self.id(key)?;
        rule(stage >= IdState::Responded, "RTR and RTS wait for the peer's request or response")?;
        let (name, side) = link.filter(|_| !over).ok_or(Stop::Failed(Errno::EINVAL))?;
        let link = &self.links[&name];
        let (ours, theirs) = (self.device(link.end(side).site), link.end(side.other()));
        let aim = Aim {
            site: Some(theirs.site),
            number: theirs.number,
            sequence: first_sequence(name, side.other()),
            mtu: ours.spec.mtu.min(self.device(theirs.site).spec.mtu),
            first_gid: ours.first_gid,
        };
        let sending = Sending {
            sequence: first_sequence(name, side),
            ack_timeout,
            retries: link.end(Side::Connector).parameters.retries,
            rnr_retries: theirs.parameters.rnr_retries,
        };
        Ok((aim, sending, theirs.parameters.reads.served))
    }
}
