//! The search that takes one side at a time.
//!
//! Most states of two engines differ only in how far each has come with business of its own, so
//! their number is a product. Here a state is one side's own part and the *middle*, which is all that
//! both can see. Each change that a side makes to a middle is noted, and then also happens to every
//! state of the other side that has that middle. So the number of states is a sum.
//!
//! Every path of the two together is found in this way, as each side sees it. So are some that cannot
//! happen, since the peer may go on as if it had reached a middle by another path. So the middle
//! also remembers enough of the past to keep it from saying anything twice, or out of turn.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use verbatim_core::Step;

use super::print::Printer;
use super::state::{ACCEPTOR, CONNECTOR, Party, State, Tamper};
use super::{Budget, Cost, Counterexample, Explored, Move};
use crate::world::Private;
use crate::{Breach, Promise};

/// Values by number, each kept once.
struct Table<T> {
    values: Vec<T>,
    numbers: HashMap<u128, u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Hash> Table<T> {
    fn number(&mut self, value: T, printer: &mut Printer) -> u32 {
        *self.numbers.entry(printer.print(&value)).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    party: u32,
    private: u32,
    middle: u32,
}

/// A visit to a place, by the `step`-th move of an earlier visit or by a change of the peer's.
#[derive(Clone, Copy)]
struct Visit {
    place: Place,
    budget: Budget,
    from: Option<u32>,
    step: Option<u8>,
}

#[derive(Default)]
struct Side {
    visits: Vec<Visit>,
    /// The budgets with which each place has been, or need not be, visited.
    seen: HashMap<Place, u16>,
    /// By the middle: the visits that have it, and what the peer has made of it.
    present: HashMap<u32, Vec<u32>>,
    changes: HashMap<u32, Vec<(u32, Cost)>>,
    known: HashSet<(u32, u32, Cost)>,
}

pub(super) struct Search<'a> {
    tamper: Tamper<'a>,
    printer: Printer,
    parties: Table<Option<Rc<Party>>>,
    privates: Table<Private>,
    middles: Table<State>,
    /// By the middle: the fingerprint of what each side shows there.
    faces: Vec<[u128; 2]>,
    /// What a move that looks at nothing else has made of a party, its private part and its face.
    inward: HashMap<(u32, u32, u128, Move), (u32, u32)>,
    sides: [Side; 2],
    /// Large budgets go first, since they cover the small ones.
    waiting: BTreeMap<Budget, Vec<(usize, Visit)>>,
    ancestors: Vec<Place>,
    explored: Explored,
}

impl<'a> Search<'a> {
    pub fn new(tamper: Tamper<'a>) -> Self {
        Self {
            tamper,
            printer: Printer::default(),
            parties: Table::default(),
            privates: Table::default(),
            middles: Table::default(),
            faces: Vec::new(),
            inward: HashMap::new(),
            sides: Default::default(),
            waiting: BTreeMap::new(),
            ancestors: Vec::new(),
            explored: Explored::default(),
        }
    }

    pub fn run(&mut self, mut state: State, budget: Budget) -> Result<Explored, Counterexample> {
        let owns = [ACCEPTOR, CONNECTOR].map(|side| self.take_own(&mut state, side, None));
        let middle = self.number_middle(state);
        for (side, (party, private)) in owns.into_iter().enumerate() {
            let place = Place { party, private, middle };
            self.put_off(side, Visit { place, budget, from: None, step: None });
        }
        while let Some(mut largest) = self.waiting.last_entry() {
            match largest.get_mut().pop() {
                Some((side, visit)) => self.visit(side, visit)?,
                None => drop(largest.remove()),
            }
        }
        self.explored.states = self.sides.iter().map(|side| side.seen.len() as u64).sum();
        Ok(self.explored)
    }

    #[cfg(test)]
    pub fn has_seen(&self, party: u128) -> bool {
        self.parties.numbers.contains_key(&party)
    }

