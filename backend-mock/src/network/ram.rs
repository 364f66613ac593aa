//! The only place where the mock touches its users' memory.

use std::fs::File;
use std::ptr::{self, NonNull};

use memmap2::{MmapOptions, MmapRaw};
use verbatim_core::action::{Action, KeyConfig, Memory};
use verbatim_core::id::DomainId;
use verbatim_rdma::backend::DmaBuf;

use crate::world::Ram;

/// This process's memory, for a world all of whose regions were made by [`registration`].
pub(super) struct ProcessRam;

/// The action that registers `memory`.
///
/// # Safety
///
/// `memory` must stay valid for reads and writes until the action fails or its region is gone.
pub(super) unsafe fn registration(
    domain: DomainId,
    memory: NonNull<[u8]>,
    key: KeyConfig,
) -> Action {
    let start = memory.cast::<u8>().as_ptr().expose_provenance() as u64;
    Action::Register { domain, memory: Memory::Operation(start), length: memory.len() as u64, key }
}

impl Ram for ProcessRam {
    fn read(&self, at: u64, length: u32, into: &mut Vec<u8>) {
        let (source, length) = (ptr::with_exposed_provenance(at as usize), length as usize);
        into.reserve(length);
        // SAFETY: the range lies in a live region, and the vector has room for it. No reference is
        // made, since the owner may be writing to exposed memory.
        unsafe {
            ptr::copy_nonoverlapping(source, into.as_mut_ptr().add(into.len()), length);
            into.set_len(into.len() + length);
        }
    }

    fn write(&mut self, at: u64, bytes: &[u8]) {
        let target = ptr::with_exposed_provenance_mut(at as usize);
        // SAFETY: the range lies in a live region, and `bytes` is the world's own buffer.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) }
    }
}

/// Maps a range of any file, which stands for a dma-buf, for the device alone.
pub(super) fn map(DmaBuf { fd, offset, length }: DmaBuf<'_>) -> Option<(MmapRaw, NonNull<[u8]>)> {
    let size = File::from(fd.try_clone_to_owned().ok()?).metadata().ok()?.len();
    offset.checked_add(length as u64).filter(|&end| end <= size)?;
    let mapping = MmapOptions::new().offset(offset).len(length).map_raw(&fd).ok()?;
    let memory = NonNull::slice_from_raw_parts(NonNull::new(mapping.as_mut_ptr())?, length);
    Some((mapping, memory))
}
