//! A trace as a backend.

use std::io::Cursor;
use std::time::Duration;

use verbatim_mock::Fault;
use verbatim_mock::replay::{Error, Player, play};
use verbatim_rdma::Endpoint;
use verbatim_rdma::failure::{Call, Errno};

use super::{CLIENT, PLAIN, Plot, Program, SERVER, Scene, line_of, plots, trace};

fn run(plot: Plot, side: usize, player: Player) -> Vec<String> {
    let mut endpoint = Endpoint::new(player).unwrap();
    let mut program = Program::start(plot, side, &mut endpoint);
    while !program.finished {
        if let Some(event) = endpoint.wait(None) {
            program.handle(&mut endpoint, event);
        }
    }
    program.log
}

fn played(trace: &str, plot: Plot, side: usize) -> Result<Vec<String>, Error> {
    play(Cursor::new(trace.to_owned()), |player| run(plot, side, player))
}

#[test]
fn a_program_meets_the_recorded_peer_again_on_either_side() {
    for plot in plots().map(|plot| Plot { payloads: true, ..plot }) {
        for ((trace, log), side) in Scene::new(plot).finish().into_iter().zip([CLIENT, SERVER]) {
            assert_eq!(played(&trace, plot, side).unwrap(), log);
        }
    }
}

#[test]
fn without_payloads_messages_arrive_as_zeros() {
    for plot in [PLAIN, Plot { channel: true, ..PLAIN }] {
        assert_eq!(played(&trace(plot), plot, CLIENT).unwrap()[1], r"\x00".repeat(18));
    }
}

#[test]
fn a_failed_call_a_failed_post_and_a_crashed_peer_play_as_they_happened() {
    type Trouble = fn(&mut Scene);
    let troubles: [(Trouble, &str); 4] = [
        (|it| it.hosts[CLIENT].fail(Call::ModifyQp, 1, Errno::EIO), "ibv_modify_qp failed"),
        (|it| it.hosts[CLIENT].fail(Call::PostSend, 1, Errno::ENOMEM), "ibv_post_send failed"),
        (|it| it.hosts[CLIENT].delay(Call::CreateQp, 0, Duration::from_secs(99)), "deadline"),
        (
            |scene| {
                scene.until(|client| client.heard == 1);
                scene.network.strike(Fault::Crash(scene.hosts[SERVER].id()));
            },
            "",
        ),
    ];
    let plot = Plot { payloads: true, channel: true, ..PLAIN };
    for (trouble, words) in troubles {
        let mut scene = Scene::new(plot);
        trouble(&mut scene);
        let [(trace, log), _] = scene.finish();
        assert!(log.len() < 5 && log.last().unwrap().contains(words), "{log:?}");
        assert_eq!(played(&trace, plot, CLIENT).unwrap(), log);
    }
}

#[test]
fn when_a_trace_is_cut_off_the_device_is_lost() {
    let trace = trace(PLAIN);
    for mark in ["\"CreateQueuePair\"", "\"Completed\""] {
        let cut: String =
            trace.split_inclusive('\n').take(line_of(&trace, mark) as usize).collect();
        let log = played(&cut, PLAIN, CLIENT).unwrap();
        assert!(log.last().unwrap().contains("device"), "{log:?}");
    }
}

#[test]
fn a_program_that_does_something_else_ends_and_is_told_where() {
    let trace = trace(PLAIN);
    let hasty =
        |player: Player| run(Plot { rounds: 1, ..PLAIN }, CLIENT, player.patience(Duration::ZERO));
    let Err(Error::Diverged(other)) = play(Cursor::new(trace.clone()), hasty) else { panic!() };
    assert_eq!(other.recorded, "a receive is posted");
    assert!(other.replayed.contains("Disconnect"), "{other}");

    let Err(Error::Diverged(idle)) = play(Cursor::new(trace.clone()), drop) else { panic!() };
    assert_eq!((idle.line, &*idle.replayed), (line_of(&trace, "CreateId"), "the program ended"));
}
