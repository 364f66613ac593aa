//! Why a backend could not be opened, and the C conventions for failure.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use verbatim_rdma::backend::failure::{Call, Errno, Failure};

use crate::sys::LoadError;

/// Why [`Verbs::open`](crate::Verbs::open) failed. [`remedy`](Self::remedy) says what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A library of rdma-core is missing, or too old.
    #[error("cannot load {library} ({detail})")]
    NoLibrary {
        /// Its file name.
        library: &'static str,
        /// The dynamic loader's reason.
        detail: String,
    },
    /// The kernel offers no verbs to user space.
    #[error("this host's kernel has no RDMA support loaded")]
    NoKernelSupport,
    /// The kernel has no device.
    #[error("this host has no RDMA device")]
    NoDevice,
    /// There are devices, but none could be opened. The failure's obstacle says why, if known.
    #[error(transparent)]
    Failed(Failure),
}

impl OpenError {
    /// What an operator can do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoLibrary { .. } => {
                "install rdma-core 32 or later (on Debian: libibverbs1, librdmacm1, \
                 ibverbs-providers)"
            }
            Self::NoKernelSupport => {
                "load it with `modprobe -a ib_uverbs rdma_ucm`; in a container, pass \
                 /dev/infiniband in"
            }
            Self::NoDevice => {
                "load the NIC's driver and install ibverbs-providers, or add a software device \
                 with `rdma link add rxe0 type rxe netdev INTERFACE`"
            }
            Self::Failed(failure) => failure.remedy(),
        }
    }
}

impl From<LoadError> for OpenError {
    fn from(LoadError { library, detail }: LoadError) -> Self {
        Self::NoLibrary { library, detail }
    }
}

impl From<Failure> for OpenError {
    fn from(failure: Failure) -> Self {
        match (failure.call, failure.errno) {
            (Call::GetDeviceList, Errno::ENOSYS) => Self::NoKernelSupport,
            _ => Self::Failed(failure),
        }
    }
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

pub(crate) fn from_io(call: Call, error: &io::Error) -> Failure {
    // A provider can fail without setting errno.
    let errno = error.raw_os_error().filter(|&errno| errno != 0);
    Failure::new(call, errno.map_or(Errno::EINVAL, Errno::from_status))
}

pub(crate) fn last(call: Call) -> Failure {
    from_io(call, &io::Error::last_os_error())
}

/// Reads a return code. Depending on the call and the provider, a failure is a positive errno, a
/// negative one, or -1 with `errno` set.
#[inline]
pub(crate) fn check(call: Call, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(last(call)),
        _ => Err(Failure::new(call, Errno::from_status(code))),
    }
}

/// Reads a constructor's result.
pub(crate) fn created<T>(call: Call, object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| last(call))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_conventions_give_the_same_failure() {
        let expected = Err(Failure::new(Call::PostSend, Errno::ENOMEM));
        assert_eq!(check(Call::PostSend, libc::ENOMEM), expected);
        assert_eq!(check(Call::PostSend, -libc::ENOMEM), expected);
        // SAFETY: errno is this thread's own.
        unsafe { *libc::__errno_location() = libc::ENOMEM };
        assert_eq!(check(Call::PostSend, -1), expected);
        assert_eq!(check(Call::PostSend, 0), Ok(()));
    }
}
