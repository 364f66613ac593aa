//! What an executor finds when it looks into a failure.

use core::fmt;

/// Something on this host that stands between a program and a device.
///
/// The libraries report most of these as an error number that points elsewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum Obstacle {
    #[error("{0} is missing")]
    MissingNode(Node),
    #[error("this user may not read and write {0}")]
    DeniedNode(Node),
    #[error("this container's policy forbids opening {0}")]
    BarredNode(Node),
    #[error("no driver is behind {0}")]
    DeadNode(Node),
    #[error("the kernel does not offer the device to programs")]
    NotOffered,
    #[error("libibverbs has no provider for the device")]
    NoProvider,
    #[error("the device's network interface is in another network namespace")]
    HiddenInterface,
    #[error("the locked-memory limit is too low")]
    LockedMemory,
    #[error("this control group's limit on RDMA objects is reached")]
    ControlGroup,
    #[error("the memory is mapped read-only")]
    ReadOnlyMemory,
    #[error("this kernel cannot pin a shared mapping that is read-only")]
    SharedReadOnlyMemory,
}

impl Obstacle {
    /// What an operator can do about it.
    pub const fn remedy(self) -> &'static str {
        match self {
            Self::MissingNode(Node::CM) | Self::DeadNode(Node::CM) => {
                "run `modprobe rdma_ucm` as root; in a container, pass that file in"
            }
            Self::MissingNode(_) | Self::DeadNode(_) => {
                "in a container, pass that file in; otherwise check that udev or devtmpfs keeps /dev"
            }
            Self::DeniedNode(_) => {
                "run `chmod a+rw` on that file as root, or install rdma-core for its udev rules"
            }
            Self::BarredNode(_) => "pass that file in as a device (`--device`), not as a volume",
            Self::NotOffered => "run `modprobe ib_uverbs` as root",
            Self::NoProvider => "install its provider (on Debian: ibverbs-providers)",
            Self::HiddenInterface => {
                "run in the interface's namespace (`--network host`), or give this one an \
                 interface on the device"
            }
            Self::LockedMemory => {
                "raise the locked-memory limit with `ulimit -l`, or register less"
            }
            Self::ControlGroup => "raise the group's `rdma.max`, or close some connections",
            Self::ReadOnlyMemory => {
                "register it with `Domain::register_read_only`, or map it for writing too"
            }
            Self::SharedReadOnlyMemory => {
                "map the file with MAP_PRIVATE, or use Linux 6.2 or later"
            }
        }
    }
}

/// A file in `/dev/infiniband`. It displays as its path.
// Bytes, so that it fits the padding of a `Failure`, which every result on the data path can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Node([u8; 2]);

impl Node {
    /// `rdma_cm`, which serves all devices.
    pub const CM: Self = Self([u8::MAX; 2]);

    /// `uverbsN`, which serves one. The kernel has fewer than 8,192.
    pub const fn verbs(number: u16) -> Self {
        Self(number.to_be_bytes())
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CM => f.write_str("/dev/infiniband/rdma_cm"),
            Self(number) => write!(f, "/dev/infiniband/uverbs{}", u16::from_be_bytes(number)),
        }
    }
}
