//! What kind of device to simulate.

use std::fmt;
use std::num::NonZeroU64;

use verbatim_core::device::{Atomicity, Invalidation, Limits, Mtu, ReadDepths, Transport};

/// A family of devices. Each is as unkind as the least forgiving real device in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Profile {
    /// RDMA over Converged Ethernet.
    #[default]
    Roce,
    /// InfiniBand.
    InfiniBand,
    /// RDMA over TCP.
    Iwarp,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[Self::Roce, Self::InfiniBand, Self::Iwarp];

    /// What its ports speak.
    pub const fn transport(self) -> Transport {
        match self {
            Self::Roce => Transport::Roce,
            Self::InfiniBand => Transport::InfiniBand,
            Self::Iwarp => Transport::Iwarp,
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport().fmt(f)
    }
}

/// What becomes of a work request that is posted to a failed queue pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum LatePost {
    /// It is flushed, as on mlx5.
    #[default]
    Flushed,
    /// The post fails, as on cxgb4.
    Refused,
    /// The post succeeds and nothing ever completes, as on siw. Such a device also keeps quiet about
    /// the shared receive that a failing queue pair had begun to fill.
    Lost,
}

/// The points on which real devices differ, and correct code must not care.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Habits {
    /// What a post to a failed queue pair does.
    pub late_post: LatePost,
    /// Whether destroying a queue pair removes its unpolled completions.
    pub purges_completions: bool,
    /// Whether the device raises events on queue pairs, which rxe never does.
    pub raises_events: bool,
    /// Whether the host's carrier delivers what it has in pieces.
    pub splits_bytes: bool,
}

impl Habits {
    /// How many different sets of habits there are.
    pub const COUNT: u64 = 24;

    /// One of them, for any number.
    pub const fn nth(number: u64) -> Self {
        Self {
            late_post: [LatePost::Flushed, LatePost::Refused, LatePost::Lost]
                [(number % 3) as usize],
            purges_completions: number & 1 != 0,
            raises_events: number & 2 != 0,
            splits_bytes: number & 4 != 0,
        }
    }
}

/// Which IP addresses a port has, besides its link-local one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Addresses {
    /// One of each family.
    #[default]
    Both,
    /// Only IPv4.
    V4,
    /// Only IPv6.
    V6,
    /// None, which on InfiniBand means no IPoIB.
    LinkLocal,
}

impl Addresses {
    pub(crate) fn has(self, v4: bool) -> bool {
        self == Self::Both || self == if v4 { Self::V4 } else { Self::V6 }
    }
}

/// A simulated port, and its device. A [`Profile`] converts to its usual one.
///
/// ```
/// use verbatim_mock::{DeviceSpec, Network, Profile};
///
/// // Two hosts, each with a card whose two ports are on rails that do not reach each other.
/// let rail = |subnet| DeviceSpec::new(Profile::Roce).subnet(subnet);
/// let network = Network::new(1);
/// let hosts = [(); 2].map(|()| network.host_with([rail(4), rail(5).on_same_device()]));
/// assert_eq!(hosts[1].device_address(1, 7471).to_string(), "10.5.0.2:7471");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct DeviceSpec {
    pub(crate) profile: Profile,
    pub(crate) limits: Limits,
    pub(crate) inline: u32,
    pub(crate) max_message: u32,
    pub(crate) mtu: Mtu,
    pub(crate) habits: Option<Habits>,
    pub(crate) acceptor_may_send_first: bool,
    pub(crate) drops_empty_sends: bool,
    pub(crate) forbids_receiver_not_ready: bool,
    pub(crate) same_device: bool,
    pub(crate) subnet: Option<u8>,
    routed: bool,
    pub(crate) addresses: Addresses,
    partition_keys: [u16; Self::MAX_KEYS],
    pub(crate) path_mtu: Mtu,
    pub(crate) bandwidth: Option<NonZeroU64>,
}

impl DeviceSpec {
    const MAX_KEYS: usize = 4;

    /// The usual device of `profile`.
    pub fn new(profile: Profile) -> Self {
        let (inline, segments, read_segments, max_message, mtu) = match profile {
            Profile::Roce => (96, 6, 6, 8 << 20, Mtu::B1024),
            Profile::InfiniBand => (188, 30, 30, 1 << 30, Mtu::B4096),
            Profile::Iwarp => (48, 6, 1, u32::MAX, Mtu::B1024),
        };
        let mut limits = Limits::default();
        limits.queue_depth = 16_384;
        limits.segments = segments;
        limits.read_segments = read_segments;
        limits.completion_queue_entries = 32_767;
        limits.reads = ReadDepths { issued: 16, served: 16 };
        limits.atomicity =
            if profile == Profile::Iwarp { Atomicity::None } else { Atomicity::Device };
        (limits.invalidates, limits.chosen_addresses) = (true, profile != Profile::Iwarp);
        limits.invalidation = if profile == Profile::Iwarp {
            Invalidation::Unreported
        } else {
            Invalidation::Windows
        };
        (limits.shared_depth, limits.shared_segments) = (limits.queue_depth, segments);
        Self {
            profile,
            limits,
            inline,
            max_message,
            mtu,
            habits: None,
            acceptor_may_send_first: false,
            drops_empty_sends: false,
            forbids_receiver_not_ready: false,
            same_device: false,
            subnet: None,
            routed: false,
            addresses: Addresses::Both,
            partition_keys: [0xffff, 0, 0, 0],
            path_mtu: Mtu::B4096,
            bandwidth: None,
        }
    }

