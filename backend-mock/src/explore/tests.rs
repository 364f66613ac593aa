//! The search by sides is held against the plain one, which takes nothing apart.

use verbatim_core::Event;

use super::state::{State, Tamper};
use super::{Exploration, sides, together};
use crate::{Profile, Promise, Way};

/// Says how many states of an engine, with its checkers and its user, were compared.
fn compare(search: Exploration) -> usize {
    let honest: Tamper<'_> = &|_, _, _| {};
    let (mut plain, mut split) = (together::Search::new(honest), sides::Search::new(honest));
    plain.run(&State::new(search, honest).unwrap(), search.budget).unwrap();
    split.run(State::new(search.side_by_side(), honest).unwrap(), search.budget).unwrap();
    let missed = plain.parties.iter().filter(|party| !split.has_seen(**party)).count();
    assert_eq!(missed, 0, "of {} in {search:?}", plain.parties.len());
    plain.parties.len()
}

#[test]
fn a_search_by_sides_reaches_every_state_of_an_engine_that_the_plain_one_does() {
    assert!(compare(Exploration::new(Profile::Roce, Way::Bare).faults(0).closes(1)) > 100);
    assert!(compare(Exploration::new(Profile::Iwarp, Way::Cm).faults(0).closes(0)) > 50);
}

#[test]
#[ignore = "long"]
fn it_does_so_with_a_fault_or_a_close_for_every_profile_and_way() {
    for (profile, way) in Way::combinations() {
        let search = Exploration::new(profile, way);
        let states = [search.faults(0).closes(1), search.faults(1).closes(0).prompt()].map(compare);
        println!("{profile}, {way}: {states:?}");
    }
}

#[test]
fn a_search_by_sides_finds_a_fault_in_an_engine_and_gives_the_path_to_it() {
    let search = Exploration::new(Profile::Roce, Way::Bare).side_by_side().faults(0).closes(0);
    let found = search.run_with(&|_, _, output| {
        output.events.retain(|it| !matches!(it, Event::Completed { result: Ok(_), .. }));
    });
    let found = found.expect_err("the fault goes unnoticed");
    assert_eq!(found.breach.promise, Promise::Operations, "{found}");
    assert!(found.path.iter().any(|step| step == "the peer moves"), "{found}");
}
