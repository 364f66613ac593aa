//! Async code under the simulator: its clock, its crashes, and whom a message wakes.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use verbatim_mock::sim::{AsyncNode, Mark, Plan, ProgramResult, Scene, Simulation};
use verbatim_mock::{Fault, Mock, MockHost, Profile, Promise, scenarios};
use verbatim_rdma::calls::{CallConfig, CallError, Request, Stop};
use verbatim_rdma::channel::Filter;
use verbatim_rdma::device::DeviceEvent;
use verbatim_rdma::tokio::{Channel, Error};
use verbatim_rdma::{Config, ListenConfig};

fn calm(build: impl Fn(&mut Scene) + 'static) {
    Simulation::new(build).run(&Plan::calm(0)).unwrap();
}

fn alone<F: Future<Output = ProgramResult> + 'static>(
    main: fn(AsyncNode, MockHost) -> F,
) -> Simulation {
    Simulation::new(move |scene| {
        let host = scene.host(Profile::Roce);
        scene.client(&host.clone(), move |node| main(node, host.clone()));
    })
}

#[test]
fn tokios_clock_is_the_networks_and_a_timer_is_never_early_nor_over_a_sixteenth_late() {
    let simulation = alone(|_, host| async move {
        let origin = Instant::now();
        for millis in [1, 5, 10_000, 2, 600_000, 3, 0] {
            let (start, time) = (Instant::now(), Duration::from_millis(millis));
            tokio::spawn(sleep(time)).await?;
            assert!(
                (time..=time + time / 16).contains(&start.elapsed()),
                "{:?} for {time:?}",
                start.elapsed()
            );
            assert_eq!(origin.elapsed(), host.network().now().since(verbatim_rdma::Instant::ZERO));
        }
        let spinning = async {
            loop {
                tokio::task::yield_now().await
            }
        };
        assert!(timeout(Duration::from_millis(3), spinning).await.is_err());
        Ok(())
    });
    simulation.run(&Plan::calm(0)).unwrap();
}

#[test]
fn a_task_that_panics_unseen_a_hang_and_a_run_that_does_not_repeat_are_each_named() {
    let failure = |simulation: Simulation| simulation.run(&Plan::calm(0)).unwrap_err().breach;
    let panicked = failure(alone(|_, _| async {
        tokio::spawn(async { panic!("in a task") });
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }));
    assert!(panicked.detail.contains("in a task") && !panicked.detail.contains("then passed"));
    assert_eq!(failure(alone(|_, _| std::future::pending())).promise, Promise::Completion);

    thread_local!(static FIRST: Cell<bool> = const { Cell::new(true) });
    let fickle =
        failure(alone(|_, _| async { if FIRST.take() { Err("once".into()) } else { Ok(()) } }));
    assert!(fickle.detail.contains("then passed"));
}

#[test]
fn a_peer_comes_and_goes() {
    calm(|scene| {
        let (server, client, boots) =
            (scene.host(Profile::Roce), scene.host(Profile::Roce), Rc::new(Cell::new(0)));
        let address = server.address(7471);
        scene.server(&server, move |node| {
            boots.set(boots.get() + 1);
            let boot = boots.get();
            async move {
                let listener = node.endpoint().listen(address, ListenConfig::new()).await?;
                let mut requests = listener.accept(Config::new()).await?.serve(CallConfig::new())?;
                while let Some(call) = requests.next().await {
                    call.answer(vec![boot]).await?;
                }
                Ok(())
            }
        });
        scene.client(&client, move |node| {
            let server = server.clone();
            async move {
                for boot in 1..=2 {
                    sleep(Duration::from_millis(1)).await;
                    let channel = node.endpoint().connect(address, Config::new()).await?;
                    assert_eq!(channel.call(Request::new(0, Vec::new())).await?.into_vec(), [boot]);
                    node.crash(&server);
                    let lost = channel.call(Request::new(0, Vec::new())).await.unwrap_err();
                    assert_eq!(lost, Error::Call(CallError::Unknown(Stop::Broke)));
                    node.bounce(&server);
                }
                node.crash(&server);
                Ok(())
            }
        });
    });
}

#[test]
fn every_listener_for_device_events_gets_each() {
    let simulation = alone(|node, host| async move {
        let watchers = [(); 2].map(|()| node.endpoint().device_events());
        let _listener = node.endpoint().listen(host.address(7471), ListenConfig::new()).await?;
        node.strike(Fault::PortDown { host: host.id(), device: 0 });
        node.strike(Fault::PortUp { host: host.id(), device: 0 });
        for mut watcher in watchers {
            let events = [watcher.next().await?.1, watcher.next().await?.1];
            assert_eq!(events, [DeviceEvent::PortDown(1), DeviceEvent::PortUp(1)]);
        }
        Ok(())
    });
    simulation.run(&Plan::calm(0)).unwrap();
}

