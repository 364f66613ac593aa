//! Runs one action at a time on a backend, and waits for what it reports.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::task::Waker;
use std::time::{Duration, Instant};

use verbatim_rdma::backend::action::{Action, Capacity, Done};
use verbatim_rdma::backend::device::DeviceInfo;
use verbatim_rdma::backend::id::{AttemptId, CompletionQueueId, DomainId, Owner, Ticket};
use verbatim_rdma::backend::notice::{CmEvent, Notice};
use verbatim_rdma::backend::{Backend, Report};
use verbatim_verbs::Verbs;

pub const WAIT: Duration = Duration::from_secs(30);

pub fn lab_address() -> IpAddr {
    let address = std::env::var("VERBATIM_LAB_ADDR");
    address.expect("VERBATIM_LAB_ADDR must be an RDMA device's address").parse().unwrap()
}

pub struct Rig {
    pub device: DeviceInfo,
    verbs: Verbs,
    poll: mio::Poll,
    notices: VecDeque<Notice>,
    domain: DomainId,
    queue: CompletionQueueId,
}

impl Rig {
    pub fn new() -> Self {
        let (mut verbs, poll) = (Verbs::open().unwrap(), mio::Poll::new().unwrap());
        verbs.attach(poll.registry().try_clone().unwrap(), Waker::noop().clone()).unwrap();
        let device = verbs.devices().unwrap().remove(0);
        let create = Action::CreateCompletionQueue { device: device.id, entries: 4096 };
        let mut rig = Self {
            domain: verbs.host().allocate_domain(device.id).unwrap(),
            queue: CompletionQueueId::default(),
            notices: VecDeque::new(),
            device,
            verbs,
            poll,
        };
        let Done::CompletionQueue(queue) = rig.run(create) else {
            panic!("no completion queue was made");
        };
        rig.queue = queue;
        rig
    }

    pub fn create_queue_pair(&mut self, attempt: AttemptId) {
        let mut capacity = Capacity::default();
        (capacity.send_depth, capacity.receive_depth, capacity.segments) = (2, 2, 1);
        let (domain, queue) = (self.domain, self.queue);
        let made = self.run(Action::CreateQueuePair { attempt, domain, queue, capacity });
        assert!(matches!(made, Done::QueuePair { .. }));
    }

    /// Panics if the action fails.
    pub fn run(&mut self, action: Action) -> Done {
        let ticket = Ticket { owner: Owner::Executor, step: 0 };
        // SAFETY: these tests register no memory, so no action can touch any.
        unsafe { self.verbs.submit(ticket, action.clone()) };
        loop {
            match self.report() {
                Report::Outcome(_, outcome) => {
                    return outcome.unwrap_or_else(|failure| panic!("{action:?}: {failure}"));
                }
                Report::Notice(notice) => self.notices.push_back(notice),
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn notice(&mut self) -> Notice {
        self.notices.pop_front().unwrap_or_else(|| match self.report() {
            Report::Notice(notice) => notice,
            other => panic!("{other:?}"),
        })
    }

    pub fn cm_event(&mut self) -> CmEvent {
        match self.notice() {
            Notice::Cm { event, .. } => event,
            other => panic!("{other:?}"),
        }
    }

    fn report(&mut self) -> Report {
        let (start, mut events) = (Instant::now(), mio::Events::with_capacity(4));
        loop {
            if let Some(report) = self.verbs.poll() {
                return report;
            }
            assert!(start.elapsed() < WAIT, "the backend reported nothing");
            self.poll.poll(&mut events, Some(Duration::from_millis(5))).unwrap();
            events.iter().for_each(|event| self.verbs.ready(event.token()));
        }
    }
}
