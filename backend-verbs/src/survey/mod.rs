//! What the kernel says of its devices, beneath libibverbs.
//!
//! The libraries pass over a device that they cannot use, or fail with an error that belongs to
//! their last fallback. So a failure is [explained](explain) from here, and `verbatim doctor`
//! reports the same findings.

pub(crate) mod explain;
pub(crate) mod sysfs;

use std::fs::File;
use std::io;
use std::net::{IpAddr, UdpSocket};

use verbatim_rdma::backend::device::Gid;
use verbatim_rdma::backend::failure::{Node, Obstacle};

/// The kernel's RDMA devices, and what stands between this process and each.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Survey {
    /// What is wrong with rdma_cm's node.
    pub manager: Option<Obstacle>,
    /// Whether this process's control group limits how many RDMA objects it may have.
    pub limited: bool,
    /// The devices, by name.
    pub devices: Vec<KernelDevice>,
}

/// A device that the kernel has.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct KernelDevice {
    /// Its name.
    pub name: String,
    /// The file through which programs use it.
    pub node: Option<Node>,
    /// What is wrong with that file, or else that its interface is out of sight.
    pub obstacle: Option<Obstacle>,
}

impl Survey {
    /// Looks at sysfs, and tries each node. It needs neither library.
    pub fn take() -> Self {
        let devices = sysfs::devices().into_iter().map(KernelDevice::examine).collect();
        Self { manager: try_node(Node::CM), limited: sysfs::control_group_has_limit(), devices }
    }
}

impl KernelDevice {
    pub(crate) fn examine(name: String) -> Self {
        let node = sysfs::node_of(&name);
        let obstacle = node.map_or(Some(Obstacle::NotOffered), try_node);
        let obstacle = obstacle.or_else(|| is_hidden(&name).then_some(Obstacle::HiddenInterface));
        Self { name, node, obstacle }
    }

    /// What is wrong with it, given that libibverbs does not list it or cannot open it.
    pub fn why_shut(&self) -> Obstacle {
        match self.obstacle {
            None | Some(Obstacle::HiddenInterface) => Obstacle::NoProvider,
            Some(obstacle) => obstacle,
        }
    }
}

fn open(path: impl ToString) -> io::Result<File> {
    File::options().read(true).write(true).open(path.to_string())
}

fn try_node(node: Node) -> Option<Obstacle> {
    let error = open(node).err()?;
    // The libraries fall back on this other name.
    if sysfs::device_number(node).is_some_and(|number| open(format!("/dev/char/{number}")).is_ok())
    {
        return None;
    }
    match error.raw_os_error()? {
        libc::ENOENT | libc::ENOTDIR => Some(Obstacle::MissingNode(node)),
        libc::EACCES => Some(Obstacle::DeniedNode(node)),
        libc::EPERM => Some(Obstacle::BarredNode(node)),
        // These say nothing of the node.
        libc::EMFILE | libc::ENFILE | libc::ENOMEM => None,
        _ => Some(Obstacle::DeadNode(node)),
    }
}

/// Whether an address is not one of this network namespace's. Unlike a list of the interfaces, a
/// bind waits for no lock that a driver can hold.
pub(crate) fn is_foreign(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_err_and(|it| it.kind() == io::ErrorKind::AddrNotAvailable)
}

/// Every namespace sees a device, but rdma_cm finds it only through an interface of the caller's.
///
/// A name alone does not settle it, since a container's own `eth0` is not the host's.
fn is_hidden(device: &str) -> bool {
    let is_absent = |port, index| {
        sysfs::interface(device, port, index).is_some_and(|name| interface_index(&name).is_none())
    };
    let mut addresses = sysfs::addresses(device);
    addresses.retain(|address| !Gid::from(address.ip).is_link_local());
    match addresses[..] {
        [] => is_absent(1, 0),
        _ => addresses.iter().all(|it| is_absent(it.port, it.index) || is_foreign(it.ip)),
    }
}

pub(crate) fn interface_index(name: &str) -> Option<u32> {
    let name = std::ffi::CString::new(name).ok()?;
    // SAFETY: the name ends with a zero, and the call only reads it.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|index| *index != 0)
}
