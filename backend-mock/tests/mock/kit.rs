//! The kit finds what it should, and says how to repeat it.

use std::any::Any;
use std::time::Duration;

use verbatim_mock::sim::{Node, NodeId, Plan, Program, ProgramResult, Simulation, Trouble};
use verbatim_mock::{Profile, Promise, Way, scenarios};
use verbatim_rdma::{Config, Event, Target};

type Script = fn(&mut Node, Event) -> Result<bool, Box<dyn std::error::Error>>;

/// Starts a bare connection, and hands each event to a function that says whether it is finished.
struct Scripted(Script, bool);

impl Program for Scripted {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        node.connect(Target::Offer, Config::new().send_depth(1).receive_depth(1))?;
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        self.1 |= self.0(node, event)?;
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.1
    }
}

fn alone(script: Script) -> Simulation {
    Simulation::new(move |scene| {
        let host = scene.host(Profile::Roce);
        scene.spawn(&host, move || Scripted(script, false));
    })
}

/// Waits for a `Setup` that an early failure never gives.
fn optimist() -> Simulation {
    alone(|_, event| Ok(matches!(event, Event::Setup { .. })))
}

#[test]
fn a_program_that_never_finishes_is_found_and_shrunk_to_one_trouble() {
    let simulation = optimist().troubles(&[Trouble::FailCall, Trouble::StaleEvent]);
    let failure = simulation.seeds(0..100).unwrap_err();
    assert_eq!(failure.breach.promise, Promise::Completion);
    assert_eq!(failure.plan.to_string().matches('@').count(), 1, "{failure}");
    assert!(failure.plan.to_string().contains(",calm,fail@0/"), "{failure}");

    let text = failure.to_string();
    assert!(text.starts_with(&format!("seed {} fails", failure.plan.seed())), "{text}");
    assert!(text.contains("ibv_get_device_list failed"), "{text}");
    let test = "--exact kit::a_program_that_never_finishes_is_found_and_shrunk_to_one_trouble";
    assert!(
        text.ends_with(test) && text.contains(&format!("VERBATIM_PLAN={} cargo", failure.plan))
    );
    let again = simulation.run(&failure.plan.to_string().parse().unwrap()).unwrap_err();
    assert_eq!(again, failure);
}

#[test]
fn the_plan_in_the_environment_takes_the_place_of_the_seeds() {
    if let Ok(expected) = std::env::var("EXPECTED_RUNS") {
        let runs = optimist().troubles(&[]).seeds(0..5).map_or(0, |summary| summary.runs());
        return assert_eq!(runs.to_string(), expected);
    }
    for (plan, runs) in [("3,rough", "1"), ("3,fail@0/0/0", "0"), ("nonsense", "0")] {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "kit::the_plan_in_the_environment_takes_the_place_of_the_seeds"]);
        let output = child.env("VERBATIM_PLAN", plan).env("EXPECTED_RUNS", runs).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{plan}: {output:?}");
    }
}

#[test]
fn a_sweep_and_fuzz_bytes_find_it_too() {
    assert_eq!(
        optimist().sweep(Trouble::FailCall).unwrap_err().breach.promise,
        Promise::Completion
    );
    assert!(optimist().fuzz(&[]).is_ok());
    assert!(optimist().fuzz(&[0, 0, 3, 0, 0, 0, 0, 0]).is_err());
}

#[test]
fn an_error_a_panic_and_a_final_check_each_fail_the_run() {
    let checked = Simulation::new(|scene| scene.finally(|| Err("the sum is wrong".into())));
    let failing = [
        (alone(|_, _| Err("no luck".into())), "node 0: no luck"),
        (alone(|_, _| panic!("no luck")), "a panic: no luck"),
        (checked, "at the end: the sum is wrong"),
    ];
    for (simulation, detail) in failing {
        let breach = simulation.run(&Plan::calm(0)).unwrap_err().breach;
        assert_eq!((breach.promise, &*breach.detail), (Promise::Program, detail));
    }
}

#[test]
fn a_buffer_that_a_program_loses_is_found() {
    let simulation = alone(|_, event| {
        if let Event::Setup { domain, .. } = event {
            std::mem::forget(domain.allocate(1)?);
        }
        Ok(true)
    });
    assert_eq!(simulation.run(&Plan::calm(0)).unwrap_err().breach.promise, Promise::Resources);
}

#[test]
fn a_program_that_spins_is_stopped() {
    let simulation = alone(|node, _| {
        let now = node.now();
        node.set_timer(0, now);
        Ok(false)
    });
    let failure = simulation.max_steps(500).run(&Plan::calm(0)).unwrap_err();
    assert!(failure.breach.detail.contains("over 500 steps"), "{failure}");
}

#[test]
fn the_side_channel_keeps_its_order_and_waits_out_a_partition() {
    struct Pen(Option<NodeId>, Vec<u8>);
    impl Program for Pen {
        fn start(&mut self, node: &mut Node) -> ProgramResult {
            self.0.into_iter().for_each(|to| (0..3_u8).for_each(|number| node.tell(to, number)));
            Ok(())
        }

        fn event(&mut self, _: &mut Node, _: Event) -> ProgramResult {
            Ok(())
        }

        fn message(&mut self, node: &mut Node, _: NodeId, message: Box<dyn Any>) -> ProgramResult {
            assert!(node.now().as_nanos() >= 1_000_000_000);
            self.1.push(*message.downcast().unwrap());
            Ok(())
        }

        fn is_finished(&self) -> bool {
            self.0.is_some() || self.1 == [0, 1, 2]
        }
    }
    let simulation = Simulation::new(|scene| {
        let hosts = [scene.host(Profile::Roce), scene.host(Profile::Roce)];
        let reader = scene.spawn(&hosts[0], || Pen(None, Vec::new()));
        scene.spawn(&hosts[1], move || Pen(Some(reader), Vec::new()));
    });
    simulation.run(&Plan::calm(0).with(Trouble::Partition, 0, 0, Duration::from_secs(1))).unwrap();
}

#[test]
fn one_seed_gives_one_trace_and_another_seed_another() {
    let trace = |seed| {
        let simulation = scenarios::transfer(Profile::Roce, Way::Carrier);
        simulation.trace(&simulation.plan(seed))
    };
    assert_eq!(trace(5), trace(5));
    assert_ne!(trace(5), trace(6));
}

#[test]
fn text_that_is_no_plan_is_refused_and_named() {
    let plan: Plan = "7,rough,crash@42/1/300000,=00ff".parse().unwrap();
    assert_eq!(plan.to_string(), "7,rough,crash@42/1/300000,=00ff");
    for part in ["", "fast", "crash@1", "melt@1/1/1", "crash@1/99999/1", "=0", "=é0", "\x1b[2J"] {
        let error = format!("7,{part}").parse::<Plan>().unwrap_err().to_string();
        assert!(error.starts_with(&format!("{part:?} is no part")), "{error}");
    }
}
