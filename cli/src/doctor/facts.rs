//! What the host says of itself, through libibverbs and beneath it.

use std::fs;

use verbatim_rdma::device::DeviceInfo;
use verbatim_verbs::{OpenError, Survey, Verbs};

#[derive(Debug, Clone)]
pub struct Facts {
    /// The devices that libibverbs can use.
    pub devices: Result<Vec<DeviceInfo>, OpenError>,
    /// Those that the kernel has, as the backend sees them when it explains a failure.
    pub kernel: Survey,
    /// In bytes.
    pub locked_memory_limit: Option<u64>,
    /// A network interface that a software device could be put on.
    pub interface: Option<String>,
}

impl Facts {
    pub fn gather() -> Self {
        Self {
            devices: Verbs::open().and_then(|verbs| Ok(verbs.devices()?)),
            kernel: Survey::take(),
            locked_memory_limit: verbatim_verbs::locked_memory_limit(),
            interface: ethernet_interface(),
        }
    }

    pub fn usable_devices(&self) -> &[DeviceInfo] {
        self.devices.as_deref().unwrap_or_default()
    }
}

fn ethernet_interface() -> Option<String> {
    let all = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let is_one = |path| fs::read_to_string(path).is_ok_and(|text| text.trim() == "1");
    all.filter(|it| is_one(it.path().join("type")) && is_one(it.path().join("carrier")))
        .map(|it| it.file_name().to_string_lossy().into())
        .min()
}
