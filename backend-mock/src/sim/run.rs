//! One run: programs take turns with the network until they finish, and then all is closed.

use std::collections::{BTreeSet, VecDeque};
use std::error::Error;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use verbatim_rdma::trace::{Recorder, Recording};
use verbatim_rdma::{Endpoint, Instant, Wake};

use super::plan::Pace;
use super::program::Role;
use super::resident::{Context, Letter, Resident, Shared};
use super::watch::Log;
use super::{Mark, NodeId, Plan, Scene, Simulation, Summary};
use crate::check::{Channels, Checked, Shadow, contract, nothing_is_left};
use crate::{Breach, EndpointId, Fault, HostId, Network, Promise, Resource};
use verbatim_core::Random;

const RESTART_DELAY: Duration = Duration::from_secs(1);
const SIDE_CHANNEL_LATENCY: Duration = Duration::from_micros(20);

/// A program that is up.
pub(super) struct Live {
    pub resident: Box<dyn Resident>,
    pub endpoint: EndpointId,
    pub shadow: Shadow,
    /// When it gets round to polling, once there is something to poll.
    polls_at: Option<Instant>,
}

enum Next {
    Heal(usize),
    Network,
    Letter(usize),
    Poll(usize),
    Tick(usize),
}

pub(super) struct Run<'a> {
    simulation: &'a Simulation,
    pub plan: &'a Plan,
    pub network: Network,
    pub commons: Shared,
    pub roles: Vec<Role>,
    pub lives: Vec<Option<Live>>,
    letters: VecDeque<(Instant, Letter)>,
    /// What puts each trouble right, and when.
    pub cures: Vec<(Instant, Fault)>,
    random: Random,
    pub now: Instant,
    pub steps: u32,
    /// The last step whose troubles have come.
    pub disturbed: Option<u32>,
    /// When the last trouble was over.
    pub quiet_since: Instant,
    /// Whether the programs were closed or cancelled, and so need not finish.
    pub excused: bool,
    closing: bool,
    /// The hosts on which an endpoint that is gone reported a leak, or was about to.
    pub leaky: Vec<HostId>,
    pub log: Log,
    /// The folder for the endpoints' traces, and the recordings so far.
    pub records: Option<(&'a Path, Vec<io::Result<Recording>>)>,
    pub channels: Channels,
    /// For a sweep: each step before which an endpoint has had input, and which endpoint.
    pub inputs: Option<BTreeSet<(u32, usize)>>,
}

impl<'a> Run<'a> {
    pub fn new(simulation: &'a Simulation, plan: &'a Plan, traced: bool) -> Self {
        let (network, mut random) = (Network::new(plan.seed), Random::new(plan.seed ^ 0x5eed));
        let commons = Shared::new(&plan.script, Random::new(random.draw()));
        Self {
            simulation,
            plan,
            network,
            commons,
            roles: Vec::new(),
            lives: Vec::new(),
            letters: VecDeque::new(),
            cures: Vec::new(),
            random,
            now: Instant::ZERO,
            steps: 0,
            disturbed: None,
            quiet_since: Instant::ZERO,
            excused: false,
            closing: false,
            leaky: Vec::new(),
            channels: Channels::default(),
            inputs: None,
            records: None,
            log: Log(traced.then(Vec::new)),
        }
    }

