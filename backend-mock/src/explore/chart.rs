//! Generates `docs/states.md` by trying every kind of input on engines in every state.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use verbatim_core::failure::Errno;
use verbatim_core::id::{AttemptId, ConnectionId, DeviceId, Owner, Ticket};
use verbatim_core::notice::{CmEvent, DeviceEvent, Notice, QueuePairEvent};
use verbatim_core::time::Instant;
use verbatim_core::work::{Opcode, Segment, Status};
use verbatim_core::{
    Config, Engine, EngineConfig, Event, Input, Reply, State as Life, Target, Work,
};
use verbatim_rdma::backend::Report;

use super::state::{ACCEPTOR, CONNECTOR, State};
use super::{Cost, Move};
use crate::Way;
use crate::check::Output;

const LIVES: [Life; 5] = [Life::Init, Life::Connecting, Life::Ready, Life::Closing, Life::Closed];
const ROWS: [&str; 14] = [
    "start",
    "proceed",
    "post",
    "close",
    "cancel",
    "an action succeeds",
    "an action fails",
    "the peer answers",
    "the peer disconnects",
    "work succeeds",
    "work fails",
    "the port or device fails",
    "every deadline passes",
    "input for an earlier attempt",
];

/// What was seen to follow, by row and state. `None` is a refusal.
#[derive(Default)]
struct Chart(BTreeMap<(usize, Life), BTreeSet<Option<Life>>>);

impl Chart {
    fn try_input(&mut self, row: &str, engine: &Engine, id: ConnectionId, input: Input<'_>) {
        let life = |engine: &Engine| engine.connection(id).unwrap().state();
        let (row, mut after) = (ROWS.iter().position(|it| *it == row).unwrap(), engine.clone());
        let accepted = after.handle(input).is_ok();
        self.0.entry((row, life(engine))).or_default().insert(accepted.then(|| life(&after)));
    }

    /// The inputs that can come at any time.
    fn try_all(&mut self, engine: &Engine, connection: ConnectionId) {
        let attempt = engine.connection(connection).unwrap().attempt();
        let segments = [Segment { address: 0, length: 1, key: 0 }];
        let work = Work::new(Opcode::Receive, &segments);
        let device = |event| Input::Notice(Notice::Device { device: DeviceId(0), event });
        let disconnect =
            |attempt| Input::Notice(Notice::Cm { attempt, event: CmEvent::Disconnected });
        let inputs = [
            ("start", Input::Start { connection, target: Target::Cm(([10, 0, 0, 1], 1).into()) }),
            ("proceed", Input::Proceed { connection, data: None }),
            ("post", Input::Post { connection, work, context: 9 }),
            ("close", Input::Close { connection }),
            ("cancel", Input::Cancel { connection }),
            (
                "work fails",
                Input::Notice(Notice::QueuePair { attempt, event: QueuePairEvent::Fatal }),
            ),
            ("the port or device fails", device(DeviceEvent::PortDown(1))),
            ("the port or device fails", device(DeviceEvent::Lost)),
            ("every deadline passes", Input::Tick { now: Instant::from_nanos(u64::MAX / 2) }),
            ("input for an earlier attempt", disconnect(AttemptId::new(0, u32::MAX))),
        ];
        inputs.into_iter().for_each(|(row, input)| self.try_input(row, engine, connection, input));
    }

    /// Those, and the inputs that the world has for the party now.
    fn sample(&mut self, state: &State, side: usize) {
        let Some((party, Some(id))) = state.party(side).map(|it| (it, it.connection)) else {
            return;
        };
        let (engine, endpoint) = (&party.checked.engine, state.endpoints[side]);
        self.try_all(engine, id);
        for (row, doom) in [("an action succeeds", None), ("an action fails", Some(Errno::ENOMEM))]
        {
            let own = |(ticket, _): &&(Ticket, _)| matches!(ticket.owner, Owner::Attempt(_));
            let Some((ticket, action)) = party.actions.iter().find(own).cloned() else { break };
            let mut world = state.world.clone();
            world.execute(endpoint, ticket, action, doom);
            if let Some(Report::Outcome(ticket, outcome)) = world.poll(endpoint)
                && outcome.is_ok() == doom.is_none()
            {
                self.try_input(row, engine, id, Input::Outcome { ticket, outcome });
            }
        }
        let mut world = state.world.clone();
        if let Some(Report::Notice(notice @ Notice::Cm { .. })) = world.poll(endpoint) {
            let Notice::Cm { event, .. } = &notice else { unreachable!() };
            let row = match event {
                CmEvent::ConnectResponse(_) | CmEvent::Established(_) => Some("the peer answers"),
                CmEvent::Disconnected | CmEvent::Rejected { .. } => Some("the peer disconnects"),
                _ => None,
            };
            row.inspect(|row| self.try_input(row, engine, id, Input::Notice(notice.clone())));
        }
        if let Some(completion) = world.poll_completion(endpoint) {
            let row =
                if completion.status == Status::SUCCESS { "work succeeds" } else { "work fails" };
            self.try_input(row, engine, id, Input::Completion(completion));
        }
    }

