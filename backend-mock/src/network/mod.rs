//! A world that endpoints can run on: shared, with a clock, and moving real bytes.

mod backend;
mod bell;
mod fabric;
mod host;
mod ram;

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;
use verbatim_core::time::Instant;

pub use backend::Mock;
pub(crate) use fabric::{Fabric, Trap, Treatment};
use fabric::{Hold, Sleeper};
pub use host::MockHost;

use crate::world::{Choice, DeviceSpec, Fault, Habits, Violation, World};

/// Simulated hosts and the fabric between them. A clone is another handle on the same network.
///
/// # Panics
///
/// The call in which an endpoint breaks a rule of the verbs panics with that [`Violation`], unless
/// the network [tolerates](Self::tolerate_violations) it.
#[derive(Debug, Clone)]
pub struct Network(Arc<Mutex<Fabric>>);

impl Network {
    /// A network on a virtual clock, which only [`step`](Self::step) and
    /// [`advance_to`](Self::advance_to) move. The seed decides timing and the devices' habits.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Fabric::new(seed, false))))
    }

    /// A network on the real clock, whose endpoints work in a mio loop and on any thread.
    ///
    /// It has no thread of its own: things move whenever any of its endpoints is polled.
    pub fn real_time() -> Self {
        Self(Arc::new(Mutex::new(Fabric::new(0, true))))
    }

    /// Adds a host with one device, given as a [`Profile`](crate::Profile) or a [`DeviceSpec`].
    pub fn host(&self, device: impl Into<DeviceSpec>) -> MockHost {
        self.host_with([device.into()])
    }

    /// Adds a host with these devices, within the limits of [`World::add_host`].
    pub fn host_with(&self, devices: impl IntoIterator<Item = impl Into<DeviceSpec>>) -> MockHost {
        let mut devices: Vec<DeviceSpec> = devices.into_iter().map(Into::into).collect();
        let id = self.with(|fabric| {
            for device in &mut devices {
                // In real time, a request that is never flushed would cost a real wait.
                let drawn = if fabric.is_virtual() { fabric.random.draw() } else { 0 };
                device.habits.get_or_insert(Habits::nth(drawn));
            }
            fabric.world.add_host(devices)
        });
        MockHost::new(self.clone(), id)
    }

    /// The time.
    pub fn now(&self) -> Instant {
        self.lock().now()
    }

    /// When the next thing in flight happens, if there is any that is not held.
    pub fn next_due(&self) -> Option<Instant> {
        self.with(Fabric::next_due)
    }

    /// Moves a virtual clock to the next thing in flight, and lets that happen.
    pub fn step(&self) -> Option<Choice> {
        let end = Instant::from_nanos(u64::MAX);
        self.with(|fabric| fabric.is_virtual().then(|| fabric.step(end))?)
    }

    /// Moves a virtual clock to `time`, and lets all happen that is due by then.
    pub fn advance_to(&self, time: Instant) {
        self.with(|fabric| fabric.is_virtual().then(|| fabric.run_until(time)));
    }

    /// Sets the least time that anything takes from host to host (5 µs, or none in real time). On
    /// a virtual clock it takes up to twice that.
    pub fn set_latency(&self, latency: Duration) {
        self.with(|fabric| fabric.latency = latency);
    }

    /// Lets a fault happen now.
    pub fn strike(&self, fault: Fault) {
        self.with(|fabric| fabric.world.strike(fault));
    }

    /// Keeps in flight all that `filter` picks, until [`release`](Self::release). Its senders do
    /// not time out, unless they wait for rdma_cm. The filter must not call the network.
    pub fn hold(&self, filter: impl Fn(Choice) -> bool + Send + 'static) {
        self.with(|fabric| fabric.holds.push(Hold(Box::new(filter))));
    }

    /// What is being held, oldest first.
    pub fn held(&self) -> Vec<Choice> {
        self.with(Fabric::held)
    }

    /// Lets one thing happen now, held or not, and says whether it was in flight.
    pub fn apply(&self, choice: Choice) -> bool {
        self.with(|fabric| fabric.world.apply_in(choice, &mut ram::ProcessRam))
    }

    /// Ends every hold.
    pub fn release(&self) {
        self.with(Fabric::release);
    }

    /// Makes a call that breaks a rule fail with `EINVAL` instead of panicking.
    pub fn tolerate_violations(&self) {
        self.with(|fabric| fabric.panics = false);
    }

    /// The first rule that anyone broke.
    pub fn violation(&self) -> Option<Violation> {
        self.inspect(World::violation)
    }

    /// Looks at the world. `look` must not call the network.
    pub fn inspect<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        look(&self.lock().world)
    }

    pub(crate) fn lock(&self) -> std::sync::MutexGuard<'_, Fabric> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change, lets happen what is due, and wakes whom that concerns.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut guard = self.lock();
        let fabric = &mut *guard;
        let innocent = fabric.world.violation().is_none();
        fabric.catch_up();
        let result = change(fabric);
        fabric.catch_up();

        let mut wakers = SmallVec::<[Waker; 4]>::new();
        for endpoint in fabric.world.stirred.iter_mut().flat_map(|stirred| stirred.drain(..)) {
            wakers.extend(fabric.sleepers[endpoint.index()].ring());
        }
        // The caller may never poll again, so no sleeper may sleep past what is now in flight.
        if !fabric.is_virtual()
            && let Some(due) = fabric.next_due()
        {
            let oversleeps = |it: &&mut Sleeper| it.armed && it.until.is_none_or(|time| time > due);
            wakers.extend(fabric.sleepers.iter_mut().filter(oversleeps).filter_map(Sleeper::ring));
        }
        let violation = fabric.world.violation().filter(|_| innocent && fabric.panics);
        drop(guard);
        wakers.into_iter().for_each(Waker::wake);
        if let Some(violation) = violation
            && !std::thread::panicking()
        {
            panic!("{violation}");
        }
        result
    }
}
