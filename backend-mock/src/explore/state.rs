//! Two real engines, their executors and the world between them, as one value.

use std::collections::VecDeque;
use std::rc::Rc;

use verbatim_core::action::{Access, Action, Done, Memory, Protection};
use verbatim_core::channel::wire::Packet;
use verbatim_core::channel::{self, ChannelConfig, Need, Place};
use verbatim_core::failure::Errno;
use verbatim_core::id::{ConnectionId, DeviceId, ListenerId, Ticket};
use verbatim_core::work::{Batch, Segment, Slot};
use verbatim_core::{
    Config, Engine, EngineConfig, Event, Input, ListenConfig, Refusal, Setup, Target,
};
use verbatim_rdma::backend::Report;
use verbatim_rdma::journal::Answer;

use super::talk::{Blocks, Talk, View};
use super::users::Word;
use super::{Exploration, Order};
use crate::Way;
use crate::check::{Breach, Checked, Output, contract, nothing_is_left};
use crate::world::{EndpointId, Profile, Resource, World};

pub(crate) const ACCEPTOR: usize = 0;
pub(crate) const CONNECTOR: usize = 1;
const PORT: u16 = 7471;

/// An engine and its user.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Party {
    pub checked: Checked,
    pub config: Config,
    pub buffer: Segment,
    pub connection: Option<ConnectionId>,
    pub listener: Option<ListenerId>,
    /// The engine has asked for these, and the executor has not started them yet.
    pub actions: VecDeque<(Ticket, Action)>,
    pub released: bool,
    /// On a channel.
    pub talk: Option<Talk>,
}

/// Stands for a fault in an engine, to test the checkers.
pub(crate) type Tamper<'a> = &'a dyn Fn(&Input<'_>, &mut Engine, &mut Output);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct State {
    pub profile: Profile,
    pub way: Way,
    pub order: Order,
    pub world: World,
    pub blocks: Blocks,
    pub endpoints: [EndpointId; 2],
    /// `None` once a party has nothing left, so that all the ways of getting there merge.
    pub parties: [Option<Rc<Party>>; 2],
    pub words: [VecDeque<Word>; 2],
    /// Whether each user has had all that it waited for.
    pub succeeded: [bool; 2],
    /// The party that has made a private move, and no public one since.
    pub floor: Option<usize>,
    /// Side by side: how often each has spoken, whether its queue pair has reached RTR, whether
    /// it will never again have one that works, and whether the side has been written off.
    pub said: [u8; 2],
    pub aimed: [bool; 2],
    pub spent: [bool; 2],
    pub gone: [bool; 2],
}

impl State {
    /// The acceptor listens, and the connector has just begun.
    pub fn new(search: Exploration, tamper: Tamper<'_>) -> Result<Self, Breach> {
        let (mut world, Exploration { device, way, order, channel, .. }) = (World::new(), search);
        let endpoints = [(); 2].map(|()| {
            let host = world.add_host([if channel {
                device.forbids_receiver_not_ready()
            } else {
                device
            }]);
            world.open(host)
        });
        let mut state = Self {
            profile: device.profile,
            way,
            order,
            parties: endpoints
                .map(|endpoint| Some(Rc::new(Party::new(&mut world, endpoint, search)))),
            world,
            blocks: Blocks::default(),
            endpoints,
            words: Default::default(),
            succeeded: [order == Order::SideBySide; 2],
            floor: None,
            said: [0; 2],
            aimed: [false; 2],
            spent: [false; 2],
            gone: [false; 2],
        };
        let host = endpoints[ACCEPTOR].host();
        let address = (state.world.places(host)[0].ip(host, true), PORT).into();
        let (setup, target) = match way {
            Way::Cm => (Some(Setup::Cm), Target::Cm(address)),
            Way::Carrier => (Some(Setup::Carrier), Target::Carrier(address)),
            Way::Bare | Way::BareWithProbe => (None, Target::Offer),
        };
        if let Some(setup) = setup {
            let config = Box::new(ListenConfig::new().setup(setup));
            state.feed(ACCEPTOR, &Input::Listen { address, config }, tamper)?;
            while state.next_action(ACCEPTOR).is_some() {
                state.start_action(ACCEPTOR, None, true);
                state.take_results(tamper)?;
            }
        }
        state.open(CONNECTOR, target, tamper)?;
        Ok(state)
    }

