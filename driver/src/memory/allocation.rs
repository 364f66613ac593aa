//! Memory that is not registered.

use std::alloc::{self, Layout};
use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use verbatim_core::failure::{Call, Errno, Failure};

use crate::Error;
use crate::backend::DmaBuf;
use crate::error::failure;

/// Up to this length, a mapping would cost more than all else about the memory.
const SMALL: usize = 64 << 10;

pub(super) fn page_size() -> usize {
    // SAFETY: it only reads a constant of the system.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// Initialised memory that can be [registered](crate::Domain::register).
#[derive(derive_more::Debug)]
#[debug("Allocation({} bytes)", self.len())]
pub struct Allocation {
    memory: NonNull<[u8]>,
    owner: Owner,
}

enum Owner {
    Pages(#[expect(dead_code, reason = "it unmaps on drop")] MmapRaw),
    /// Whole pages of the heap.
    Block(Layout),
    /// Of a `Vec` that was taken apart, so that no reference to its bytes exists.
    Heap {
        capacity: usize,
    },
    Foreign(#[expect(dead_code, reason = "it frees on drop")] Box<dyn Any + Send + Sync>),
    /// Addresses that stand for a range of a dma-buf, and that fault if the CPU touches them.
    DmaBuf {
        fd: OwnedFd,
        offset: u64,
        _addresses: MmapRaw,
    },
}

// SAFETY: it owns its bytes, and has no method that reaches them through `&self`.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// `length` zeros on whole pages of their own, which a forked child's heap cannot share.
    ///
    /// # Errors
    ///
    /// If `length` is zero, or the system has no such memory.
    pub fn zeroed(length: usize) -> Result<Self, Error> {
        if length == 0 || isize::try_from(length).is_err() {
            return Err(Error::BadSize);
        }
        let pages = MmapOptions::new().len(length).map_anon();
        let pages = MmapRaw::from(pages.map_err(|error| failure(Call::Mmap, &error))?);
        let start = NonNull::new(pages.as_mut_ptr()).ok_or(Error::BadSize)?;
        let memory = NonNull::slice_from_raw_parts(start, length);
        Ok(Self { memory, owner: Owner::Pages(pages) })
    }

    /// The same, with the failure that a registration would report.
    pub(crate) fn mapped(length: usize) -> Result<Self, Failure> {
        Self::zeroed(length).map_err(|error| match error {
            Error::Call(failure) => failure,
            _ => Failure::new(Call::RegMr, Errno::EINVAL),
        })
    }

    /// The same for memory that never gets a remote key, which if it is small comes from the heap.
    ///
    /// Any other stays a mapping: siw lets a peer's transfer run on after a deregistration, and that
    /// must not find the pages in use for something else.
    pub(crate) fn local(length: usize) -> Result<Self, Failure> {
        let layout = Layout::from_size_align(length, page_size()).ok();
        let (1..=SMALL, Some(layout)) = (length, layout.map(|it| it.pad_to_align())) else {
            return Self::mapped(length);
        };
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let start = start.ok_or(Failure::new(Call::Mmap, Errno::ENOMEM))?;
        let memory = NonNull::slice_from_raw_parts(start, length);
        Ok(Self { memory, owner: Owner::Block(layout) })
    }

    pub(super) fn standing_for(DmaBuf { fd, offset, length }: DmaBuf<'_>) -> Result<Self, Error> {
        if length == 0
            || isize::try_from(length).is_err()
            || offset.checked_add(length as u64).is_none()
        {
            return Err(Error::BadSize);
        }
        let fd = fd.try_clone_to_owned().map_err(|error| failure(Call::RegDmabufMr, &error))?;
        let pages = MmapOptions::new().len(length).no_reserve_swap().map_anon();
        let pages = MmapRaw::from(pages.map_err(|error| failure(Call::Mmap, &error))?);
        // SAFETY: the mapping is new, and nothing refers to it.
        if unsafe { libc::mprotect(pages.as_mut_ptr().cast(), length, libc::PROT_NONE) } != 0 {
            return Err(failure(Call::Mmap, &std::io::Error::last_os_error()).into());
        }
        let start = NonNull::new(pages.as_mut_ptr()).ok_or(Error::BadSize)?;
        let memory = NonNull::slice_from_raw_parts(start, length);
        Ok(Self { memory, owner: Owner::DmaBuf { fd, offset, _addresses: pages } })
    }

    /// What `part` stands for, if this is a dma-buf and that starts in it.
    pub(super) fn dma_buf(&self, part: NonNull<[u8]>) -> Option<DmaBuf<'_>> {
        let Owner::DmaBuf { fd, offset, .. } = &self.owner else { return None };
        let at = part
            .addr()
            .get()
            .checked_sub(self.memory.addr().get())
            .filter(|&at| at < self.len())?;
        Some(DmaBuf { fd: fd.as_fd(), offset: offset + at as u64, length: part.len() })
    }

    pub(super) fn foreign(memory: NonNull<[u8]>, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { memory, owner: Owner::Foreign(owner) }
    }

    /// Its length in bytes.
    pub const fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether it has no bytes, and so cannot be registered.
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The `Vec` that it was made from.
    ///
    /// # Errors
    ///
    /// Gives itself back if it was not made from one.
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        let Owner::Heap { capacity } = self.owner else { return Err(self) };
        let memory = std::mem::ManuallyDrop::new(self).memory;
        // SAFETY: these are the parts that `from` took, and `drop` will not use them.
        Ok(unsafe { Vec::from_raw_parts(memory.as_ptr().cast(), memory.len(), capacity) })
    }

    pub(crate) const fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// Whether the bytes are the user's own, and so are a new buffer's contents.
    pub(super) const fn has_contents(&self) -> bool {
        !matches!(self.owner, Owner::Pages(_) | Owner::Block(_))
    }
}

/// Takes its elements without a copy. Spare capacity is not registered.
impl From<Vec<u8>> for Allocation {
    fn from(bytes: Vec<u8>) -> Self {
        let mut bytes = std::mem::ManuallyDrop::new(bytes);
        let start = NonNull::new(bytes.as_mut_ptr()).unwrap_or(NonNull::dangling());
        let memory = NonNull::slice_from_raw_parts(start, bytes.len());
        Self { memory, owner: Owner::Heap { capacity: bytes.capacity() } }
    }
}

impl From<Box<[u8]>> for Allocation {
    fn from(bytes: Box<[u8]>) -> Self {
        bytes.into_vec().into()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let start = self.memory.as_ptr().cast::<u8>();
        match self.owner {
            // SAFETY: these are the parts that `from` took.
            Owner::Heap { capacity } => drop(unsafe { Vec::from_raw_parts(start, 0, capacity) }),
            // SAFETY: `local` allocated it with this layout.
            Owner::Block(layout) => unsafe { alloc::dealloc(start, layout) },
            Owner::Pages(_) | Owner::Foreign(_) | Owner::DmaBuf { .. } => {}
        }
    }
}
