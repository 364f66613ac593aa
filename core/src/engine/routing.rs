//! Bringing an input to the connection that it names, and that connection's output back.

use super::{Engine, Input, Timer};
use crate::action::{Action, Capacity, Done, Outcome};
use crate::carrier::{CarrierNotice, Line};
use crate::id::{AttemptId, DeviceId, Owner, Ticket};
use crate::notice::{DeviceEvent, Notice};
use crate::work::Queue;
use crate::{Connection, Handled, Outbox};

/// The one query of the devices that serves all connections on a port whose GIDs have changed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Audit {
    step: Option<u64>,
    /// Something changed again after the query began.
    outdated: bool,
}

impl Engine {
    /// Gives one connection an input, and deals with all that follows from it.
    #[inline(never)]
    pub(super) fn drive<T>(
        &mut self,
        index: usize,
        input: impl FnOnce(&mut Connection, &mut Outbox) -> T,
    ) -> T {
        let (connection, out) = self.enter(index);
        let result = input(connection, out);
        self.settle(index);
        self.deliver_answers();
        result
    }

    /// Readies a connection for an input that may retire slots, or drop its rings.
    fn enter(&mut self, index: usize) -> (&mut Connection, &mut Outbox) {
        let connection = &self.tenants[index].connection;
        if [Queue::Send, Queue::Receive].iter().any(|&it| connection.ring(it).has_undelivered()) {
            self.outbox_of(index);
        }
        let connection = &mut self.tenants[index].connection;
        connection.set_time(self.now);
        (connection, &mut self.staged)
    }

    fn outbox_of(&mut self, index: usize) -> &mut Outbox {
        let events =
            if self.tenants[index].channel { &mut self.diverted } else { &mut self.output };
        events.outbox(&mut self.tenants)
    }

    fn settle(&mut self, index: usize) {
        while let Some((ticket, action)) = self.staged.actions.pop_front() {
            if let Some(action) = self.share(index, ticket, action) {
                self.output.out.actions.push_back((ticket, action));
            }
        }
        while let Some(mut event) = self.staged.events.pop_front() {
            self.follow(&mut event);
            self.outbox_of(index).events.push_back(event);
        }
        let tenant = &mut self.tenants[index];
        let deadline = tenant.connection.next_deadline().map(|(at, _)| at);
        self.timers.set(Timer::Connection(index as u32), deadline);
        if !tenant.unflushed && tenant.connection.wants_flush() {
            tenant.enlist(&mut self.unflushed);
        }
    }

    pub(super) fn deliver_answers(&mut self) {
        while let Some((ticket, outcome)) = self.answers.pop_front() {
            if let Owner::Attempt(attempt) = ticket.owner {
                let (connection, out) = self.enter(attempt.slot());
                connection.outcome(ticket, outcome, out);
                self.settle(attempt.slot());
            }
        }
    }

    /// Returns the action that the executor must run, if any, for one that a connection asked for.
    fn share(&mut self, index: usize, ticket: Ticket, action: Action) -> Option<Action> {
        let connection = &self.tenants[index].connection;
        let (info, queues) = (connection.info(), &mut self.completion_queues);
        match action {
            Action::CreateCompletionQueue { entries, .. } => {
                let needs = (entries, self.shared.depth(connection.config()));
                queues.reserve(ticket, &info.attachment?, needs, &self.config, &mut self.answers)
            }
            Action::CreateQueuePair {
                capacity: Capacity { shared_queue: Some(id), .. }, ..
            } => self.join_shared(id, index, ticket, action),
            Action::DestroyCompletionQueue { queue } => {
                // Some providers leave a destroyed queue pair's completions to be polled later.
                let reserved = info.capacity.send_depth + info.capacity.receive_depth;
                let freed = reserved.saturating_sub(connection.unaccounted_completions());
                if queues.leave(queue, freed, info.capacity.shared_queue) {
                    return Some(action);
                }
                self.answers.push_back((ticket, Ok(Done::Nothing)));
                None
            }
            _ => Some(action),
        }
    }

    /// Starts an action of the engine's own.
    pub(super) fn act(&mut self, action: Action) -> u64 {
        self.last_step += 1;
        let ticket = Ticket { owner: Owner::Engine, step: self.last_step };
        self.output.out.actions.push_back((ticket, action));
        ticket.step
    }

