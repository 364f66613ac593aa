//! What this process and the kernel hold.

use std::process::Command;
use std::{fmt, fs};

use crate::Result;

pub struct Usage {
    /// The RDMA objects of the whole host, as `rdma resource show` counts them.
    objects: String,
    descriptors: usize,
    /// In KiB.
    heap: usize,
    resident: usize,
}

impl Usage {
    pub fn now() -> Result<Self> {
        let shown = Command::new("rdma").args(["resource", "show"]).output()?;
        let objects = String::from_utf8(shown.stdout)?.trim().to_owned();
        if !objects.contains(" qp ") {
            return Err("`rdma resource show` counts no queue pairs".into());
        }
        let status = fs::read_to_string("/proc/self/status")?;
        let resident = status.split("VmRSS:").nth(1).and_then(|it| it.split_whitespace().next());
        // SAFETY: it only reads the allocator's counters.
        let heap = unsafe { libc::mallinfo2() };
        Ok(Self {
            objects,
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            heap: (heap.uordblks + heap.hblkhd) >> 10,
            resident: resident.ok_or("no VmRSS")?.parse()?,
        })
    }

    pub fn holds_the_same_as(&self, other: &Self) -> bool {
        (&self.objects, self.descriptors) == (&other.objects, other.descriptors)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { objects, descriptors, heap, resident } = self;
        write!(f, "heap {heap} KiB, resident {resident} KiB, {descriptors} descriptors, {objects}")
    }
}

/// Tables and caches fill early on. After that, memory at rest may only wander.
pub fn check_memory(samples: &[Usage]) -> Result {
    let (early, late) = samples.split_at(samples.len().div_ceil(2));
    let check = |what: &str, slack: usize, size: fn(&Usage) -> usize| {
        let (before, after) = (early.iter().map(size).max(), late.last().map(size));
        match before.zip(after) {
            Some((before, after)) if after > before + slack => {
                Err(format!("{what} memory grew from {before} KiB to {after} KiB").into())
            }
            _ => Ok(()),
        }
    };
    if early.len() < 5 {
        println!("too short a run to judge memory");
        return Ok(());
    }
    check("heap", 64, |usage| usage.heap).and(check("resident", 2048, |usage| usage.resident))
}
