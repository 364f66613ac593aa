//! What this process and the kernel hold.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, fs};

use crate::Result;

/// Counts what Rust code holds, which `malloc`'s own figures mix with its caches and the providers'.
struct Counting {
    bytes: AtomicUsize,
    blocks: AtomicUsize,
}

#[global_allocator]
static LIVE: Counting = Counting { bytes: AtomicUsize::new(0), blocks: AtomicUsize::new(0) };

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.bytes.fetch_add(layout.size(), Relaxed);
        self.blocks.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.bytes.fetch_sub(layout.size(), Relaxed);
        self.blocks.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

pub struct Usage {
    /// The RDMA objects of the whole host, as `rdma resource show` counts them.
    objects: String,
    descriptors: usize,
    blocks: usize,
    /// In KiB.
    live: usize,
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
            blocks: LIVE.blocks.load(Relaxed),
            live: LIVE.bytes.load(Relaxed) >> 10,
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
        let Self { objects, descriptors, blocks, live, heap, resident } = self;
        write!(f, "{live} KiB live in {blocks} blocks, ")?;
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
    check("live", 32, |usage| usage.live)?;
    check("heap", 64, |usage| usage.heap).and(check("resident", 2048, |usage| usage.resident))
}
