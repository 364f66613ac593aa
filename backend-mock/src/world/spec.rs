//! What kind of device to simulate.

use std::fmt;

use verbatim_core::device::{Limits, Mtu, ReadDepths, Transport};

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
    /// The post succeeds and nothing ever completes, as on siw.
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

/// A simulated device with one port. A [`Profile`] converts to its usual one.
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
}

impl DeviceSpec {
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
        }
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
