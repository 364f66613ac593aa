//! A call that failed, and what can be done about it.

use core::fmt;

pub use super::obstacle::{Node, Obstacle};

/// An error number, always positive and always with Linux's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Errno(pub i32);

macro_rules! errnos {
    ($($name:ident = $value:literal, $text:literal;)*) => {
        impl Errno {
            $(#[doc = $text] pub const $name: Self = Self($value);)*
        }

        impl fmt::Display for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str(concat!(stringify!($name), ", ", $text)),)*
                    other => write!(f, "errno {other}"),
                }
            }
        }
    };
}

errnos! {
    EPERM = 1, "not permitted";
    ENOENT = 2, "not found";
    EIO = 5, "input/output error";
    EAGAIN = 11, "try again";
    ENOMEM = 12, "out of memory";
    EACCES = 13, "permission denied";
    EFAULT = 14, "bad address";
    EBUSY = 16, "in use";
    ENODEV = 19, "no such device";
    EINVAL = 22, "invalid argument";
    ENFILE = 23, "too many open files on the host";
    EMFILE = 24, "too many open files";
    ENOSPC = 28, "no space left";
    EPIPE = 32, "broken pipe";
    ENOSYS = 38, "not implemented";
    EPROTO = 71, "the peer speaks another protocol";
    EOPNOTSUPP = 95, "not supported";
    EAFNOSUPPORT = 97, "address family not supported";
    EADDRINUSE = 98, "address in use";
    EADDRNOTAVAIL = 99, "address not available";
    ENETDOWN = 100, "network is down";
    ENETUNREACH = 101, "network is unreachable";
    ECONNRESET = 104, "connection reset";
    EISCONN = 106, "already connected";
    ENOTCONN = 107, "not connected";
    ETIMEDOUT = 110, "timed out";
    ECONNREFUSED = 111, "connection refused";
    EHOSTUNREACH = 113, "host is unreachable";
    ECANCELED = 125, "cancelled";
}

impl Errno {
    /// The error in a status of either sign, as providers and rdma_cm events give them.
    pub const fn from_status(status: i32) -> Self {
        Self(status.saturating_abs())
    }
}

macro_rules! calls {
    ($($variant:ident = $name:literal,)*) => {
        /// A call into libibverbs, librdmacm or the operating system.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum Call {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Call {
            /// The name to look up in the manual pages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

calls! {
    GetDeviceList = "ibv_get_device_list",
    OpenDevice = "ibv_open_device",
    QueryDevice = "ibv_query_device",
    QueryPort = "ibv_query_port",
    AllocPd = "ibv_alloc_pd",
    DeallocPd = "ibv_dealloc_pd",
    RegMr = "ibv_reg_mr",
    RegDmabufMr = "ibv_reg_dmabuf_mr",
    DeregMr = "ibv_dereg_mr",
    AllocMw = "ibv_alloc_mw",
    DeallocMw = "ibv_dealloc_mw",
    CreateCompChannel = "ibv_create_comp_channel",
    CreateCq = "ibv_create_cq",
    DestroyCq = "ibv_destroy_cq",
    CreateQp = "ibv_create_qp",
    ModifyQp = "ibv_modify_qp",
    DestroyQp = "ibv_destroy_qp",
    CreateSrq = "ibv_create_srq",
    DestroySrq = "ibv_destroy_srq",
    PostSend = "ibv_post_send",
    PostRecv = "ibv_post_recv",
    PostSrqRecv = "ibv_post_srq_recv",
    CreateEventChannel = "rdma_create_event_channel",
    CreateId = "rdma_create_id",
    MigrateId = "rdma_migrate_id",
    DestroyId = "rdma_destroy_id",
    SetOption = "rdma_set_option",
    BindAddr = "rdma_bind_addr",
    Listen = "rdma_listen",
    ResolveAddr = "rdma_resolve_addr",
    ResolveRoute = "rdma_resolve_route",
    InitQpAttr = "rdma_init_qp_attr",
    Connect = "rdma_connect",
    Accept = "rdma_accept",
    Reject = "rdma_reject",
    Establish = "rdma_establish",
    Notify = "rdma_notify",
    Disconnect = "rdma_disconnect",
    TcpListen = "listen",
    TcpAccept = "accept",
    TcpConnect = "connect",
    TcpSend = "send",
    TcpReceive = "recv",
    Mmap = "mmap",
    Poller = "epoll",
    SpawnThread = "pthread_create",
    AfterFork = "a call in a forked child",
    Unsupported = "an action that this backend does not know",
}

/// Which call failed, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Failure {
    /// The call.
    pub call: Call,
    /// Its error number.
    pub errno: Errno,
    /// What is behind it, if the executor looked and found out.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub obstacle: Option<Obstacle>,
}

const _: () = assert!(size_of::<Failure>() == 8, "every result on the data path has room for one");

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed ({})", self.call.name(), self.errno)?;
        self.obstacle.map_or(Ok(()), |obstacle| write!(f, ": {obstacle}"))
    }
}

