//! An engine whose actions succeed unless a test says otherwise, with its output as short words.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::time::Duration;

use verbatim_core::action::{Action, Outcome};
use verbatim_core::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_core::device::Transport;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::handshake::{Message, Reader};
use verbatim_core::id::{AttemptId, ConnectionId, ListenerId, RequestId, Ticket};
use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::work::{Completion, Opcode, RemoteMemory, Segment, Status, WorkRequest};
use verbatim_core::{
    Config, Connection, Engine, EngineConfig, Event, Input, ListenConfig, OperationId, Refusal,
    Reply, Request, Target, Work,
};

use crate::executor::{Executor, address};

pub use Transport::{InfiniBand, Iwarp, Roce};

pub struct Rig {
    pub engine: Engine,
    pub executor: Executor,
    /// The connection that was opened last, which the other methods are about.
    pub id: ConnectionId,
    pub owed: VecDeque<(Ticket, Action)>,
    pub actions: Vec<Action>,
    pub events: Vec<Event>,
    pub posted: Vec<(WorkRequest, Vec<Segment>)>,
    /// Actions with this word are left owed.
    pub held: &'static str,
}

fn word(value: impl Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn action_word(action: &Action) -> String {
    match action {
        Action::ModifyQueuePair { transition, .. } => word(transition).replace("Managed", ""),
        Action::Carrier(CarrierAction::Send { bytes, .. }) => {
            format!("Say{}", word(Reader::default().read(&mut &bytes[..]).unwrap().unwrap()))
        }
        Action::Carrier(action) => format!("Line{}", word(action)),
        other => word(other).replace("CompletionQueue", "Cq").replace("QueuePair", "Qp"),
    }
}

fn event_words(event: &Event) -> String {
    match event {
        Event::Completed { context, result: Ok(it), .. } => {
            format!("{context} moved {}", it.length)
        }
        Event::Completed { context, result: Err(error), .. } => {
            format!("{context} {}", word(error))
        }
        Event::Revoked { context, result: Err(it), .. } => {
            format!("{context} Revoked {}", word(it))
        }
        Event::Revoked { context, .. } | Event::Interrupted { context, .. } => {
            format!("{context} {}", word(event))
        }
        Event::Ended { cause, .. }
        | Event::Refused { cause, .. }
        | Event::ListenerClosed { cause, .. } => {
            format!("{} {}", word(event), cause.name())
        }
        Event::Released { leaked, .. } if !leaked.is_empty() => format!("leaked {leaked}"),
        other => word(other),
    }
}

pub const fn failure(errno: Errno) -> Failure {
    Failure::new(Call::Unsupported, errno)
}

/// Work on segments of these lengths, with room enough at the peer.
pub fn work(opcode: Opcode, lengths: &[u32]) -> Work<'static> {
    let mut work = Work::new(opcode, &[]);
    work.segments = lengths.iter().map(|&length| Segment { address: 64, length, key: 1 }).collect();
    work.remote = RemoteMemory::new(128, 1 << 30, 2);
    work
}

impl Rig {
    pub fn new(transport: Transport) -> Self {
        Self::with(transport, EngineConfig::new())
    }

    pub fn with(transport: Transport, config: EngineConfig) -> Self {
        Self {
            engine: Engine::new(config, 1),
            executor: Executor::new(transport),
            id: ConnectionId::new(0, 0),
            owed: VecDeque::new(),
            actions: Vec::new(),
            events: Vec::new(),
            posted: Vec::new(),
            held: "",
        }
    }

    /// A connector at its `Setup`, with its output so far forgotten.
    pub fn set_up(transport: Transport, config: Config) -> Self {
        let mut rig = Self::new(transport);
        rig.open(config, Target::Cm(address(2)));
        rig.forget();
        rig
    }

    /// The same, ready.
    pub fn ready(transport: Transport, config: Config) -> Self {
        let mut rig = Self::set_up(transport, config);
        rig.connect();
        rig.forget();
        rig
    }

    /// An acceptor that has sent its acceptance, with one receive of 100 bytes posted.
    pub fn accepting(transport: Transport, config: Config) -> Self {
        let mut rig = Self::new(transport);
        let listener = rig.listen(ListenConfig::new());
        let request = rig.request(listener, 1);
        rig.open(config, Target::Request(request.unwrap()));
        rig.post(Opcode::Receive, 100, 0);
        rig.proceed();
        rig
    }

