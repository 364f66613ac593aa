//! Finding what is behind a failure. Each function gives it back as it was if nothing is found.

use std::fs;
use std::net::IpAddr;
use std::ops::Range;

use verbatim_rdma::backend::failure::{Call, Errno, Failure, Node, Obstacle};

use super::{KernelDevice, Survey, open, sysfs, try_node};
use crate::error::from_io;
use crate::locked_memory_limit;

/// With the error that the obstacle itself gives, in place of that of the library's last fallback.
fn blame(failure: Failure, obstacle: Obstacle) -> Failure {
    let errno = match obstacle {
        Obstacle::MissingNode(_) => Errno::ENOENT,
        Obstacle::DeniedNode(_) => Errno::EACCES,
        Obstacle::BarredNode(_) => Errno::EPERM,
        _ => failure.errno,
    };
    Failure::new(failure.call, errno).because(obstacle)
}

/// For a call that makes an object.
pub(crate) fn creation(failure: Failure) -> Failure {
    match (failure.call, failure.errno) {
        // librdmacm says ENODEV even when it only lacks a descriptor.
        (Call::CreateEventChannel, _) => {
            open(Node::CM).map_or_else(|error| from_io(failure.call, &error), |_| failure)
        }
        (Call::RegMr, Errno::ENOMEM | Errno::EPERM) if locked_memory_limit().is_some() => {
            failure.because(Obstacle::LockedMemory)
        }
        (_, Errno::EAGAIN) if sysfs::control_group_has_limit() => {
            failure.because(Obstacle::ControlGroup)
        }
        _ => failure,
    }
}

/// Fails `call` before it is made, if it needs a node that cannot be opened. The libraries would
/// first wait five seconds for udev to make one.
pub(crate) fn check_node(call: Call, node: Node) -> Result<(), Failure> {
    try_node(node).map_or(Ok(()), |it| Err(blame(Failure::new(call, Errno::ENODEV), it)))
}

/// Why libibverbs lists no device, if the kernel has one.
pub(crate) fn empty_list() -> Option<Failure> {
    let first = KernelDevice::examine(sysfs::devices().into_iter().next()?);
    Some(blame(Failure::new(Call::OpenDevice, Errno::ENODEV), first.why_shut()))
}

/// For binding or resolving an address. `local` is unspecified unless the id got as far as one.
pub(crate) fn addressing(failure: Failure, local: IpAddr) -> Failure {
    let unbound = [Errno::ENODEV, Errno::ENOENT, Errno::EPERM, Errno::EACCES];
    let unrouted = [Errno::EADDRNOTAVAIL, Errno::ENETUNREACH];
    if !unbound.contains(&failure.errno) && !unrouted.contains(&failure.errno) {
        return failure;
    }
    let devices = Survey::take().devices;
    let hidden = |device: &KernelDevice| device.obstacle == Some(Obstacle::HiddenInterface);
    // The kernel found a device for the address, and librdmacm then could not open it. Only RoCE
    // lists its addresses, so on any other transport each device that is shut is a suspect.
    let is_suspect = |device: &&KernelDevice| {
        let addresses = sysfs::addresses(&device.name);
        let may_own = addresses.is_empty() && !hidden(device) && unbound.contains(&failure.errno);
        addresses.iter().any(|it| it.ip == local) || (may_own && !local.is_unspecified())
    };
    let obstructed = devices.iter().filter(|device| device.obstacle.is_some());
    let owner = obstructed.clone().find(is_suspect);
    let only =
        obstructed.clone().find(|it| hidden(it) && obstructed.clone().count() == devices.len());
    owner.or(only).and_then(|device| device.obstacle).map_or(failure, |it| blame(failure, it))
}

/// For registering `memory`, which the device was to write unless it is `read_only`.
pub(crate) fn registration(failure: Failure, memory: Range<usize>, read_only: bool) -> Failure {
    if failure.errno != Errno::EFAULT {
        return failure;
    }
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let obstacle = maps.lines().find_map(|line| {
        let (start, rest) = line.split_once('-')?;
        let (end, rights) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        match rights.as_bytes() {
            _ if end? <= memory.start || memory.end <= start? => None,
            [b'r', b'-', ..] if !read_only => Some(Obstacle::ReadOnlyMemory),
            [b'r', b'-', _, b's', ..] => Some(Obstacle::SharedReadOnlyMemory),
            _ => None,
        }
    });
    obstacle.map_or(failure, |obstacle| failure.because(obstacle))
}