/// How often `tasks` tasks are polled in all, when each waits for one message.
fn polls(tasks: u64, wait: impl AsyncFn(&Channel<Mock>, u64) + Copy + 'static) -> u64 {
    let polls = Rc::new(Cell::new(0));
    let counter = Rc::clone(&polls);
    calm(move |scene| {
        let (server, client) = (scene.host(Profile::Roce), scene.host(Profile::Roce));
        let (address, counter) = (server.address(7471), Rc::clone(&counter));
        scene.server(&server, move |node| async move {
            let channel = node.endpoint().listen(address, ListenConfig::new()).await?;
            let channel = channel.accept(Config::new()).await?;
            for tag in (0..tasks).rev() {
                channel.send(tag, Vec::new()).await?;
            }
            Ok(())
        });
        scene.client(&client, move |node| {
            let counter = Rc::clone(&counter);
            async move {
                sleep(Duration::from_millis(1)).await;
                let (channel, mut all) =
                    (node.endpoint().connect(address, Config::new()).await?, JoinSet::new());
                for tag in 0..tasks {
                    let (channel, counter) = (channel.clone(), Rc::clone(&counter));
                    all.spawn_local(async move { counted(&counter, wait(&channel, tag)).await });
                }
                all.join_all().await;
                Ok(())
            }
        });
    });
    polls.get()
}

#[test]
fn a_message_wakes_only_the_task_that_it_is_for() {
    let peek = async |channel: &Channel<Mock>, tag| {
        assert_eq!(channel.peek(Filter::tag(tag)).await.unwrap().tag(), tag)
    };
    assert_eq!([polls(100, peek), polls(1000, peek)], [200, 2000]);
    let claim = async |channel: &Channel<Mock>, _| {
        drop(channel.claim(Filter::ANY).await.unwrap().receive(Vec::new()).await.unwrap())
    };
    assert!(polls(50, claim) <= 3 * 50);
}

/// Counts the polls of a future.
async fn counted<T>(polls: &Cell<u64>, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|cx| {
        polls.set(polls.get() + 1);
        future.as_mut().poll(cx)
    })
    .await
}

/// Has `count` futures each take one item, behind two that have asked first and never come back.
async fn take_in_turn<T, F: Future<Output = T>>(count: u64, take: impl Fn() -> F) -> Vec<T> {
    let (mut idle, mut dropped, polls) = (pin!(take()), Box::pin(take()), Cell::new(0));
    let mut cx = Context::from_waker(Waker::noop());
    assert!(
        idle.as_mut().poll(&mut cx).is_pending() && dropped.as_mut().poll(&mut cx).is_pending()
    );
    let mut all: FuturesUnordered<_> = (0..count).map(|_| counted(&polls, take())).collect();
    let mut taken = Vec::from_iter(all.next().await);
    drop(dropped);
    taken.extend(all.collect::<Vec<_>>().await);
    assert!(polls.get() <= 2 * count + 4, "{polls:?} polls of {count} futures");
    taken
}

#[test]
fn a_request_or_a_raw_message_wakes_one_future_and_is_not_left_with_one_that_is_idle() {
    const COUNT: u64 = 30;
    calm(|scene| {
        let (server, client) = (scene.host(Profile::Roce), scene.host(Profile::Roce));
        let address = server.address(7471);
        scene.client(&server, move |node| async move {
            let listener = node.endpoint().listen(address, ListenConfig::new()).await?;
            let last =
                take_in_turn(COUNT, || listener.request()).await.pop().ok_or("no request")?;
            let raw = node.endpoint().accept_raw(last?, Config::new())?;
            let domain = raw.set_up().await?;
            for _ in 0..COUNT {
                raw.post_receive(domain.allocate(1)?)?;
            }
            raw.proceed()?;
            raw.ready().await?;
            assert!(take_in_turn(COUNT, || raw.received()).await.iter().all(Result::is_ok));
            Ok(())
        });
        scene.client(&client, move |node| async move {
            let mut all = Vec::new();
            for _ in 0..COUNT {
                sleep(Duration::from_millis(1)).await;
                let raw = node.endpoint().connect_raw(address, Config::new())?;
                all.push((raw.set_up().await?, raw.proceed()?, raw));
            }
            let (domain, (), raw) = all.pop().ok_or("no connection")?;
            raw.ready().await?;
            for _ in 0..COUNT {
                sleep(Duration::from_millis(1)).await;
                raw.send(domain.register(vec![7])?).await?;
            }
            Ok(raw.closed().await.map(drop)?)
        });
    });
}

#[test]
fn the_async_scenarios_reach_what_they_are_for() {
    for (simulation, paths) in [
        (
            scenarios::async_channels(),
            &["a reply came after a shutdown", "a raw connection was used in async"][..],
        ),
        (
            scenarios::async_calls(),
            &["a call was answered", "a call was never sent", "a server heard of a cancel"],
        ),
        (scenarios::async_rails(), &["a port flapped under a batch"]),
    ] {
        let summary = simulation.seeds(30..45).unwrap();
        for path in paths.iter().chain(&["a future was dropped"]) {
            assert!(summary.reached(Mark::Path(path)) > 0, "{path}");
        }
    }
}