    /// `before` saves the work of numbering a party that has not changed.
    fn take_own(&mut self, state: &mut State, side: usize, before: Option<u32>) -> (u32, u32) {
        let party = state.parties[side].take();
        let address = |party: &Option<Rc<Party>>| party.as_ref().map(Rc::as_ptr);
        let same = |it: &u32| address(&self.parties.values[*it as usize]) == address(&party);
        let party =
            before.filter(same).unwrap_or_else(|| self.parties.number(party, &mut self.printer));
        let private = state.world.take_private(state.endpoints[side], state.spent[1 - side]);
        (party, self.privates.number(private, &mut self.printer))
    }

    fn number_middle(&mut self, middle: State) -> u32 {
        let number = self.middles.number(middle, &mut self.printer);
        if let Some(new) = self.middles.values.get(self.faces.len()) {
            self.faces.push(
                new.endpoints
                    .map(|it| self.printer.print(&(new.world.face(it), new.spent, new.gone))),
            );
        }
        number
    }

    fn state_at(&self, side: usize, place: Place) -> State {
        let mut state = self.middles.values[place.middle as usize].clone();
        state.parties[side] = self.parties.values[place.party as usize].clone();
        state.world.put_private(self.privates.values[place.private as usize].clone());
        state
    }

    /// Before all else, a side takes out of the middle what its peer has forgotten.
    fn moves(&self, side: usize, place: Place, state: &State) -> Vec<(Move, Cost)> {
        let middle = &self.middles.values[place.middle as usize];
        let shown = middle.world.queue_pair_works(state.endpoints[side]).is_some();
        if shown && state.spent[1 - side] {
            vec![(Move::Pass, Cost::Free)]
        } else {
            state.moves_of(side)
        }
    }

    fn put_off(&mut self, side: usize, visit: Visit) {
        let seen = self.sides[side].seen.get(&visit.place);
        if seen.is_none_or(|seen| seen & visit.budget.bits().0 == 0) {
            self.waiting.entry(visit.budget).or_default().push((side, visit));
        }
    }

