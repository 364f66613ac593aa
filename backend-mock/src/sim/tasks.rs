//! Async programs. Each has a tokio runtime of its own, on the network's clock.

use std::cell::RefCell;
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;

use verbatim_rdma::tokio::{Endpoint, Pump};
use verbatim_rdma::{CancelToken, EndpointConfig, Event, Instant};

use super::program::Role;
use super::resident::{Context, Resident};
use super::runtime::Runtime;
use super::{NodeId, ProgramResult, Scene};
use crate::{Fault, Mock, MockHost};

/// An async program's endpoint, and its view of the simulation. Clones are the same.
#[derive(Debug, Clone)]
pub struct AsyncNode {
    context: Context,
    endpoint: Endpoint<Mock>,
}

impl AsyncNode {
    /// The endpoint to give the code under test.
    pub const fn endpoint(&self) -> &Endpoint<Mock> {
        &self.endpoint
    }

    /// As for a [`Node`](super::Node::token).
    pub fn token(&self) -> CancelToken {
        self.context.token()
    }

    /// A number below `bound`, which the plan decides.
    pub fn random(&self, bound: u64) -> u64 {
        self.context.commons.lock().roll(bound)
    }

    /// Whether any trouble of the plan's has struck so far. Until then, a program can expect success.
    pub fn has_met_trouble(&self) -> bool {
        self.context.has_met_trouble()
    }

    /// Counts a path of the program's own in the [`Summary`](super::Summary).
    pub fn reach(&self, path: &'static str) {
        self.context.reach(path);
    }

    /// Lets a fault happen, as soon as this host's tasks wait. Nothing cures it but another.
    pub fn strike(&self, fault: Fault) {
        self.context.commons.lock().orders.push(fault);
    }

    /// Cuts the power of `host`: its tasks are dropped, and its peers are not told.
    pub fn crash(&self, host: &MockHost) {
        self.strike(Fault::Crash(host.id()));
    }

    /// Starts the programs of `host` afresh, and first kills those that are running.
    pub fn bounce(&self, host: &MockHost) {
        self.strike(Fault::Kill(host.id()));
        self.strike(Fault::Restart(host.id()));
    }
}

impl Scene {
    /// Puts an async program on `host`, with an endpoint and a tokio runtime of its own. The run ends
    /// when every client's future has, and fails if one gives an error or any task panics.
    ///
    /// `main` is called again at a restart.
    pub fn client<F>(
        &mut self,
        host: &MockHost,
        main: impl FnMut(AsyncNode) -> F + 'static,
    ) -> NodeId
    where
        F: Future<Output = ProgramResult> + 'static,
    {
        self.spawn_tasks(host, false, main)
    }

    /// The same for a program that the run does not wait for.
    pub fn server<F>(
        &mut self,
        host: &MockHost,
        main: impl FnMut(AsyncNode) -> F + 'static,
    ) -> NodeId
    where
        F: Future<Output = ProgramResult> + 'static,
    {
        self.spawn_tasks(host, true, main)
    }

    fn spawn_tasks<F>(
        &mut self,
        host: &MockHost,
        serves: bool,
        main: impl FnMut(AsyncNode) -> F + 'static,
    ) -> NodeId
    where
        F: Future<Output = ProgramResult> + 'static,
    {
        let main = Rc::new(RefCell::new(main));
        let make = Box::new(move |context: Context, endpoint| {
            let ((endpoint, pump), main) = (Endpoint::pumped(endpoint), Rc::clone(&main));
            let node = AsyncNode { context: context.clone(), endpoint };
            // It is called inside the runtime, so that it can spawn and make timers.
            let main = Box::pin(async move {
                let future = main.borrow_mut()(node);
                future.await
            });
            let (main, result) = (Some(main as _), Rc::default());
            let (runtime, _halted) = (None, None);
            Box::new(Tasks { runtime, _halted, main, result, finished: serves, context, pump }) as _
        });
        self.add(Role {
            host: host.clone(),
            config: EndpointConfig::new(),
            dispensable: serves,
            make,
        })
    }
}

/// The tasks are dropped before their endpoint, but only once the run is done with it: tokio drops
/// them in an order that depends on all the tasks that the process has ever had.
struct Tasks {
    runtime: Option<Runtime>,
    _halted: Option<Runtime>,
    main: Option<Pin<Box<dyn Future<Output = ProgramResult>>>>,
    result: Rc<RefCell<Option<ProgramResult>>>,
    finished: bool,
    context: Context,
    pump: Pump<Mock>,
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.pump.with(verbatim_rdma::Endpoint::stop_recording);
    }
}

impl Resident for Tasks {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut verbatim_rdma::Endpoint<Mock>)) {
        self.pump.with(visit);
    }

    fn start(&mut self) -> ProgramResult {
        let seed = self.context.host.network().lock().random.draw();
        let runtime = self.runtime.insert(Runtime::new(self.context.host.network().now(), seed)?);
        let (main, result) = (self.main.take().ok_or("it has started")?, Rc::clone(&self.result));
        runtime.tokio.spawn_local(async move { result.replace(Some(main.await)).is_some() });
        self.tick().map(drop)
    }

    /// An endpoint's own task gives the others their turn after some events, or after the last.
    fn polled(&mut self, event: Option<Event>) -> ProgramResult {
        let last = event.is_none();
        self.pump.deliver(event);
        let woken = self.runtime.as_ref().is_some_and(Runtime::is_woken);
        if woken && (last || self.context.commons.lock().roll(4) == 3) {
            self.tick()?;
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.finished
    }

    fn dismiss(&mut self) {
        self._halted = self.runtime.take();
    }

    fn next_tick(&self) -> Option<Instant> {
        self.runtime.as_ref().map(Runtime::next_tick)
    }

    fn tick(&mut self) -> Result<bool, Box<dyn Error>> {
        let Some(runtime) = &mut self.runtime else { return Ok(false) };
        let ran = runtime.run(self.context.host.network().now())?;
        self.finished |= self.result.take().transpose()?.is_some();
        Ok(ran)
    }
}
