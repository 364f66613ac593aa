//! The `Backend` and `Host` traits on a trace.

use std::io::{self, BufRead};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;
use std::{fmt, thread};

use verbatim_core::action::{Access, Action, Done, Memory, Registration};
use verbatim_core::device::{DeviceInfo, Limits};
use verbatim_core::failure::Failure;
use verbatim_core::id::{DeviceId, DomainId, Owner, RegionId, Ticket};
use verbatim_core::time::Instant;
use verbatim_core::work::{Batch, Completion};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report};
use verbatim_rdma::trace::Reader;

use super::script::Script;
use super::stage::Stage;
use super::{Error, lock};

/// Runs `program` on a backend that does what the recorded device and peer did, in the same order
/// and on the recorded clock, without waiting. So a recording is a regression test.
///
/// When the trace runs out, or the program does not follow it, the device is lost: a program that
/// handles errors always ends. Messages arrive as zeros unless their payloads were recorded.
///
/// # Errors
///
/// If the trace is damaged, or the program did not make the recorded calls on the device.
pub fn play<T>(
    trace: impl BufRead + Send + 'static,
    program: impl FnOnce(Player) -> T,
) -> Result<T, Error> {
    let reader = Reader::new(Box::new(trace) as Box<dyn BufRead + Send>)?;
    let (seed, stage) = (reader.header().seed, Mutex::new(Stage::new(Script::new(reader))));
    let shared = Arc::new(Playback { stage, last_id: AtomicU32::new(0) });
    let result = program(Player { shared: Arc::clone(&shared), seed });
    lock(&shared.stage).verdict().map(|()| result)
}

/// The backend that [`play`] gives to its program. It works in a mio loop.
#[derive(Debug)]
pub struct Player {
    shared: Arc<Playback>,
    seed: u64,
}

impl Player {
    /// How long, in real time, to wait for the program's next recorded call (5 s).
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        self.stage().patience = patience;
        self
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        lock(&self.shared.stage)
    }
}

struct Playback {
    stage: Mutex<Stage>,
    last_id: AtomicU32,
}

impl Playback {
    /// From the top, away from the recorded ones.
    fn new_id(&self) -> u32 {
        u32::MAX - self.last_id.fetch_add(1, Ordering::Relaxed)
    }

    fn registration(&self, memory: NonNull<[u8]>) -> Registration {
        let id = self.new_id();
        Registration::new(RegionId(id.into()), address(memory), id, id)
    }
}

impl fmt::Debug for Playback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a trace")
    }
}

fn address(memory: NonNull<[u8]>) -> u64 {
    memory.cast::<u8>().as_ptr().expose_provenance() as u64
}

// SAFETY: there is no peer, so a registration alone lets nothing touch its memory.
unsafe impl Host for Playback {
    fn identity(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Failure> {
        Ok(lock(&self.stage).devices.clone())
    }

    /// The recorded device had room for all that the trace asks of it.
    fn limits(&self, _: DeviceId) -> Result<Limits, Failure> {
        let mut limits = Limits::default();
        (limits.shared_depth, limits.shared_segments) = (u32::MAX, u32::MAX);
        limits.completion_queue_entries = u32::MAX;
        Ok(limits)
    }

    fn allocate_domain(&self, _: DeviceId) -> Result<DomainId, Failure> {
        Ok(DomainId(self.new_id().into()))
    }

    unsafe fn release_domain(&self, _: DomainId) -> Result<(), Failure> {
        Ok(())
    }

    unsafe fn register(
        &self,
        _: DomainId,
        memory: NonNull<[u8]>,
        _: Access,
    ) -> Result<Registration, Failure> {
        Ok(self.registration(memory))
    }

    unsafe fn deregister(&self, _: RegionId) -> Result<(), Failure> {
        Ok(())
    }
}

// SAFETY: whatever the trace says, memory is written only when a posted receive or read completes,
// and the stage forgets a request then or when its queue pair is destroyed. Every registration has
// its memory's real address.
unsafe impl Backend for Player {
    fn host(&self) -> Arc<dyn Host> {
        self.shared.clone()
    }

    fn now(&self) -> Instant {
        self.stage().now()
    }

    fn seed(&mut self) -> u64 {
        self.seed
    }

    fn has_carrier(&self) -> bool {
        true
    }

    fn attach(&mut self, _: mio::Registry, _: Waker) -> io::Result<()> {
        Ok(())
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        self.stage().submit(ticket, action);
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        if ticket.owner == Owner::Executor {
            return self.stage().report(ticket, Ok(Done::Region(self.shared.registration(memory))));
        }
        let (length, memory) = (memory.len() as u64, Memory::Operation(address(memory)));
        self.stage()
            .submit(ticket, Action::Register { domain, memory, length, key: access.into() });
    }

    fn poll(&mut self) -> Option<Report> {
        self.stage().poll()
    }

    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        self.stage().post(batch)
    }

    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        let (mut stage, mut count) = (self.stage(), 0);
        while count < completions.len()
            && let Some((completion, segments, bytes)) = stage.complete()
        {
            let mut bytes = &bytes[..];
            for segment in segments {
                let target = ptr::with_exposed_provenance_mut::<u8>(segment.address as usize);
                let (length, known) =
                    (segment.length as usize, bytes.len().min(segment.length as usize));
                // SAFETY: this is the front of a segment that `post` was promised until now.
                unsafe {
                    ptr::copy_nonoverlapping(bytes.as_ptr(), target, known);
                    target.add(known).write_bytes(0, length - known);
                }
                bytes = &bytes[known..];
            }
            completions[count] = completion;
            count += 1;
        }
        stage.end_turn();
        count
    }

    /// The recorded clock moves only with the script, so an alarm on it might never ring.
    fn arm(&mut self) -> Option<Instant> {
        thread::yield_now();
        self.stage().has_more().then_some(Instant::ZERO)
    }
}
