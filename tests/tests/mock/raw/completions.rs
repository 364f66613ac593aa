//! Completions that are stale, or that lie.

use verbatim_core::work::{Completion, Queue};
use verbatim_mock::{DeviceSpec, Fault, Habits, Profile};
use verbatim_rdma::{Cause, Config, Error, Opcode, Status, WorkError};

use super::scene::*;

#[test]
fn completions_left_by_a_destroyed_queue_pair_are_counted_and_reach_no_successor() -> Checked {
    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).habits(Habits::default()))?;
    let _keeps_the_queue = scene.link(0)?;
    let hasty = Config::new().receive_depth(200).drain_timeout(std::time::Duration::ZERO);
    let (old, _) = scene.link_with(hasty, Config::new().receive_depth(200), 200)?;
    let (number, requests) = (scene[old].info(old.connection)?.queue_pair, scene.posted(CLIENT));
    scene[old].remove(old.connection)?;
    // The client sees the disconnect's result, and starts the flush, but then polls no more.
    assert!(scene[old].poll_event().is_some() && scene[old].poll_busy().is_none());
    scene.network.advance_to(scene.network.now() + SECOND);
    scene.released(old)?;
    assert_eq!(scene.story(old).len(), 200);
    let left_behind = scene[old].counters().stale_completions;
    assert!(left_behind > 0);

    let (client, server) = scene.link(1)?;
    assert_eq!(scene[client].info(client.connection)?.queue_pair, number);
    // SAFETY: the request's queue pair is destroyed.
    assert!(unsafe {
        scene.hosts[CLIENT].inject_completion(Completion::new(requests[0].id, Status::SUCCESS))
    });
    scene.send(server, b"fresh", 0)?;
    assert_eq!(scene.contents(client, Opcode::Receive)?, b"fresh");
    assert_eq!(scene[client].counters().stale_completions, left_behind + 1);
    scene.finish()
}

#[test]
fn a_batch_whose_first_entry_failed_with_junk_is_processed_whole() -> Checked {
    let mut scene = Scene::new(Profile::InfiniBand)?;
    let ((broken, _), (healthy, peer)) = (scene.link(2)?, scene.link(2)?);
    let (host, status) = (scene.hosts[CLIENT].id(), Status::LOCAL_PROTECTION);
    // The mock scrambles all of a failed completion but its id and status.
    scene.network.strike(Fault::WorkError { host, nth: 0, queue: Queue::Receive, status });
    scene.send(peer, b"one", 0).and(scene.send(peer, b"two", 0))?;
    scene.run_alone(SERVER);

    let failed = scene.done(broken, Opcode::Receive)?;
    assert_eq!(
        (failed.context, failed.result, failed.buffers.len()),
        (0, Err(WorkError::Failed(status)), 0)
    );
    let (error, buffers) =
        scene[broken].receive(broken.connection, failed.buffers, 0).unwrap_err().into_parts();
    assert!(Error::is_ended(&error) && buffers.capacity() == 4096);
    drop(buffers);
    assert_eq!(scene.ended(broken)?, Cause::WorkFailed { opcode: Opcode::Receive, status });
    assert_eq!(scene.done(broken, Opcode::Receive)?.result, Err(WorkError::Flushed));
    assert_eq!(scene.contents(healthy, Opcode::Receive)?, b"one");
    assert_eq!(scene.contents(healthy, Opcode::Receive)?, b"two");
    scene.finish()
}