    /// Takes an input that can lose a race with the end of what it names, and so is never refused.
    pub(super) fn route(&mut self, input: Input<'_>) -> Handled {
        match input {
            Input::Outcome { ticket, outcome } => self.outcome(ticket, outcome),
            Input::Notice(notice) => self.notice(&notice),
            Input::PostFailed { attempt, queue, taken, failure } => {
                if let Some(shared) = attempt.shared_queue() {
                    return self.shared_post_failed(shared, taken);
                }
                self.tell(attempt, |it, out| {
                    it.post_failed(queue, taken, failure, out);
                    Handled::Taken
                })
            }
            Input::Interrupt { operation } => {
                self.tell(operation.attempt, |it, out| it.cancel(operation, out))
            }
            Input::SetDeadline { operation, deadline } => {
                self.tell(operation.attempt, |it, _| it.set_deadline(operation, deadline))
            }
            Input::Revoke { exposure } => {
                self.tell(exposure.attempt, |it, out| it.revoke(exposure, out))
            }
            _ => Handled::Stale,
        }
    }

    fn tell(
        &mut self,
        attempt: AttemptId,
        input: impl FnOnce(&mut Connection, &mut Outbox) -> Handled,
    ) -> Handled {
        match self.tenants.get(attempt.slot()) {
            Some(tenant) if tenant.connection.attempt() == attempt => {
                self.drive(attempt.slot(), input)
            }
            _ => Handled::Stale,
        }
    }

    fn outcome(&mut self, ticket: Ticket, outcome: Outcome) -> Handled {
        match ticket.owner {
            _ if self.completion_queues.created(ticket, &outcome, &mut self.answers) => {
                self.deliver_answers();
                Handled::Taken
            }
            Owner::Attempt(attempt) => {
                self.tell(attempt, |it, out| it.outcome(ticket, outcome, out))
            }
            Owner::Listener(id) if self.listener(id).is_some() => {
                self.drive_listener(id.slot(), |it, out| it.outcome(ticket, outcome, out))
            }
            Owner::SharedQueue(id) => self.shared_outcome(id, ticket.step, outcome),
            Owner::Engine => {
                if self.audit.step.take_if(|step| *step == ticket.step).is_some() {
                    self.finish_audit(outcome);
                }
                Handled::Taken
            }
            _ => Handled::Stale,
        }
    }

    fn notice(&mut self, notice: &Notice) -> Handled {
        match *notice {
            Notice::Cm { attempt, .. }
            | Notice::QueuePair { attempt, .. }
            | Notice::Carrier(
                CarrierNotice::Received { line: Line::Attempt(attempt), .. }
                | CarrierNotice::Closed { line: Line::Attempt(attempt), .. },
            ) => self.tell(attempt, |it, out| it.notice(notice, out)),
            Notice::Device { event: DeviceEvent::PortUp(_), .. } => Handled::Taken,
            Notice::Device { device, event: DeviceEvent::GidChanged(port) } => {
                self.suspect(device, port);
                Handled::Taken
            }
            Notice::Device { .. } | Notice::CompletionQueueError { .. } => {
                self.completion_queues.notice(notice);
                for index in 0..self.tenants.len() {
                    self.drive(index, |it, out| it.notice(notice, out));
                }
                if let Notice::Device { device, event: DeviceEvent::Lost } = *notice {
                    self.lose_shared(device);
                }
                Handled::Taken
            }
            _ => self.notify_listeners(notice),
        }
    }

    fn suspect(&mut self, device: DeviceId, port: u8) {
        let mut any = false;
        for tenant in &mut self.tenants {
            let attachment = tenant.connection.depends_on_gid();
            tenant.suspect |= attachment.is_some_and(|it| (it.device, it.port) == (device, port));
            any |= tenant.suspect;
        }
        match self.audit.step {
            Some(_) => self.audit.outdated = true,
            None if any => self.audit.step = Some(self.act(Action::QueryDevices)),
            None => {}
        }
    }

    /// If the query fails nobody is judged: a connection that lost its GID fails when it next sends.
    fn finish_audit(&mut self, outcome: Outcome) {
        if core::mem::take(&mut self.audit.outdated) {
            self.audit.step = Some(self.act(Action::QueryDevices));
            return;
        }
        for index in 0..self.tenants.len() {
            if core::mem::take(&mut self.tenants[index].suspect)
                && let Ok(Done::Devices(devices)) = &outcome
            {
                self.drive(index, |it, out| it.check_address(devices, out));
            }
        }
    }
}