    /// Follows one path to its end. With `branch`, also those on which a user closes on the way.
    fn walk(&mut self, mut state: State, branch: bool) {
        loop {
            [ACCEPTOR, CONNECTOR].into_iter().for_each(|side| self.sample(&state, side));
            state.floor = None;
            let (moves, _) = state.moves();
            for (step, _) in moves.iter().filter(|it| branch && matches!(it.0, Move::Close(_))) {
                let mut closed = state.clone();
                closed.make(*step, &|_, _, _| {}).unwrap();
                self.walk(closed, false);
            }
            let Some((step, _)) = moves.into_iter().find(|it| it.1 == Cost::Free) else { return };
            // These users answer `Setup` at once, so that moment has to be caught on the way.
            let chart = RefCell::new(&mut *self);
            let catch = |_: &Input<'_>, engine: &mut Engine, output: &mut Output| {
                if let Some(&Event::Setup { connection }) = output.events.last() {
                    chart.borrow_mut().try_all(engine, connection);
                }
            };
            state.make(step, &catch).unwrap();
        }
    }

    fn observe() -> Self {
        let (mut chart, mut engine) = (Self::default(), Engine::new(EngineConfig::new(), 0));
        let config = Box::new(Config::new().send_depth(1).receive_depth(1));
        let Ok(Reply::Connection(connection)) = engine.handle(Input::Open { config, target: None })
        else {
            unreachable!()
        };
        chart.try_all(&engine, connection);
        // An attempt that fails leaves a handle that can start again; one that is closed does not.
        let mut failed = engine.clone();
        failed.handle(Input::Start { connection, target: Target::Offer }).unwrap();
        let (ticket, _) = failed.poll_action().unwrap();
        let outcome = Ok(verbatim_core::action::Done::Devices(Vec::new()));
        failed.handle(Input::Outcome { ticket, outcome }).unwrap();
        chart.try_all(&failed, connection);
        engine.handle(Input::Close { connection }).unwrap();
        chart.try_all(&engine, connection);
        for (profile, way) in Way::combinations().filter(|it| it.0 != crate::Profile::InfiniBand) {
            chart.walk(
                State::new(crate::Exploration::new(profile, way), &|_, _, _| {}).unwrap(),
                way == Way::Cm,
            );
        }
        chart
    }

    fn render(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::from(PREAMBLE);
        page += "```mermaid\nstateDiagram-v2\n    [*] --> Init\n";
        for (from, to) in LIVES.iter().flat_map(|from| LIVES.map(|to| (*from, to))) {
            let leads =
                |row: &usize| self.0.get(&(*row, from)).is_some_and(|it| it.contains(&Some(to)));
            let rows: Vec<_> = (0..ROWS.len()).filter(leads).map(|row| ROWS[row]).collect();
            if from != to && !rows.is_empty() {
                writeln!(page, "    {from} --> {to}: {}", rows.join("<br>"))?;
            }
        }
        writeln!(page, "```\n\n| input | {} |", LIVES.map(|it| it.to_string()).join(" | "))?;
        writeln!(page, "|{}", "---|".repeat(LIVES.len() + 1))?;
        for (row, name) in ROWS.iter().enumerate() {
            let cell = |life| {
                let word = |next: &Option<Life>| match next {
                    None => "refused".to_owned(),
                    Some(next) if *next == life => "stays".to_owned(),
                    Some(next) => format!("→ {next}"),
                };
                let seen = self.0.get(&(row, life)).into_iter().flatten();
                seen.map(word).collect::<Vec<_>>().join(", ")
            };
            writeln!(page, "| {name} | {} |", LIVES.map(cell).join(" | "))?;
        }
        Ok(page)
    }
}

const PREAMBLE: &str = "\
# The states of a connection

This page is generated by giving each kind of input to real engines in each state, and a test keeps
it current. To rewrite it, run `UPDATE_DOCS=1 cargo test -p verbatim-mock --lib chart`.

A cell with several outcomes depends on how far the attempt has come. An empty cell is an input that
did not arise in that state. An attempt that holds nothing passes through `Closing` within one input.
With a retry policy, a released attempt goes back to `Init` for its backoff.

";

#[test]
fn the_page_of_states_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/states.md");
    let page = Chart::observe().render().unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap();
    assert!(kept == page, "docs/states.md is out of date: see its first paragraph\n{page}");
}