    /// Follows the side's free moves at once, so that a loop of them shows.
    fn visit(&mut self, side: usize, visit: Visit) -> Result<(), Counterexample> {
        let (Visit { place, budget, .. }, own) = (visit, &mut self.sides[side]);
        if !budget.mark(own.seen.entry(place).or_default()) {
            if self.ancestors.contains(&place) {
                let breach = Promise::Progress.broken("this path can go round for ever");
                return Err(self.explain(side, visit, breach));
            }
            return Ok(());
        }
        let number = own.visits.len() as u32;
        own.visits.push(visit);
        own.present.entry(place.middle).or_default().push(number);
        for change in own.changes.get(&place.middle).cloned().unwrap_or_default() {
            self.follow_peer(side, number, change);
        }

        let state = self.state_at(side, place);
        let moves = self.moves(side, place, &state);
        if moves.iter().all(|(_, cost)| *cost != Cost::Free) {
            state.check_end().map_err(|breach| self.explain(side, visit, breach))?;
        }
        self.ancestors.push(place);
        self.explored.depth = self.explored.depth.max(self.ancestors.len());
        for (index, (step, cost)) in moves.into_iter().enumerate() {
            let Some(budget) = budget.after(cost) else { continue };
            let mut next = Visit { place, budget, from: Some(number), step: Some(index as u8) };
            match self.make(side, (place, &state), step, cost) {
                Ok(place) => next.place = place,
                Err(breach) => return Err(self.explain(side, next, breach)),
            }
            if cost == Cost::Free { self.visit(side, next)? } else { self.put_off(side, next) }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn make(
        &mut self,
        side: usize,
        (from, before): (Place, &State),
        step: Move,
        cost: Cost,
    ) -> Result<Place, Breach> {
        self.explored.moves += 1;
        let inward = before
            .is_inward(step)
            .then(|| (from.party, from.private, self.faces[from.middle as usize][side], step));
        if let Some(&(party, private)) = inward.and_then(|it| self.inward.get(&it)) {
            return Ok(Place { party, private, ..from });
        }
        let (mut state, peer) = (before.clone(), 1 - side);
        state.make(step, self.tamper)?;
        state.said[side] += u8::from(state.inbound(peer) > before.inbound(peer));
        state.aimed[side] |= state.world.queue_pair_is_aimed(state.endpoints[side]);
        state.spent[side] |= state.is_spent(side);
        let leaves = state.has_left(side);
        let (party, private) = self.take_own(&mut state, side, Some(from.party));

        // The peer hears of this move, and then this side forgets what can no longer matter to it.
        let watched = !state.gone[peer];
        let forgets = leaves || state.spent[side] != before.spent[side];
        if watched && forgets {
            let mut shown = state.clone();
            if leaves {
                shown.write_off(side, false);
            }
            let shown = self.number_middle(shown);
            self.show(peer, from.middle, (shown, cost));
        }
        if leaves {
            state.write_off(peer, true);
        } else if forgets {
            state.world.overlook_queue_pair(state.endpoints[peer]);
        }
        if state.gone[peer] {
            (state.said, state.aimed, state.spent[side]) = ([0; 2], [false; 2], true);
        }
        let middle = self.number_middle(state);
        if watched && !forgets {
            self.show(peer, from.middle, (middle, cost));
        }
        if middle == from.middle && !forgets && self.parties.values[party as usize].is_some() {
            self.inward.extend(inward.map(|it| (it, (party, private))));
        }
        Ok(Place { party, private, middle })
    }

    /// Tells `side` that its peer can turn one middle into another.
    fn show(&mut self, side: usize, from: u32, change @ (to, cost): (u32, Cost)) {
        let own = &mut self.sides[side];
        if from != to && own.known.insert((from, to, cost)) {
            own.changes.entry(from).or_default().push(change);
            for visit in own.present.get(&from).cloned().unwrap_or_default() {
                self.follow_peer(side, visit, change);
            }
        }
    }

    fn follow_peer(&mut self, side: usize, from: u32, (middle, cost): (u32, Cost)) {
        let Visit { place, budget, .. } = self.sides[side].visits[from as usize];
        let (place, Some(budget)) = (Place { middle, ..place }, budget.after(cost)) else { return };
        self.put_off(side, Visit { place, budget, from: Some(from), step: None });
    }

    fn explain(&self, side: usize, mut visit: Visit, breach: Breach) -> Counterexample {
        let mut path = Vec::new();
        while let Some(from) = visit.from.map(|it| self.sides[side].visits[it as usize]) {
            let state = self.state_at(side, from.place);
            path.push(match visit.step {
                Some(step) => {
                    state.describe(self.moves(side, from.place, &state)[usize::from(step)].0)
                }
                None => "the peer moves".into(),
            });
            visit = from;
        }
        path.reverse();
        Counterexample { breach, path }
    }
}

impl State {
    /// How much is on its way to a side.
    fn inbound(&self, side: usize) -> usize {
        self.world.inbound(self.endpoints[side].host()) + self.words[side].len()
    }

    fn is_tearing_down(&self, side: usize) -> bool {
        self.party(side).is_none_or(|party| {
            let machine = party.connection.and_then(|id| party.checked.engine.connection(id));
            machine.is_some_and(|it| it.step().is_some_and(Step::is_teardown))
        })
    }

    fn is_spent(&self, side: usize) -> bool {
        let works = self.world.queue_pair_works(self.endpoints[side]);
        works.map_or_else(|| self.is_tearing_down(side), |works| !works)
    }

    /// Whether a side has had its last dealings with the other. Users who carry descriptors can
    /// still be spoken to.
    fn has_left(&self, side: usize) -> bool {
        let listens = self.way.is_bare() && self.party(side).is_some();
        !listens && self.is_tearing_down(side) && self.world.is_out_of_reach(self.endpoints[side])
    }

    /// Forgets a side that is in the middle only. What it has sent still arrives, unless it `crashed`.
    pub fn write_off(&mut self, side: usize, crashed: bool) {
        self.world.write_off(self.endpoints[side], crashed);
        (self.gone[side], self.spent[side]) = (true, true);
        (self.said, self.aimed) = Default::default();
        self.words[side].clear();
        if crashed {
            self.words[1 - side].clear();
        }
    }
}