impl Failure {
    /// A failure of `call` with `errno`.
    pub const fn new(call: Call, errno: Errno) -> Self {
        Self { call, errno, obstacle: None }
    }

    /// The same failure, with what is behind it.
    #[must_use]
    pub const fn because(self, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }

    /// What an operator can do about it.
    pub const fn remedy(self) -> &'static str {
        if let Some(obstacle) = self.obstacle {
            return obstacle.remedy();
        }
        match (self.call, self.errno) {
            (Call::AfterFork, _) => "leave the parent's objects alone, and open new ones",
            (Call::RegMr, Errno::ENOMEM | Errno::EPERM) => Obstacle::LockedMemory.remedy(),
            (Call::RegMr, Errno::EFAULT) => {
                "check that all of the memory is mapped, and is not past the end of its file"
            }
            (Call::RegDmabufMr, Errno::EOPNOTSUPP) => {
                "this device, the kernel or rdma-core (before 34) has no dma-buf: use host memory"
            }
            (Call::RegDmabufMr, Errno::EINVAL) => {
                "check that the descriptor is a dma-buf, and that the range lies inside it"
            }
            (Call::CreateQp | Call::CreateCq | Call::CreateSrq, Errno::ENOMEM | Errno::ENOSPC) => {
                "close some connections, use smaller depths, or raise `ulimit -l`"
            }
            (_, Errno::EMFILE | Errno::ENFILE) => "raise the descriptor limit with `ulimit -n`",
            (_, Errno::ENOMEM | Errno::ENOSPC | Errno::EAGAIN) => {
                "the host is short of resources: close some connections and try again"
            }
            (Call::BindAddr | Call::TcpListen, Errno::EACCES) => {
                "use a port above 1023, or give the program CAP_NET_BIND_SERVICE"
            }
            (Call::TcpListen | Call::TcpConnect, Errno::EADDRNOTAVAIL | Errno::ENODEV) => {
                "use a local address that this host has (`ip address`), in a family that it has"
            }
            (_, Errno::EADDRINUSE) => "choose another port, or stop what listens on this one",
            // rdma_cm also says this of a port that is taken, if either address is a wildcard.
            (Call::BindAddr, Errno::EADDRNOTAVAIL) => {
                "check that nothing else listens on the port (`rdma resource show cm_id`), and that \
                 the address is of an interface with an RDMA device (`rdma link`)"
            }
            (_, Errno::EADDRNOTAVAIL | Errno::ENODEV | Errno::EAFNOSUPPORT) => {
                "use the address of an interface that has an RDMA device (see `rdma link`)"
            }
            (_, Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::ENETDOWN | Errno::ETIMEDOUT) => {
                "check the address, that the peer is up, and the route to it (`ip route get`)"
            }
            (_, Errno::ECONNREFUSED) => "start the server, or check its address and port",
            (_, Errno::ECONNRESET | Errno::EPIPE) => "the peer went away: look at its log",
            (_, Errno::EPERM | Errno::EACCES) => {
                "check the permissions of /dev/infiniband, and use a port above 1023"
            }
            _ => "look for the driver's reason in the kernel log (`dmesg`)",
        }
    }

    /// Whether the same call could succeed later, with nothing changed by the caller.
    pub const fn is_transient(self) -> bool {
        !matches!(
            self.errno,
            Errno::EPERM
                | Errno::EACCES
                | Errno::EFAULT
                | Errno::ENOSYS
                | Errno::EOPNOTSUPP
                | Errno::EAFNOSUPPORT
        ) && !matches!((self.call, self.errno), (Call::CreateQp | Call::CreateCq, Errno::EINVAL))
    }
}
