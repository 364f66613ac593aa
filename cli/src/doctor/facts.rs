//! What the host says of itself, through libibverbs and beneath it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use serde::Serialize;
use verbatim_rdma::device::DeviceInfo;
use verbatim_verbs::{OpenError, Verbs};

#[derive(Debug, Clone)]
pub struct Facts {
    /// The devices that libibverbs can use.
    pub devices: Result<Vec<DeviceInfo>, OpenError>,
    /// The names of those that the kernel has.
    pub kernel_devices: Vec<String>,
    pub nodes: Vec<Node>,
    /// In bytes.
    pub locked_memory_limit: Option<u64>,
    /// A network interface that a software device could be put on.
    pub interface: Option<String>,
}

/// A file in `/dev/infiniband` that should exist.
#[derive(Debug, Clone, Serialize)]
pub struct Node {
    pub path: String,
    /// `None` for rdma_cm's own.
    pub device: Option<String>,
    pub access: Access,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Usable,
    Missing,
    Denied,
    /// It exists, but no driver is behind it.
    Dead,
}

impl Facts {
    pub fn gather() -> Self {
        let mut nodes: Vec<Node> = (names_in("/sys/class/infiniband_verbs").iter())
            .filter_map(|name| {
                let device = line(format!("/sys/class/infiniband_verbs/{name}/ibdev"))?;
                Some(Node::probe(name, Some(device)))
            })
            .collect();
        nodes.push(Node::probe("rdma_cm", None));
        let carries_ethernet = |name: &String| {
            let read = |file| line(format!("/sys/class/net/{name}/{file}"));
            read("type").as_deref() == Some("1") && read("carrier").as_deref() == Some("1")
        };
        Self {
            devices: Verbs::open().and_then(|verbs| Ok(verbs.devices()?)),
            kernel_devices: names_in("/sys/class/infiniband"),
            nodes,
            locked_memory_limit: verbatim_verbs::locked_memory_limit(),
            interface: names_in("/sys/class/net").into_iter().find(carries_ethernet),
        }
    }

    pub fn usable_devices(&self) -> &[DeviceInfo] {
        self.devices.as_deref().unwrap_or_default()
    }
}

impl Node {
    fn probe(name: &str, device: Option<String>) -> Self {
        let path = format!("/dev/infiniband/{name}");
        let access = match File::options().read(true).write(true).open(&path).map_err(|e| e.kind())
        {
            Ok(_) => Access::Usable,
            Err(io::ErrorKind::NotFound) => Access::Missing,
            Err(io::ErrorKind::PermissionDenied) => Access::Denied,
            Err(_) => Access::Dead,
        };
        Self { path, device, access }
    }
}

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

fn line(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}
