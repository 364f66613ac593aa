//! Many callers on one channel, with timeouts.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload};
use verbatim_rdma::tokio::{Error, SendBackend};
use verbatim_rdma::{Cause, Config, Opcode};

use super::{Site, main, moments, pattern};

const TICK: Duration = Duration::from_millis(1);

pub fn four_tasks_that_receive_from_one_channel_lose_nothing(site: Site<impl SendBackend>) {
    const COUNT: u64 = 600;
    let body = |tag: u64| pattern(tag, [0, 9, 700, 5000, 20_000][(tag * tag % 7 % 5) as usize]);
    main(async {
        let (client, server) = site.pair().await;
        let mut tasks = JoinSet::new();
        for channel in vec![server; 4] {
            tasks.spawn(async move {
                let mut tags = Vec::new();
                while let Ok(message) = channel.receive_vec(Filter::ANY).await {
                    assert!(message.payload.into_vec() == body(message.envelope.tag()));
                    tags.push(message.envelope.tag());
                }
                tags
            });
        }
        let sends: JoinSet<_> = (0..COUNT).map(|tag| client.send(tag, body(tag))).collect();
        assert!(sends.join_all().await.iter().all(Result::is_ok));
        client.finish().await.unwrap();
        let mut tags = tasks.join_all().await.concat();
        tags.sort_unstable();
        assert!(tags.into_iter().eq(0..COUNT));
    });
}

pub fn what_a_peek_showed_is_received_although_its_send_times_out(site: Site<impl SendBackend>) {
    main(async {
        let (client, server) = site.pair().await;
        for tag in 0..3 {
            let mut sending = client.send(tag, pattern(tag, 50_000));
            let shown = tokio::select! {
                shown = server.peek(Filter::ANY) => shown.unwrap(),
                _ = &mut sending => panic!("it was delivered to nobody"),
            };
            // The sender learns that it was too late, and goes on to its next.
            sending.cancel().await.unwrap();
            client.send_copy(99, b"next").await.unwrap();
            let message = server.receive(Filter::ANY, Vec::with_capacity(shown.len())).await;
            assert!(message.unwrap().payload.into_vec() == pattern(tag, 50_000));
            assert_eq!(server.receive_vec(Filter::ANY).await.unwrap().envelope.tag(), 99);
        }
    });
}

pub fn a_receive_that_is_dropped_again_and_again_moves_its_bytes_once(
    site: Site<impl SendBackend>,
) {
    const LENGTH: usize = 1 << 20;
    main(async {
        for registered in [false, true] {
            let (client, server) = site.pair().await;
            let sending = tokio::spawn(client.send(1, pattern(1, LENGTH)));
            server.peek(Filter::ANY).await.unwrap();
            let (mut drops, domain) = (0, server.domain().unwrap());
            let message = loop {
                // The last buffer comes back only when the device has let go of it.
                let room = match domain.allocate(LENGTH) {
                    Ok(buffer) if registered => Payload::from(buffer),
                    _ => Vec::with_capacity(LENGTH).into(),
                };
                tokio::select! {
                    biased;
                    message = server.receive(Filter::ANY, room) => break message.unwrap(),
                    () = async { if drops > 0 { moments(1).await } } => drops += 1,
                }
            };
            assert!(drops > 0 && message.payload.into_vec() == pattern(1, LENGTH));
            sending.await.unwrap().unwrap();
            let traffic = server.endpoint().counters().connections[0].traffic;
            let moved =
                traffic.succeeded(Opcode::Receive).bytes + traffic.succeeded(Opcode::Read).bytes;
            assert!(moved < LENGTH as u64 * 21 / 20, "{moved} bytes were moved");
        }
    });
}

pub fn a_call_is_answered_past_replies_that_nobody_reads(site: Site<impl SendBackend>) {
    main(async {
        // More than the budget holds, more than can be on offer, and a sender that awaits each.
        for (count, length, one_by_one) in
            [(40, 16_000, false), (1100, 1, false), (2, 1 << 20, true)]
        {
            let channel = if length == 1 {
                ChannelConfig::new().eager_limit(0)
            } else {
                ChannelConfig::new()
            };
            let (client, server) =
                site.join(&site.listen().await.1, Config::new().channel(channel)).await;
            let serving = tokio::spawn(async move {
                let mut replies = JoinSet::new();
                for tag in 0..=count {
                    replies.spawn(server.send(tag, pattern(tag, length)));
                    while one_by_one && let Some(sent) = replies.join_next().await {
                        sent.unwrap().unwrap();
                    }
                }
                replies.join_all().await.iter().all(Result::is_ok)
            });
            for tag in [count].into_iter().chain(0..count) {
                let reply = client.receive_vec(Filter::tag(tag)).await.unwrap();
                assert!(reply.payload.into_vec() == pattern(tag, length));
            }
            assert!(serving.await.unwrap());
        }
    });
}

