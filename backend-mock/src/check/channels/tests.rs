//! The checkers of channels fire on deliberate faults in the engine's output.

use std::io::{Read, Write};

use verbatim_core::channel::{Event as Told, Fate, Input as Call, NoMemory, ReceiveError, Reply};
use verbatim_core::{Cause, Event, Input};
use verbatim_rdma::channel::{ChannelConfig, Filter, Violation};
use verbatim_rdma::journal::{Answer, Entry};
use verbatim_rdma::{Config, Endpoint, Event as Heard, ListenConfig};

use super::Channels;
use crate::check::{Breach, Checked, Output, Promise};
use crate::{Mock, Network, Profile};

fn config() -> Config {
    Config::new().channel(ChannelConfig::new().eager_limit(10).keepalive(None))
}

/// When it is told to, the client sends two small messages, a large one and some bytes, and closes. The server takes
/// them once the stream has come.
fn react(endpoint: &mut Endpoint<Mock>, is_client: bool, event: Heard) {
    match event {
        Heard::Incoming(request) => drop(endpoint.accept(request, config())),
        Heard::Ready { connection, .. } if !is_client => {
            drop(endpoint.send_copy(connection, 9, b"go"))
        }
        Heard::Waiting { connection, .. } if is_client => {
            endpoint.send_copy(connection, 0, b"copied").unwrap();
            endpoint.send_message(connection, 1, vec![1; 5], 0).unwrap();
            endpoint.stream(connection).write_all(b"bytes").unwrap();
            endpoint.send_message(connection, 2, vec![2; 50], 0).unwrap();
            endpoint.finish(connection).unwrap();
        }
        Heard::Readable { connection, .. }
            if !is_client && endpoint.stream(connection).read(&mut [0; 9]).unwrap() > 0 =>
        {
            for _ in 0..3 {
                let buffer = endpoint.domain(connection).unwrap().allocate(50).unwrap();
                endpoint.receive_message(Filter::ANY.on(connection), buffer, 0).unwrap();
            }
        }
        _ => {}
    }
}

fn run(mut tamper: impl FnMut(&Input<'_>, &mut Output)) -> Result<(), Breach> {
    let (network, mut channels) = (Network::new(0), Channels::default());
    let hosts = [(); 2].map(|()| network.host(Profile::Roce));
    let mut ends = hosts.each_ref().map(|host| {
        let mut endpoint = Endpoint::new(host.backend()).unwrap();
        endpoint.keep_journal();
        let checked = Checked::new(endpoint.engine().clone(), endpoint.backend().id());
        (endpoint, checked)
    });
    ends[0].0.listen(hosts[0].address(1), ListenConfig::new()).unwrap();
    ends[1].0.connect(hosts[0].address(1), config()).unwrap();
    loop {
        for (side, (endpoint, checked)) in ends.iter_mut().enumerate() {
            while let Some(event) = endpoint.poll_event() {
                react(endpoint, side == 1, event);
            }
            for entry in endpoint.take_journal() {
                let Entry::Input(input, _) = entry else { continue };
                network.inspect(|world| {
                    let mut output = checked.handle(&input, &mut NoMemory, world, |_, _| {})?;
                    tamper(&input, &mut output);
                    channels.check(checked, &input, &output, world)
                })?;
            }
        }
        if network.step().is_none() {
            return Ok(());
        }
    }
}

#[track_caller]
fn fires(promise: Promise, words: &str, tamper: impl FnMut(&Input<'_>, &mut Output)) {
    let breach = run(tamper).expect_err("the fault goes unnoticed");
    assert!(breach.promise == promise && breach.detail.contains(words), "{breach}");
}

fn each(mut change: impl FnMut(&mut Told)) -> impl FnMut(&Input<'_>, &mut Output) {
    move |_, output| {
        for event in &mut output.events {
            if let Event::Channel(told) = event {
                change(told);
            }
        }
    }
}

/// Says that each send of `length` bytes is delivered at once.
fn hasty(length: u32) -> impl FnMut(&Input<'_>, &mut Output) {
    move |input, output| {
        if let Input::Channel(Call::SendBuffer { connection, key, parts, .. }) = input
            && parts[..] == [length]
        {
            let sent = Told::Sent {
                connection: *connection,
                key: *key,
                fate: Fate::Delivered,
                leaked: false,
            };
            output.events.push(Event::Channel(sent));
        }
    }
}

#[test]
fn an_honest_conversation_passes() {
    let mut finished = false;
    run(|_, output| {
        finished |= output
            .events
            .iter()
            .any(|it| matches!(it, Event::Ended { cause, .. } if **cause == Cause::Finished));
    })
    .unwrap();
    assert!(finished);
}

#[test]
fn a_message_that_is_received_twice_is_caught() {
    let mut first = None;
    fires(
        Promise::Delivery,
        "received twice",
        each(|told| {
            if let Told::Received { result, .. } = told {
                *result = *first.get_or_insert(*result);
            }
        }),
    );
}

#[test]
fn a_message_that_overtakes_another_is_caught() {
    let mut held = None;
    fires(Promise::Delivery, "ahead of", move |_, output| {
        let is_first = |it: &Event| matches!(it, Event::Channel(Told::Received { result: Ok(it), .. }) if it.tag() == 0);
        match output.events.iter().position(is_first) {
            Some(at) => held = Some(output.events.remove(at)),
            None if !output.events.is_empty() => output.events.extend(held.take()),
            None => {}
        }
    });
}

#[test]
fn a_message_that_arrived_and_cannot_be_read_is_caught() {
    fires(
        Promise::Delivery,
        "ended as closed",
        each(|told| {
            if let Told::Received { result, .. } = told {
                *result = Err(ReceiveError::Closed);
            }
        }),
    );
}

#[test]
fn stream_bytes_that_a_read_withholds_are_caught() {
    fires(Promise::Delivery, "a read gave 0", |input, output| {
        if matches!(input, Input::Channel(Call::Read { .. })) {
            output.reply = Ok(Answer::Channel(Reply::Count(0)));
        }
    });
}

#[test]
fn never_sent_said_of_a_message_that_arrived_is_caught() {
    fires(
        Promise::Delivery,
        "fate",
        each(|told| {
            if let Told::Sent { fate, .. } = told {
                *fate = Fate::NeverSent;
            }
        }),
    );
}

#[test]
fn delivered_said_of_a_message_that_has_not_arrived_is_caught() {
    fires(Promise::Delivery, "fate", hasty(5));
}

#[test]
fn a_payload_that_returns_while_it_is_exposed_is_caught() {
    fires(Promise::Buffers, "registered", hasty(50));
}

#[test]
fn a_send_with_no_final_event_is_caught() {
    fires(Promise::Operations, "operations open", |_, output| {
        output.events.retain(|event| !matches!(event, Event::Channel(Told::Sent { .. })));
    });
}

#[test]
fn a_channel_that_blames_another_is_caught() {
    fires(Promise::Delivery, "between two channels", |_, output| {
        for event in &mut output.events {
            if let Event::Ended { cause, .. } = event {
                **cause = Cause::Violation(Violation::Credit);
            }
        }
    });
}