    pub fn party(&self, side: usize) -> Option<&Party> {
        self.parties[side].as_deref()
    }

    pub fn next_action(&self, side: usize) -> Option<&Action> {
        Some(&self.party(side)?.actions.front()?.1)
    }

    /// Runs the next action. Unless it is `answered`, its result stays in flight.
    pub fn start_action(&mut self, side: usize, doom: Option<Errno>, answered: bool) {
        let next = self.parties[side].as_mut().and_then(|it| Rc::make_mut(it).actions.pop_front());
        let Some((ticket, mut action)) = next else { return };
        if let Action::Register { memory: Memory::Operation(context), length, .. } = &mut action
            && let Some(Place::Block(block)) = Place::of(*context)
        {
            *context = self.blocks.allocate(side, block, *length);
        }
        if answered {
            self.world.execute(self.endpoints[side], ticket, action, doom);
        } else {
            self.world.submit(self.endpoints[side], ticket, action, doom);
            self.world.run_started(self.endpoints[side]);
        }
    }

    /// A result can be late on its way to the endpoint, so it need not wait there too. Nor does the
    /// carrier's news, which an endpoint hands to its engine as it reads it.
    pub fn take_results(&mut self, tamper: Tamper<'_>) -> Result<(), Breach> {
        for side in [ACCEPTOR, CONNECTOR] {
            while self.world.has_result(self.endpoints[side]) {
                self.poll(side, tamper)?;
            }
            while let Some(notice) = self.world.poll_carrier(self.endpoints[side]) {
                self.feed(side, &Input::Notice(notice), tamper)?;
            }
        }
        contract(&self.world)
    }

    pub fn poll(&mut self, side: usize, tamper: Tamper<'_>) -> Result<(), Breach> {
        let input = match self.world.poll(self.endpoints[side]) {
            Some(Report::Outcome(ticket, outcome)) => Input::Outcome { ticket, outcome },
            Some(Report::Notice(notice)) => Input::Notice(notice),
            _ => return Ok(()),
        };
        self.feed(side, &input, tamper).map(drop)
    }

    pub fn flush(
        &mut self,
        side: usize,
        doom: Option<Errno>,
        tamper: Tamper<'_>,
    ) -> Result<(), Breach> {
        if self.party(side).is_some_and(|party| party.checked.engine.channels_want_flush()) {
            self.feed(side, &Input::Channel(channel::Input::Flush), tamper)?;
        }
        let mut doom = doom.map(|errno| (0, errno));
        while let Some(Ok(Answer::Post(attempt, requests))) =
            self.feed(side, &Input::Flush, tamper)?
        {
            // Every request here has one segment.
            let slots: Vec<_> = requests.iter().map(|(it, row)| Slot::new(*it, row[0])).collect();
            let queue = slots[0].opcode().queue();
            let batch = Batch::new(attempt, queue, &slots);
            if let Err(partial) =
                self.world.post_in(self.endpoints[side], batch, doom.take(), &self.blocks)
            {
                let (taken, failure) = (partial.taken as u32, partial.failure);
                self.feed(side, &Input::PostFailed { attempt, queue, taken, failure }, tamper)?;
            }
        }
        Ok(())
    }

