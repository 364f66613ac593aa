//! Tokens, deadlines, and buffers that must outlast them.

use verbatim_mock::{Kind, Profile};
use verbatim_rdma::{
    Access, CancelToken, Cause, Config, Event, Interruption, Opcode, RetryPolicy, State, WorkError,
    await_event,
};

use super::scene::*;

#[test]
fn the_buffer_of_a_read_that_timed_out_is_withheld_until_the_read_lands() -> Checked {
    for &profile in Profile::ALL {
        let mut scene = Scene::new(profile)?;
        let (client, server) = scene.link(0)?;
        let region = scene.domain(server)?.expose(4, Access::RemoteRead)?;
        region.copy_in(0, b"late")?;
        let pool = scene.domain(client)?.pool(4, 1)?;
        scene.hold(&[Kind::Acknowledge, Kind::Deliver]);
        let read = scene[client].read(client.connection, pool.allocate()?, region.remote(), 3)?;
        let deadline = scene.network.now() + 5 * MS;
        scene[client].set_deadline(read, deadline)?;

        let reason =
            await_event!(scene, CLIENT, Event::Interrupted { context: 3, reason, .. } => reason)?;
        assert_eq!((reason, scene.network.now()), (Interruption::TimedOut, deadline));
        scene.run_for(SECOND)?;
        assert!(pool.allocate().is_err() && scene.story(client).is_empty());
        scene.network.release();
        assert_eq!(scene.contents(client, Opcode::Read)?, b"late");
        assert_eq!(pool.available(), 1);
        drop((pool, region));
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn one_token_cancels_connects_and_operations_and_each_ends_once() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(0)?;
    let (token, target) = (CancelToken::new(), scene.target.clone());
    let connection = scene[CLIENT].connect_cancellable(target, Config::new(), &token)?;
    let posted = scene.receive(client, 8, 1)?;
    let unposted = scene.send(client, b"never", 2)?;
    for operation in [posted, unposted] {
        scene[client].tie(operation, &token)?;
    }
    assert_eq!(token.pending(), 3);
    token.cancel();
    token.cancel();

    let reason = Interruption::Cancelled;
    assert_eq!(scene.ended(End { node: CLIENT, connection })?, Cause::Cancelled);
    let done = scene.done(client, Opcode::Send)?;
    assert_eq!(
        (done.result, done.buffers.len()),
        (Err(WorkError::Interrupted { reason, posted: false }), 5)
    );
    assert_eq!(scene.story(client), ["Interrupted"]);
    scene[client].close(client.connection)?;
    assert_eq!(
        scene.done(client, Opcode::Receive)?.result,
        Err(WorkError::Interrupted { reason, posted: true })
    );
    assert!(scene.posted(CLIENT).iter().all(|request| request.opcode == Opcode::Receive));
    drop(done);
    scene.finish()
}

#[test]
fn work_whose_token_is_already_cancelled_never_starts() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(2)?;
    let (token, target) = (CancelToken::new(), scene.target.clone());
    token.cancel();
    scene.actions(CLIENT);
    let connection = scene[CLIENT].connect_cancellable(target, Config::new(), &token)?;
    assert_eq!(scene.ended(End { node: CLIENT, connection })?, Cause::Cancelled);
    assert_eq!(scene.actions(CLIENT), []);

    scene.send(client, b"before", 0)?;
    let withdrawn = scene.send(client, b"never", 1)?;
    scene.send(client, b"after", 2)?;
    scene[client].tie(withdrawn, &token)?;
    assert_eq!(scene.contents(server, Opcode::Receive)?, b"before");
    assert_eq!(scene.contents(server, Opcode::Receive)?, b"after");
    for (context, succeeded) in [(1, false), (0, true), (2, true)] {
        let done = scene.done(client, Opcode::Send)?;
        assert_eq!((done.context, done.result.is_ok()), (context, succeeded));
    }
    scene.finish()
}

#[test]
fn finished_work_leaves_nothing_in_its_token_and_a_later_cancel_touches_nothing() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (token, target, nowhere) =
        (CancelToken::new(), scene.target.clone(), scene.hosts[SERVER].address(9));
    scene[CLIENT].connect_cancellable(nowhere, Config::new(), &token)?;
    let connection = scene[CLIENT].connect_cancellable(target, Config::new(), &token)?;
    scene.play(10 * MS)?;
    assert_eq!(token.pending(), 0);

    let client = End { node: CLIENT, connection };
    let server = End {
        node: SERVER,
        connection: await_event!(scene, SERVER, Event::Ready { connection, .. } => connection)?,
    };
    scene.receive(server, 8, 0)?;
    let finished = scene.send(client, b"done", 0)?;
    scene[client].tie(finished, &token)?;
    scene.contents(client, Opcode::Send)?;
    // This one has the finished operation's place in the endpoint's table.
    scene.receive(client, 8, 0)?;
    scene[client].tie(finished, &token)?;
    assert_eq!(token.pending(), 0);

    token.cancel();
    scene[client].cancel(finished)?;
    scene.run_for(MS)?;
    assert_eq!(scene.story(client), ["Ready"]);
    scene.finish()
}

#[test]
fn a_cancel_during_backoff_ends_the_retries() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (token, nowhere) = (CancelToken::new(), scene.hosts[SERVER].address(9));
    let connection = scene[CLIENT].connect_cancellable(
        nowhere,
        Config::new().retry(RetryPolicy::new()),
        &token,
    )?;
    let client = End { node: CLIENT, connection };
    scene.play(10 * MS)?;
    assert_eq!(scene.story(client), ["Ended", "Released"]);
    assert_eq!(scene[client].state(connection)?, State::Init);
    token.cancel();
    assert_eq!(scene.ended(client)?, Cause::Cancelled);
    scene.play(20 * SECOND)?;
    assert_eq!(scene.story(client), ["Released"]);
    scene.finish()
}