    /// The bytes that each queue pair's requests move in a second, one after another (no limit).
    pub const fn bandwidth(mut self, bytes_per_second: u64) -> Self {
        self.bandwidth = NonZeroU64::new(bytes_per_second);
        self
    }

    /// The deepest work queue (16,384).
    pub const fn queue_depth(mut self, depth: u32) -> Self {
        self.limits.queue_depth = depth;
        self
    }

    /// The most segments in a work request (6, or 30 on InfiniBand). An iWARP read takes one.
    pub fn segments(mut self, segments: u32) -> Self {
        self.limits.segments = segments;
        self.limits.read_segments = if self.profile == Profile::Iwarp { 1 } else { segments };
        self
    }

    /// The largest completion queue (32,767).
    pub const fn completion_queue_entries(mut self, entries: u32) -> Self {
        self.limits.completion_queue_entries = entries;
        self
    }

    /// The most reads that a queue pair issues and serves at once (16 each).
    pub const fn read_depths(mut self, issued: u8, served: u8) -> Self {
        self.limits.reads = ReadDepths { issued, served };
        self
    }

    /// Takes away its atomics. On iWARP it never has any.
    pub const fn without_atomics(mut self) -> Self {
        self.limits.atomicity = Atomicity::None;
        self
    }

    /// Takes away invalidation, in both directions.
    pub const fn without_invalidation(mut self) -> Self {
        (self.limits.invalidates, self.limits.invalidation) = (false, Invalidation::None);
        self
    }

    /// Takes away its shared receive queues.
    pub const fn without_shared_queues(mut self) -> Self {
        self.limits.shared_depth = 0;
        self
    }

    /// The most inline bytes (96 on RoCE, 188 on InfiniBand, 48 on iWARP).
    pub const fn inline(mut self, bytes: u32) -> Self {
        self.inline = bytes;
        self
    }

    /// The longest message (8 MiB on RoCE, 1 GiB on InfiniBand, 4 GiB less one on iWARP).
    pub const fn max_message(mut self, bytes: u32) -> Self {
        self.max_message = bytes;
        self
    }

    /// The port's active MTU (1024, or 4096 on InfiniBand).
    pub const fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = mtu;
        self
    }

    /// Makes it a further port of the device before it in its host's list, if both are iWARP or
    /// neither is. The device's limits and habits are those of its first port.
    pub const fn on_same_device(mut self) -> Self {
        self.same_device = true;
        self
    }

    /// Plugs it into `10.N.0.0/16` and `fd00:N::/32`, a subnet or fabric that reaches no other.
    ///
    /// Without this, a host's nth port is in subnet n and is [`routed`](Self::routed).
    pub const fn subnet(mut self, number: u8) -> Self {
        self.subnet = Some(number);
        self
    }

    /// Gives it a default route, by which it reaches every other port that has one.
    pub const fn routed(mut self) -> Self {
        self.routed = true;
        self
    }

    /// Which IP addresses it has (one of each family).
    pub const fn addresses(mut self, addresses: Addresses) -> Self {
        self.addresses = addresses;
        self
    }

    /// Its partition keys on InfiniBand (`0xffff`). One without the top bit is a limited member's.
    ///
    /// # Panics
    ///
    /// With more than four.
    pub fn partition_keys(mut self, keys: &[u16]) -> Self {
        assert!(keys.len() <= Self::MAX_KEYS, "a port has at most four partition keys");
        self.partition_keys = std::array::from_fn(|index| keys.get(index).copied().unwrap_or(0));
        self
    }

    /// Has its switch drop larger packets than this, whatever the port's own MTU. Not on iWARP.
    pub const fn path_mtu(mut self, mtu: Mtu) -> Self {
        self.path_mtu = mtu;
        self
    }

    /// Has rdma_cm's events give read depths as zero: both in an answer, as erdma does, and one in
    /// a request, as irdma does. Only on iWARP.
    pub fn omits_read_depths(mut self) -> Self {
        self.limits.omits_read_depths = self.profile == Profile::Iwarp;
        self
    }

    pub(crate) const fn is_routed(&self) -> bool {
        self.routed || self.subnet.is_none()
    }

    pub(crate) fn keys(&self) -> &[u16] {
        if self.profile == Profile::InfiniBand { &self.partition_keys } else { &[0xffff] }
    }

    /// Fixes its habits, which a network otherwise draws from its seed.
    pub const fn habits(mut self, habits: Habits) -> Self {
        self.habits = Some(habits);
        self
    }

    /// Lifts iWARP's rule that the connector sends first, as cxgb4 does.
    pub const fn acceptor_may_send_first(mut self) -> Self {
        self.acceptor_may_send_first = true;
        self
    }

    /// Makes sends of no bytes complete without ever arriving, as some fabrics do.
    pub const fn drops_empty_sends(mut self) -> Self {
        self.drops_empty_sends = true;
        self
    }

    /// Makes it a broken rule to send to this device when it has no receive posted.
    pub const fn forbids_receiver_not_ready(mut self) -> Self {
        self.forbids_receiver_not_ready = true;
        self
    }
}

impl From<Profile> for DeviceSpec {
    fn from(profile: Profile) -> Self {
        Self::new(profile)
    }
}