pub fn what_is_put_back_stops_at_the_backlog_limit_and_both_sides_hear_of_that(
    site: Site<impl SendBackend>,
) {
    const LIMIT: u32 = 200_000;
    let channel = ChannelConfig::new().backlog_limit(LIMIT).stall_timeout(TICK * 300);
    let full = |here| Error::Ended(Cause::BacklogFull { limit: LIMIT, here });
    main(async {
        for length in [60_000, 16_000] {
            let (client, server) =
                site.join(&site.listen().await.1, Config::new().channel(channel)).await;
            let mut delivered = 0;
            let (sent, received) = loop {
                let mut receive = pin!(server.receive_vec(Filter::tag(delivered)));
                assert!(timeout(Duration::ZERO, &mut receive).await.is_err());
                match client.send(delivered, pattern(delivered, length)).await {
                    Ok(_) => delivered += 1,
                    Err(failed) => break (Error::from(failed), receive.await.map(drop)),
                }
                assert!(
                    delivered * length as u64 <= u64::from(LIMIT) + (256 << 10) + length as u64
                );
            };
            assert_eq!(sent, full(false));
            assert!(received.is_err_and(|error| error.is_ended()));
            assert_eq!(Error::Ended(server.closed().await.unwrap()), full(true));
            for tag in 0..delivered {
                let message = server.receive_vec(Filter::tag(tag)).await.unwrap();
                assert!(message.payload.into_vec() == pattern(tag, length));
            }
        }
    });
}

pub fn waiting_senders_go_in_turn_and_one_that_is_not_polled_holds_nobody_up(
    site: Site<impl SendBackend>,
) {
    main(async {
        let (client, server) = site.pair().await;
        let mut small = 0;
        while timeout(TICK * 200, client.send_copy(1, &[1; 1000])).await.is_ok() {
            small += 1;
        }
        let mut forgotten = pin!(client.send_copy(4, &[4; 1000]));
        assert!(timeout(TICK, &mut forgotten).await.is_err());
        let mut senders = JoinSet::new();
        for (tag, length) in [(2, 16 << 10), (3, 1000)] {
            let client = client.clone();
            senders.spawn(async move { client.send_copy(tag, &vec![0; length]).await.unwrap() });
        }
        tokio::task::yield_now().await;
        let flooder = client.clone();
        senders.spawn(async move { while flooder.send_copy(1, &[1; 1000]).await.is_ok() {} });

        let mut tags = Vec::new();
        for _ in 0..small + 3 {
            tags.push(server.receive_vec(Filter::ANY).await.unwrap().envelope.tag());
        }
        assert_eq!(tags[small..], [2, 3, 1]);
        client.close().await.unwrap();
    });
}

pub fn peers_that_each_send_before_they_receive_get_through(site: Site<impl SendBackend>) {
    main(async {
        let small = Config::new().channel(ChannelConfig::new().backlog_limit(50_000));
        let (_, listener) = site.listen().await;
        let mut links = Vec::new();
        for config in [small, Config::new(), Config::new()] {
            links.push(site.join(&listener, config).await);
        }
        // Two whose messages are over the limit, and then the server in a ring with two clients.
        let (a, b) = &links[0];
        let exchange = |channel: &verbatim_rdma::tokio::Channel<_>, tag, length| {
            let channel = channel.clone();
            async move {
                channel.send(tag, pattern(tag, length)).await.unwrap();
                channel.receive_vec(Filter::ANY).await.unwrap().payload.into_vec()
            }
        };
        let got = tokio::join!(exchange(a, 1, 300_000), exchange(b, 2, 200_000));
        assert!(got == (pattern(2, 200_000), pattern(1, 300_000)));

        let [(first, from_first), (last, to_last)] = [&links[1], &links[2]];
        let onward = to_last.send(4, pattern(4, 100_000));
        let inward = async {
            first.send(3, pattern(3, 100_000)).await.unwrap();
            last.receive_vec(Filter::ANY).await.unwrap().envelope.tag()
        };
        let (sent, tag) = tokio::join!(onward, inward);
        let late = from_first.receive_vec(Filter::ANY).await.unwrap().envelope.tag();
        assert!(sent.is_ok() && BTreeSet::from([tag, late]) == BTreeSet::from([3, 4]));
    });
}