    /// Gives a party an input, serves the needs that follow, and lets its user react.
    pub fn feed(
        &mut self,
        side: usize,
        input: &Input<'_>,
        tamper: Tamper<'_>,
    ) -> Result<Option<Result<Answer, Refusal>>, Breach> {
        let Some(party) = self.parties[side].as_mut().map(Rc::make_mut) else { return Ok(None) };
        let (mut events, mut silent) = (Vec::<Event>::new(), Talk::default());
        let talk = party.talk.as_mut().unwrap_or(&mut silent);
        let mut view = View { side, blocks: &mut self.blocks, talk };
        let mut handle = |checked: &mut Checked, view: &mut View<'_>, input: &Input<'_>| {
            let output = checked
                .handle(input, view, &self.world, |engine, out| tamper(input, engine, out))?;
            party.actions.extend(output.actions);
            events.extend(output.events);
            Ok(output.reply)
        };
        let reply = handle(&mut party.checked, &mut view, input)?;
        while let Some(need) = party.checked.engine.need() {
            let bytes;
            let answer = match need {
                Need::Packet { block, offset, length, .. } => {
                    bytes = view.blocks.take(side, block, offset..offset + length);
                    channel::Input::Packet(Packet::new(&bytes))
                }
                _ => channel::Input::Advance,
            };
            handle(&mut party.checked, &mut view, &Input::Channel(answer))?.ok();
        }
        match reply {
            Ok(Answer::Connection(id)) => party.connection = Some(id),
            Ok(Answer::Listener(id)) => party.listener = Some(id),
            _ => {}
        }
        events.into_iter().try_for_each(|event| self.react(side, event, tamper))?;
        Ok(Some(reply))
    }

    /// Forgets each party that can do nothing more, or whose host is dead.
    pub fn tidy(&mut self) -> Result<(), Breach> {
        for side in [ACCEPTOR, CONNECTOR] {
            let (endpoint, Some(party)) = (self.endpoints[side], self.party(side)) else {
                continue;
            };
            let unreachable = party.connection.is_none() && !self.way.is_bare();
            let done = (party.released || unreachable) && party.listener.is_none();
            if !self.world.is_open(endpoint) {
                self.world.close(endpoint);
            } else if !done || !party.actions.is_empty() || self.world.has_notice(endpoint) {
                continue;
            } else if !party.checked.leak_reported() {
                use Resource::*;
                nothing_is_left(
                    &self.world,
                    endpoint.host(),
                    &[QueuePairs, CompletionQueues, CmIds, Sockets],
                )?;
            }
            if self.world.held(endpoint.host(), Resource::QueuePairs) == 0 {
                self.world.forget_past(endpoint);
                self.blocks.forget(side);
            }
            self.parties[side] = None;
            self.words[side].clear();
            self.floor.take_if(|floor| *floor == side);
        }
        Ok(())
    }
}

impl Party {
    fn new(world: &mut World, endpoint: EndpointId, search: Exploration) -> Self {
        let (host, device) = (endpoint.host(), DeviceId(0));
        let allocate = Action::AllocateDomain { device, protection: Protection::Private };
        let Ok(Done::Domain(domain)) = world.call(host, &allocate, None) else { unreachable!() };
        let (memory, key) = (Memory::Scratch, Access::Local.into());
        let register = Action::Register { domain, memory, length: 16, key };
        let Ok(Done::Region(region)) = world.call(host, &register, None) else { unreachable!() };

        let config = Config::new().send_depth(1).receive_depth(1).segments(1).inline(0).retries(0);
        let config = config.protection(Protection::Given { device, domain });
        let config = config.probe(search.way == Way::BareWithProbe);
        // A keepalive would go on for ever.
        let smallest = ChannelConfig::smallest().keepalive(None);
        Self {
            checked: Checked::new(Engine::new(EngineConfig::new(), host.0.into()), endpoint),
            config: if search.channel { config.channel(smallest) } else { config },
            buffer: Segment { address: region.address, length: 8, key: region.local_key },
            connection: None,
            listener: None,
            actions: VecDeque::new(),
            released: false,
            talk: search.channel.then(Talk::default),
        }
    }
}
