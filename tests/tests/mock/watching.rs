//! The checkers see only an endpoint that keeps a journal, so keeping one must change nothing.

use std::time::Duration;

use fastrand::Rng;
use verbatim_core::Engine;
use verbatim_mock::{Mock, Network, Profile};
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload};
use verbatim_rdma::conformance::rig::{Checked, End, Rig};
use verbatim_rdma::{
    Buffers, CancelToken, Config, Connection, Endpoint, Event, ListenConfig, Pool,
};

/// One random call, most often a sensible one, and what came of it.
fn call(rig: &mut Rig<Mock>, [raw, channel]: [End; 2], pool: &Pool, dice: &mut Rng) -> String {
    let bytes: Vec<u8> = (0..[0, 1, 7, 8, 9, 16, 17, 64, 65, 96, 97][dice.usize(..11)])
        .map(|_| dice.u8(..))
        .collect();
    let Ok(buffer) = pool.copy_of(&bytes) else { return "no buffer".into() };
    let (on, on_channel) = match dice.u8(..30) {
        0 => (channel.connection, raw.connection),
        _ => (raw.connection, channel.connection),
    };
    let (endpoint, context, tag) = (&mut rig[raw], dice.u64(..), dice.u64(..3));
    let filter = [Filter::ANY, Filter::tag(tag), Filter::tag(tag).on(on_channel)][dice.usize(..3)];
    let room = [8, 128, 128][dice.usize(..3)];
    let begun = match dice.u16(..600) {
        0 => return format!("{:?}", endpoint.close(if dice.bool() { on } else { on_channel })),
        1..50 => return post_many(endpoint, on, pool, dice),
        50..80 => endpoint.send(on, buffer, context).map_err(Into::into),
        80..100 => endpoint.send(on, buffer.freeze(), context).map_err(Into::into),
        100..105 => endpoint.receive(on, buffer.freeze(), context).map_err(Into::into),
        105..260 => endpoint.receive(on, buffer, context).map_err(Into::into),
        260..420 => return format!("{:?}", endpoint.send_copy(on_channel, tag, &bytes)),
        420..500 => endpoint.receive_message(filter, buffer, context).map_err(Into::into),
        _ => {
            endpoint.receive_message(filter, Vec::with_capacity(room), context).map_err(Into::into)
        }
    };
    match (&begun as &Result<_, verbatim_rdma::Error>, dice.u8(..40)) {
        (Ok(operation), 0) => endpoint.cancel(*operation).unwrap(),
        (Ok(operation), 1) => endpoint.tie(*operation, &CancelToken::new()).unwrap(),
        _ => {}
    }
    format!("{begun:?}")
}

/// A batch in which a few buffers are of another kind, or do not suit the call.
fn post_many(endpoint: &mut Endpoint<Mock>, on: Connection, pool: &Pool, dice: &mut Rng) -> String {
    let (count, sends) = (dice.u64(..6), dice.u8(..5) < 2);
    let mut batch = (0..count).map_while(|context| {
        let buffer = pool.copy_of(&vec![dice.u8(..); [0, 8, 64, 65, 97][dice.usize(..5)]]).ok()?;
        let buffers = match dice.u8(..12) {
            0 => Buffers::Shared(buffer.freeze()),
            1 => Buffers::Vectored(vec![buffer]),
            _ => Buffers::One(buffer),
        };
        Some((buffers, context))
    });
    let result = match sends {
        true => endpoint.send_all(on, batch.by_ref()),
        false => endpoint.receive_all(on, batch.by_ref()),
    };
    format!("{result:?}, and {} were left", batch.count())
}

fn describe(event: &Event) -> String {
    let contents = match event {
        Event::Completed { buffers: Buffers::One(buffer), .. } => Some(&buffer[..]),
        Event::Received { payload, .. } => Payload::as_slice(payload),
        _ => None,
    };
    format!("{event:?} {contents:?}")
}

fn run(seed: u64, journal: bool) -> Checked<(Vec<String>, [Engine; 2])> {
    let (network, mut dice) = (Network::new(seed), Rng::with_seed(seed));
    let hosts = [(); 2].map(|()| network.host(Profile::Roce));
    let mut rig = crate::scale::rig(&network);
    for host in &hosts {
        let mut endpoint = Endpoint::new(host.backend())?;
        if journal {
            endpoint.keep_journal();
        }
        rig.add(endpoint)?;
    }
    let address = rig.listen(0, hosts[0].address(0), ListenConfig::new())?;
    let config = Config::new().send_depth(6).receive_depth(6);
    let raw = rig.link((1, config.clone()), (0, config), address.into(), 0)?;
    let config = Config::new().channel(ChannelConfig::smallest());
    let channel = (rig.connect(1, address, config.clone())?, rig.accept(0, config)?);
    rig.ready(channel.0).and(rig.ready(channel.1))?;
    let ends = [[raw.0, channel.0], [raw.1, channel.1]];
    let pools = [rig.domain(raw.0)?.pool(128, 64)?, rig.domain(raw.1)?.pool(128, 64)?];

    let mut log = Vec::new();
    for _ in 0..40 {
        for _ in 0..dice.u8(..20) {
            let side = dice.usize(..2);
            log.push(call(&mut rig, ends[side], &pools[side], &mut dice));
        }
        for _ in 0..dice.u8(..6) {
            let (endpoint, mut done) = (&mut rig[dice.usize(..2)], Vec::new());
            network.advance_to(endpoint.now() + Duration::from_micros(dice.u64(..30)));
            let other = endpoint.poll_completed(&mut done);
            log.extend(done.into_iter().map(|it| format!("Batched {}", describe(&it.into()))));
            log.extend(other.as_ref().map(describe));
        }
        rig.run_for(Duration::from_micros(dice.u64(1..200)))?;
        log.extend(rig.inboxes.iter_mut().flat_map(|it| it.drain(..)).map(|it| describe(&it)));
    }
    log.extend([0, 1].map(|node| format!("{:?}", rig[node].counters())));
    Ok((log, [0, 1].map(|node| rig[node].engine().clone())))
}

#[test]
fn a_journal_changes_no_answer_event_or_engine() -> Checked {
    let mut successes = [0; 3];
    for seed in 0..40 {
        let (alone, watched) = (run(seed, false)?, run(seed, true)?);
        for (alone, watched) in alone.0.iter().zip(&watched.0) {
            assert_eq!(alone, watched, "seed {seed}");
            for (count, kind) in successes.iter_mut().zip(["Completed", "Received", "Batched"]) {
                *count += u32::from(alone.starts_with(kind) && alone.contains("result: Ok"));
            }
        }
        assert!(alone == watched, "seed {seed}");
    }
    assert!(successes.iter().all(|&count| count > 500), "{successes:?}");
    Ok(())
}
