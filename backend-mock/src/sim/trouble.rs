//! Making a plan's troubles happen, and putting them right.

use std::time::Duration;

use enum_map::Enum;
use verbatim_core::failure::Errno;
use verbatim_core::id::AttemptId;
use verbatim_core::notice::{CmEvent, Notice, QueuePairEvent};
use verbatim_core::work::{Queue, Status};
use verbatim_rdma::CancelToken;

use super::plan::{Disturbance, Pace};
use super::run::Run;
use super::{Mark, NodeId, Trouble};
use crate::network::{Trap, Treatment};
use crate::{Breach, Fault, Resource};

const ERRNOS: [Errno; 4] = [Errno::ENOMEM, Errno::EINVAL, Errno::EIO, Errno::ETIMEDOUT];

impl Run<'_> {
    /// Sets the pace, and lays the traps for calls.
    pub fn arrange(&mut self) {
        let mut fabric = self.network.lock();
        fabric.panics = false;
        (fabric.lateness, fabric.turbulence) = match self.plan.pace {
            Pace::Calm => (None, None),
            Pace::Stepwise => (Some(1), None),
            Pace::Rough => (Some(4), Some(8)),
        };
        for &Disturbance { trouble, at, target, lasts } in &self.plan.disturbances {
            let treatment = match trouble {
                Trouble::FailCall => Treatment::Fail(ERRNOS[usize::from(target) % ERRNOS.len()]),
                Trouble::DelayCall if target % 2 == 0 => Treatment::Delay([lasts, Duration::ZERO]),
                Trouble::DelayCall => Treatment::Delay([Duration::ZERO, lasts]),
                _ => continue,
            };
            fabric.traps.push(Trap { host: None, call: None, skip: at.into(), treatment });
        }
    }

    /// Lets the troubles happen that come before this step.
    pub fn disturb(&mut self) -> Result<(), Breach> {
        let sprung = std::mem::take(&mut self.network.lock().sprung);
        for treatment in sprung {
            let (trouble, lasts) = match treatment {
                Treatment::Fail(_) => (Trouble::FailCall, Duration::ZERO),
                Treatment::Delay([run, answer]) => (Trouble::DelayCall, run.max(answer)),
            };
            self.note(trouble, lasts);
        }
        let (plan, step) = (self.plan, self.steps);
        if self.disturbed.replace(step) == Some(step) {
            return Ok(());
        }
        let mut due =
            plan.disturbances.iter().filter(|it| it.at == step && !it.trouble.counts_calls());
        due.try_for_each(|disturbance| self.strike(*disturbance))
    }

    fn note(&mut self, trouble: Trouble, lasts: Duration) {
        self.commons.lock().summary.count(Mark::Trouble(trouble), 1);
        self.quiet_since = self.quiet_since.max(self.now + lasts);
    }

    fn strike(
        &mut self,
        Disturbance { trouble, target, lasts, .. }: Disturbance,
    ) -> Result<(), Breach> {
        let Some(index) = usize::from(target).checked_rem(self.roles.len()) else { return Ok(()) };
        let (host, rest) = (self.roles[index].host.id(), usize::from(target) / self.roles.len());
        let devices = self.network.inspect(|world| world.device_count(host));
        let (device, nth) = (rest.checked_rem(devices).unwrap_or(0) as u8, rest as u32 / 4);
        self.note(trouble, lasts);
        let (fault, cure) = match trouble {
            Trouble::Partition => {
                let hosts = self.roles.iter().map(|role| role.host.id());
                let mut others = hosts.filter(|other| *other != host).cycle();
                let Some(other) = others.nth(rest % self.roles.len()) else { return Ok(()) };
                (Fault::Partition(host, other), Some(Fault::Rejoin(host, other)))
            }
            Trouble::PortFlap => {
                (Fault::PortDown { host, device }, Some(Fault::PortUp { host, device }))
            }
            Trouble::AddressChange => (
                Fault::RemoveAddress { host, device },
                Some(Fault::RestoreAddress { host, device }),
            ),
            Trouble::DeviceRemoval if nth % 4 == 3 => (Fault::RenameDevice { host, device }, None),
            Trouble::DeviceRemoval => {
                (Fault::RemoveDevice { host, device }, Some(Fault::RestoreDevice { host, device }))
            }
            Trouble::QueuePairError if rest % 4 < 2 => {
                (Fault::QueuePairError { host, nth, announced: rest % 2 == 1 }, None)
            }
            Trouble::QueuePairError => {
                let queue = [Queue::Send, Queue::Receive][rest % 2];
                (Fault::WorkError { host, nth, queue, status: Status::GENERAL }, None)
            }
            Trouble::CompletionQueueError => (Fault::CompletionQueueError { host, nth }, None),
            Trouble::Exhaustion => {
                let resource = Resource::from_usize(rest % Resource::LENGTH);
                let limit = Some(self.roles[index].host.held(resource));
                (
                    Fault::Limit { host, resource, limit },
                    Some(Fault::Limit { host, resource, limit: None }),
                )
            }
            Trouble::Kill => (Fault::Kill(host), Some(Fault::Restart(host))),
            Trouble::Crash => (Fault::Crash(host), Some(Fault::Restart(host))),
            _ => return self.meddle(index, trouble),
        };
        self.inflict(fault, cure, lasts);
        Ok(())
    }

    pub fn inflict(&mut self, fault: Fault, cure: Option<Fault>, lasts: Duration) {
        self.log.write(self.now, None, format_args!("TROUBLE {fault:?}"));
        if let Fault::Kill(host) | Fault::Crash(host) = fault {
            let mut all = (0..Resource::LENGTH).map(Resource::from_usize);
            let leaked = self.network.inspect(|world| all.any(|it| world.leaked(host, it) > 0));
            self.leaky.extend(leaked.then_some(host));
        }
        self.network.strike(fault);
        self.cures.extend(cure.map(|cure| (self.now + lasts, cure)));
        if let Fault::Kill(host) | Fault::Crash(host) = fault {
            self.bury(host);
        }
    }

    /// The troubles that go to an endpoint and not to the world.
    fn meddle(&mut self, index: usize, trouble: Trouble) -> Result<(), Breach> {
        let Some(live) = &mut self.lives[index] else { return Ok(()) };
        self.log.write(self.now, Some(NodeId(index)), format_args!("TROUBLE {trouble:?}"));
        self.excused |= trouble != Trouble::StaleEvent;
        let token =
            (trouble == Trouble::Cancel).then(|| self.commons.lock().tokens.remove(&NodeId(index)));
        let meddled = live.resident.with(|node| match trouble {
            Trouble::Cancel => {
                token.flatten().iter().for_each(CancelToken::cancel);
                Ok(())
            }
            Trouble::Close => {
                node.connections().collect::<Vec<_>>().into_iter().try_for_each(|it| node.close(it))
            }
            _ => {
                let mut fabric = self.network.lock();
                for current in node.engine().connections().map(|it| it.attempt()) {
                    let generation = current.generation().wrapping_sub(1);
                    let attempt = AttemptId::new(current.slot() as u32, generation);
                    let notices = [
                        Notice::Cm { attempt, event: CmEvent::Established(Default::default()) },
                        Notice::Cm { attempt, event: CmEvent::Disconnected },
                        Notice::QueuePair { attempt, event: QueuePairEvent::Fatal },
                    ];
                    notices.into_iter().for_each(|it| fabric.world.inject(node.backend().id(), it));
                }
                Ok(())
            }
        });
        meddled.map_err(|error| crate::Promise::Lifecycle.broken(error))?;
        self.watch(index)
    }

    pub fn cure(&mut self, cure: Fault) -> Result<(), Breach> {
        self.log.write(self.now, None, format_args!("HEALED {cure:?}"));
        self.network.strike(cure);
        for index in 0..self.roles.len() {
            if cure == Fault::Restart(self.roles[index].host.id()) {
                self.boot(index)?;
            }
        }
        Ok(())
    }
}
