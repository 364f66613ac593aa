//! Keeping one peer from filling the log.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::Instant;

const PERIOD: Duration = Duration::from_secs(10);
const MAX_PEERS: usize = 1024;

/// Lets one line about each peer through in each period.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    /// When each may speak again, and how many lines were held back since it last did.
    peers: BTreeMap<Option<IpAddr>, (Instant, u64)>,
    next_sweep: Instant,
}

impl Throttle {
    /// If a line may be written, says how many were held back before it.
    pub(crate) fn admit(&mut self, peer: Option<IpAddr>, now: Instant) -> Option<u64> {
        if self.peers.len() >= MAX_PEERS && now >= self.next_sweep {
            self.peers.retain(|_, (until, _)| *until > now);
            self.next_sweep = now + PERIOD;
        }
        // Peers that find the table full share one entry.
        let peer = peer.filter(|_| self.peers.len() < MAX_PEERS || self.peers.contains_key(&peer));
        let (until, held_back) = self.peers.entry(peer).or_default();
        if now < *until {
            *held_back += 1;
            return None;
        }
        *until = now + PERIOD;
        Some(std::mem::take(held_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(number: u32) -> Option<IpAddr> {
        Some(IpAddr::V4(number.into()))
    }

    #[test]
    fn a_peer_gets_one_line_a_period_and_the_next_counts_the_rest() {
        let mut throttle = Throttle::default();
        let lines = [0, 1, 9, 10, 11]
            .map(|at| throttle.admit(peer(1), Instant::ZERO + Duration::from_secs(at)));
        assert_eq!(lines, [Some(0), None, None, Some(2), None]);
        assert_eq!(throttle.admit(peer(2), Instant::ZERO + PERIOD), Some(0));
    }

    #[test]
    fn many_peers_fill_neither_the_table_nor_the_log() {
        let mut throttle = Throttle::default();
        let lines = (0..100_000).filter_map(|number| throttle.admit(peer(number), Instant::ZERO));
        assert_eq!(lines.count(), MAX_PEERS + 1);
        assert_eq!(throttle.peers.len(), MAX_PEERS + 1);
        assert_eq!(throttle.admit(peer(500_000), Instant::ZERO + PERIOD), Some(0));
        assert_eq!(throttle.peers.len(), 1);
    }
}