    /// Gives one input, and leaves its actions owed and its work unposted.
    pub fn give(&mut self, input: Input<'_>) -> Result<Reply<'static>, Refusal> {
        let reply = self.engine.handle(input).map(|reply| match reply {
            Reply::Post(batch) => {
                self.posted.extend(batch.iter().map(|(request, row)| (*request, row.to_vec())));
                Reply::Done
            }
            Reply::Stale => Reply::Stale,
            Reply::Connection(id) => Reply::Connection(id),
            Reply::Listener(id) => Reply::Listener(id),
            Reply::Operation(id) => Reply::Operation(id),
            Reply::Exposure(id) => Reply::Exposure(id),
            _ => Reply::Done,
        });
        while let Some((ticket, action)) = self.engine.poll_action() {
            self.actions.push(action.clone());
            self.owed.push_back((ticket, action));
        }
        self.events.extend(std::iter::from_fn(|| self.engine.poll_event()));
        reply
    }

    /// Gives one input, and lets all follow that can.
    #[track_caller]
    pub fn feed(&mut self, input: Input<'_>) -> Reply<'static> {
        let reply = self.give(input).unwrap();
        self.settle();
        reply
    }

    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let due = self.owed.iter().position(|(_, action)| action_word(action) != self.held);
            if let Some((ticket, action)) = due.and_then(|place| self.owed.remove(place)) {
                let (done, notice) = self.executor.run(&action);
                self.give(Input::Outcome { ticket, outcome: Ok(done) }).unwrap();
                notice.into_iter().for_each(|it| _ = self.give(Input::Notice(it)));
            } else if self.engine.wants_flush() {
                self.give(Input::Flush).unwrap();
            } else {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Answers the oldest action that was held.
    #[track_caller]
    pub fn answer(&mut self, outcome: Outcome) {
        let (ticket, _) = self.owed.pop_front().expect("an action is owed");
        assert_eq!(self.feed(Input::Outcome { ticket, outcome }), Reply::Done);
    }

    pub fn release(&mut self) {
        self.held = "";
        self.settle();
    }

    /// The actions since the last call.
    pub fn actions(&mut self) -> String {
        self.actions.drain(..).map(|it| action_word(&it)).collect::<Vec<_>>().join(" ")
    }

    /// The events since the last call.
    pub fn events(&mut self) -> String {
        self.events.drain(..).map(|it| event_words(&it)).collect::<Vec<_>>().join(", ")
    }

    pub fn forget(&mut self) {
        self.actions.clear();
        self.events.clear();
    }

    pub fn connection(&self) -> &Connection {
        self.engine.connection(self.id).unwrap()
    }

    pub fn attempt(&self) -> AttemptId {
        self.connection().attempt()
    }

    #[track_caller]
    pub fn open(&mut self, config: Config, target: Target) -> ConnectionId {
        let reply = self.feed(Input::Open { config: Box::new(config), target: Some(target) });
        let Reply::Connection(id) = reply else { panic!("{reply:?}") };
        self.id = id;
        id
    }

    pub fn listen(&mut self, config: ListenConfig) -> ListenerId {
        let reply = self.feed(Input::Listen { address: address(1), config: Box::new(config) });
        let Reply::Listener(id) = reply else { panic!("{reply:?}") };
        id
    }

    /// Has a request arrive, and takes it if the listener hands it out.
    pub fn request(&mut self, listener: ListenerId, number: u64) -> Option<Box<Request>> {
        self.forget();
        let (request, arrival) = (RequestId(number), self.executor.arrival(b"hi".into()));
        self.notice(Notice::Request { listener, request, arrival });
        self.take_request()
    }

    pub fn take_request(&mut self) -> Option<Box<Request>> {
        let event = self.events.pop_if(|event| matches!(event, Event::Request(_)))?;
        if let Event::Request(request) = event { Some(request) } else { None }
    }

    pub fn proceed(&mut self) {
        self.feed(Input::Proceed { connection: self.id, data: None });
    }

    /// Proceeds, and has the peer accept.
    pub fn connect(&mut self) {
        self.proceed();
        self.cm(self.executor.acceptance(Vec::new()));
    }

    pub fn close(&mut self) {
        self.feed(Input::Close { connection: self.id });
    }

    pub fn notice(&mut self, notice: Notice) -> Reply<'static> {
        self.feed(Input::Notice(notice))
    }

    pub fn cm(&mut self, event: CmEvent) {
        self.notice(Notice::Cm { attempt: self.attempt(), event });
    }

    pub fn hear(&mut self, line: Line, message: &Message) {
        self.notice(Notice::Carrier(CarrierNotice::Received { line, bytes: message.encode() }));
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.feed(Input::Tick { now: self.engine.now() + Duration::from_millis(milliseconds) });
    }

    /// Offers work, without a flush.
    pub fn offer(&mut self, work: Work<'_>, context: u64) -> Result<OperationId, Refusal> {
        match self.give(Input::Post { connection: self.id, work, context })? {
            Reply::Operation(operation) => Ok(operation),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn post(&mut self, opcode: Opcode, length: u32, context: u64) -> OperationId {
        let operation = self.offer(work(opcode, &[length]), context).unwrap();
        self.settle();
        operation
    }

    /// Completes the `number`th request that was ever posted.
    #[track_caller]
    pub fn complete(&mut self, number: usize, status: Status, length: u32) -> Reply<'static> {
        let mut completion = Completion::new(self.posted[number].0.id, status);
        completion.length = length;
        self.feed(Input::Completion(completion))
    }
}