    pub fn play(&mut self) -> Result<(), Breach> {
        catch_unwind(AssertUnwindSafe(|| self.play_all())).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(Promise::Program.broken(format!("a panic: {text}")))
        })
    }

    pub fn summary(&self) -> Summary {
        let (fabric, mut summary) = (self.network.lock(), self.commons.lock().summary.clone());
        (summary.runs, summary.steps, summary.calls) = (1, self.steps.into(), fabric.calls);
        fabric
            .world
            .rarities
            .iter()
            .for_each(|(path, count)| summary.count(Mark::Path(path), *count));
        summary
    }

    pub fn into_trace(mut self) -> Vec<String> {
        self.log.0.take().unwrap_or_default()
    }

    fn play_all(&mut self) -> Result<(), Breach> {
        let (network, commons) = (self.network.clone(), self.commons.clone());
        let mut scene = Scene { network, commons, roles: Vec::new(), checks: Vec::new() };
        self.arrange();
        (self.simulation.build)(&mut scene);
        self.roles = scene.roles;
        self.lives.resize_with(self.roles.len(), || None);
        (0..self.lives.len()).try_for_each(|index| self.boot(index))?;

        let unfinished = |(live, role): (&Option<Live>, &Role)| {
            !live.as_ref().map_or(role.dispensable, |live| live.resident.is_finished())
        };
        if let Some((node, why)) =
            self.run_while(|run| run.lives.iter().zip(&run.roles).position(unfinished))?
            && !self.excused
        {
            return Err(Promise::Completion.broken(format!("{node} has not finished, {why}")));
        }
        self.close()?;
        for check in scene.checks {
            check().map_err(|error| Promise::Program.broken(format!("at the end: {error}")))?;
        }
        self.sweep_up()
    }

    fn close(&mut self) -> Result<(), Breach> {
        self.log.write(self.now, None, format_args!("the run ends, and every endpoint is closed"));
        (self.closing, self.quiet_since) = (true, self.quiet_since.max(self.now));
        self.letters.clear();
        for index in 0..self.lives.len() {
            if let Some(live) = &mut self.lives[index] {
                live.resident.dismiss();
                live.resident.with(Endpoint::close_all);
            }
            self.watch(index)?;
        }
        let busy = |live: &mut Option<Live>| {
            live.as_mut().is_some_and(|live| !live.resident.with(|it| it.is_idle()))
        };
        if let Some((node, why)) = self.run_while(|run| run.lives.iter_mut().position(busy))? {
            return Err(Promise::Progress.broken(format!("{node} has not closed, {why}")));
        }
        // What still arrives, such as a request for a listener that has gone, must be cleared up too.
        self.run_while(|_| Some(0)).map(drop)
    }

    /// Dropping a backend frees its objects, so those are counted before, and the host's after.
    fn sweep_up(&mut self) -> Result<(), Breach> {
        use Resource::*;
        let hosts: Vec<_> = self.roles.drain(..).map(|role| role.host.id()).collect();
        let reporting = |(live, host): (&Option<Live>, &HostId)| {
            live.as_ref()?.shadow.checked.leak_reported().then_some(*host)
        };
        self.leaky.extend(self.lives.iter().zip(&hosts).filter_map(reporting));
        for resources in [&[QueuePairs, CompletionQueues, CmIds, Sockets][..], &[Regions, Domains]]
        {
            self.network.inspect(|world| {
                let failed = |host| [Regions, Domains].iter().any(|it| world.leaked(host, *it) > 0);
                let mut tidy = hosts.iter().filter(|it| !self.leaky.contains(it) && !failed(**it));
                contract(world)
                    .and(tidy.try_for_each(|host| nothing_is_left(world, *host, resources)))
            })?;
            self.lives.iter_mut().for_each(|live| *live = None);
        }
        Ok(())
    }

    /// Takes steps while `waiting` names a program. If it gives up, it says on whom and why.
    fn run_while(
        &mut self,
        waiting: impl Fn(&mut Self) -> Option<usize>,
    ) -> Result<Option<(NodeId, String)>, Breach> {
        while let Some(node) = waiting(self).map(NodeId) {
            let Simulation { patience, max_steps, .. } = *self.simulation;
            if self.steps >= max_steps {
                return Err(
                    Promise::Progress.broken(format!("the run takes over {max_steps} steps"))
                );
            }
            self.disturb()?;
            match self.next() {
                None => return Ok(Some((node, "and nothing more will happen".into()))),
                Some((at, _)) if at > self.quiet_since + patience => {
                    return Ok(Some((node, format!("{patience:?} after the last trouble"))));
                }
                Some((at, next)) => {
                    self.steps += u32::from(!matches!(next, Next::Tick(_)));
                    self.take(at, next)?;
                }
            }
        }
        Ok(None)
    }

    fn next(&mut self) -> Option<(Instant, Next)> {
        let mut fabric = self.network.lock();
        let mut first = fabric.next_due().map(|at| (at, Next::Network));
        let mut offer = |at: Instant, next| {
            if first.as_ref().is_none_or(|(earliest, _)| at < *earliest) {
                first = Some((at, next));
            }
        };
        self.cures.iter().enumerate().for_each(|(place, (at, _))| offer(*at, Next::Heal(place)));
        let host = |node: NodeId| self.roles.get(node.0).map(|role| role.host.id());
        let passes = |(_, letter): &(_, Letter)| {
            host(letter.from)
                .zip(host(letter.to))
                .is_none_or(|(a, b)| fabric.world.hosts_meet(a, b))
        };
        if let Some(place) = self.letters.iter().position(passes) {
            offer(self.letters[place].0, Next::Letter(place));
        }
        for (index, live) in self.lives.iter_mut().enumerate() {
            let Some(live) = live else { continue };
            let (wake, paused_until) =
                (live.resident.with(|it| it.wake()), live.resident.paused_until());
            if wake == Wake::Now || fabric.world.has_news(live.endpoint) {
                let mut lag = || match self.plan.pace {
                    Pace::Rough if self.random.one_in(3) => self.random.below(40_000),
                    _ => 0,
                };
                let at =
                    *live.polls_at.get_or_insert_with(|| self.now + Duration::from_nanos(lag()));
                offer(at.max(paused_until), Next::Poll(index));
            } else if let Wake::At(at, _) = wake {
                offer(at.max(paused_until), Next::Poll(index));
            }
            live.resident.next_tick().into_iter().for_each(|at| offer(at, Next::Tick(index)));
        }
        first
    }

    fn take(&mut self, at: Instant, next: Next) -> Result<(), Breach> {
        self.now = self.now.max(at);
        self.network.lock().set_time(self.now);
        match next {
            Next::Network => {
                self.network.step();
                self.network.inspect(contract)
            }
            Next::Heal(place) => {
                let (_, cure) = self.cures.remove(place);
                self.cure(cure)
            }
            Next::Letter(place) => {
                let Some((_, Letter { from, to, message })) = self.letters.remove(place) else {
                    return Ok(());
                };
                self.log.write(self.now, Some(to), format_args!("a message from {from}"));
                self.call(to.0, |resident| resident.message(from, message)).map(drop)
            }
            Next::Poll(index) => {
                let Some(live) = &mut self.lives[index] else { return Ok(()) };
                live.polls_at = None;
                let event = live.resident.with(Endpoint::poll_event);
                self.watch(index)?;
                event.iter().for_each(|event| self.log.event(self.now, NodeId(index), event));
                self.call(index, |resident| resident.polled(event)).map(drop)
            }
            Next::Tick(index) => {
                // Most find nothing, and troubles would be wasted on those.
                self.steps +=
                    u32::from(self.call(index, |resident| resident.tick())? == Some(true));
                Ok(())
            }
        }
    }

    /// Runs a program's code, if it is up, and checks what that did.
    fn call<T>(
        &mut self,
        index: usize,
        code: impl FnOnce(&mut dyn Resident) -> Result<T, Box<dyn Error>>,
    ) -> Result<Option<T>, Breach> {
        let Some(Some(Live { resident, .. })) = self.lives.get_mut(index) else { return Ok(None) };
        let (result, due) = (code(&mut **resident), self.now + SIDE_CHANNEL_LATENCY);
        self.letters.extend(resident.take_letters().into_iter().map(|it| (due, it)));
        self.watch(index)?;
        let (exits, orders) = {
            let mut commons = self.commons.lock();
            (std::mem::take(&mut commons.exits), std::mem::take(&mut commons.orders))
        };
        for host in exits {
            self.inflict(Fault::Kill(host), Some(Fault::Restart(host)), RESTART_DELAY);
        }
        for fault in orders {
            self.quiet_since = self.quiet_since.max(self.now);
            match fault {
                Fault::Restart(_) => self.cure(fault)?,
                _ => self.inflict(fault, None, Duration::ZERO),
            }
        }
        result
            .map(Some)
            .map_err(|error| Promise::Program.broken(format!("{}: {error}", NodeId(index))))
    }

    pub fn boot(&mut self, index: usize) -> Result<(), Breach> {
        if self.closing || self.lives[index].is_some() {
            return Ok(());
        }
        let role = &mut self.roles[index];
        let endpoint = Endpoint::with_config(role.host.backend(), role.config);
        let mut endpoint = endpoint.map_err(|error| Promise::Program.broken(error))?;
        if let Some((folder, recordings)) = &mut self.records {
            let path =
                folder.join(format!("node-{index}-{}.jsonl", endpoint.backend().id().index()));
            let recorder = Recorder::create(path).map(|it| it.name(NodeId(index).to_string()));
            recordings.push(recorder.and_then(|it| Ok(endpoint.record(it)?)));
        }
        endpoint.keep_journal();
        let id = endpoint.backend().id();
        let shadow = Shadow::new(Checked::new(endpoint.engine().clone(), id));
        let context =
            Context { id: NodeId(index), host: role.host.clone(), commons: self.commons.clone() };
        let resident = (role.make)(context, endpoint);
        self.lives[index] = Some(Live { resident, endpoint: id, shadow, polls_at: None });
        self.call(index, |resident| resident.start()).map(drop)
    }

    /// Drops the programs of a host whose endpoints are dead, and the mail to and from them.
    pub fn bury(&mut self, host: HostId) {
        let here = |node: NodeId| self.roles.get(node.0).is_some_and(|role| role.host.id() == host);
        self.letters.retain(|(_, letter)| !here(letter.from) && !here(letter.to));
        for (index, live) in self.lives.iter_mut().enumerate() {
            if live
                .take_if(|_| here(NodeId(index)))
                .is_some_and(|it| it.shadow.checked.leak_reported())
            {
                self.leaky.push(host);
            }
        }
    }
}
