//! Peers that exit, stall, or try keys that are not theirs.

use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter};
use verbatim_rdma::tokio::{Endpoint, Error, SendBackend};
use verbatim_rdma::{Access, Cause, Config, Event, ListenConfig, Work, WorkError};

use super::{Site, main, moments, pattern, until};

pub fn what_a_program_has_sent_arrives_although_it_exits_at_once(site: Site<impl SendBackend>) {
    main(async {
        let (_, listener) = site.listen().await;
        let (address, backend) = (listener.address(), (site.client)());
        let client = std::thread::spawn(move || {
            main(async {
                let channel = Endpoint::new(backend)?.connect(address, Config::new()).await?;
                channel.stream().write_all(&pattern(0, 100_000)).await?;
                for tag in 0..100 {
                    channel.send_copy(tag, &pattern(tag, 1000)).await?;
                }
                std::io::Result::Ok(())
            })
        });
        let server = listener.accept(Config::new()).await.unwrap();
        assert_eq!(server.closed().await.unwrap(), Cause::Goodbye);
        let mut bytes = Vec::new();
        server.stream().read_to_end(&mut bytes).await.unwrap();
        assert!(bytes == pattern(0, 100_000));
        for tag in 0..100 {
            let message = server.receive_vec(Filter::ANY).await.unwrap();
            assert!(message.payload.into_vec() == pattern(tag, 1000));
        }
        while !client.is_finished() {
            moments(1).await;
        }
        client.join().unwrap().unwrap();
    });
}

pub fn a_flush_waits_until_the_peer_has_the_bytes(site: Site<impl SendBackend>) {
    main(async {
        let (_, listener) = site.listen().await;
        let (mut client, near, far) = site.join_by_hand(&listener, ChannelConfig::new()).await;
        let mut stream = far.stream();
        stream.write_all(&pattern(0, 100_000)).await.unwrap();
        assert!(timeout(Duration::from_millis(200), stream.flush()).await.is_err());
        tokio::select! {
            done = async { stream.flush().await.and(stream.shutdown().await) } => done.unwrap(),
            () = until(&mut client, |_| None) => {}
        }
        // What was promised holds even if the channel is now cut.
        far.close().await.unwrap();
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut client.stream(near), &mut bytes).unwrap();
        assert!(bytes == pattern(0, 100_000));
    });
}

pub fn a_stalled_client_holds_neither_a_shared_receive_nor_a_cancel(site: Site<impl SendBackend>) {
    const LENGTH: usize = 1 << 20;
    main(async {
        let (server, listener) = site.listen().await;
        // No other timer may come to a cancel's rescue.
        let channel = ChannelConfig::new().keepalive(None);
        let (mut stalled, near, far) = site.join_by_hand(&listener, channel).await;
        let (healthy, _far) = site.join(&listener, Config::new()).await;
        stalled.send_message(near, 1, pattern(1, LENGTH), 0).unwrap();
        stalled.send_copy(near, 2, b"behind it").unwrap();
        tokio::select! {
            found = far.peek(Filter::tag(2)) => assert_eq!(found.unwrap().len(), 9),
            () = until(&mut stalled, |_| None) => {}
        }

        let mut shared = pin!(server.receive(Filter::ANY, Vec::with_capacity(LENGTH)));
        assert!(timeout(Duration::ZERO, &mut shared).await.is_err());
        healthy.send_copy(3, b"hello").await.unwrap();
        assert_eq!(shared.await.unwrap().payload.into_vec(), b"hello");

        for length in [100, LENGTH] {
            let mut sending = far.send(4, pattern(4, length));
            assert!(timeout(Duration::from_millis(200), &mut sending).await.is_err());
            let (error, payload) = sending.cancel().await.unwrap_err().into_parts();
            assert!(matches!(error, Error::Undelivered(Fate::Unknown | Fate::NeverSent)));
            assert!(payload.into_vec() == pattern(4, length));
        }
        let mut buffer = far.domain().unwrap().allocate(8).unwrap();
        buffer.extend_from_slice(b"borrowed").unwrap();
        let recalled = far.grant(buffer, Access::RemoteRead).await.unwrap().recall().await;
        let error = Error::from(recalled.unwrap_err());
        assert!(matches!(error, Error::Work(WorkError::Interrupted { .. })), "{error}");

        // When it wakes up, nothing of its own is lost or out of order.
        let receives = async {
            for expected in [pattern(1, LENGTH), b"behind it".into()] {
                assert!(
                    server.receive_vec(Filter::ANY).await.unwrap().payload.into_vec() == expected
                );
            }
        };
        tokio::select! {
            () = receives => {}
            () = until(&mut stalled, |_| None) => {}
        }
        stalled.close_all();
    });
}

pub fn a_busy_program_is_not_given_up(site: Site<impl SendBackend>) {
    const KEEPALIVE: Duration = Duration::from_millis(800);
    main(async {
        let (_, listener) = site.listen().await;
        let channel = ChannelConfig::new().keepalive(Some(KEEPALIVE));
        let (mut busy, near, far) = site.join_by_hand(&listener, channel).await;
        // It outlasts the credit that packets would need to ask with.
        assert!(timeout(KEEPALIVE * 3, far.closed()).await.is_err());
        busy.send_copy(near, 1, b"still here").unwrap();
        tokio::select! {
            message = far.receive_vec(Filter::ANY) => assert_eq!(message.unwrap().envelope.tag(), 1),
            () = until(&mut busy, |_| None) => {}
        }
        busy.close_all();
    });
}

pub fn a_key_opens_nothing_to_another_client_unless_the_server_shares(
    site: Site<impl SendBackend>,
) {
    for shares in [false, true] {
        let mut ends =
            [&site.server, &site.client].map(|it| verbatim_rdma::Endpoint::new(it()).unwrap());
        let [server, client] = &mut ends;
        for device in server.devices().unwrap().iter().filter(|_| shares) {
            server.shared_domain(device.id).unwrap();
        }
        server.listen(site.address, ListenConfig::new()).unwrap();
        let (mut dialled, mut ready, mut key, mut exposing) = (Vec::new(), 0, None, true);
        let stolen = loop {
            match server.wait(Some(Duration::from_millis(1))) {
                Some(Event::Listening { address, .. }) => {
                    dialled.push(client.connect(address, Config::new()).unwrap());
                }
                Some(Event::Incoming(request)) => {
                    _ = server.accept(request, Config::new()).unwrap()
                }
                Some(Event::Setup { connection, domain, .. }) => {
                    if std::mem::take(&mut exposing) {
                        let secret = domain.register(pattern(7, 20_000)).unwrap();
                        server.expose(connection, secret, Access::RemoteRead, 0).unwrap();
                    }
                    server.proceed(connection).unwrap();
                }
                Some(Event::Exposed { remote, .. }) => key = Some(remote),
                _ => {}
            }
            match client.poll_event() {
                Some(Event::Setup { connection, .. }) => client.proceed(connection).unwrap(),
                Some(Event::Ready { connection, .. }) => {
                    ready += 1;
                    let address = client.info(connection).unwrap().peer.unwrap();
                    dialled.extend(
                        (ready == 1).then(|| client.connect(address, Config::new()).unwrap()),
                    );
                }
                Some(Event::Completed { result, buffers, .. }) => {
                    break result.map(|_| buffers.into_buffer().unwrap().to_vec());
                }
                _ => {}
            }
            if let Some(remote) = key.take_if(|_| ready == 2) {
                let room = client.domain(dialled[1]).unwrap().allocate(20_000).unwrap();
                client.post(dialled[1], Work::read(room, remote), 0).unwrap();
            }
        };
        assert_eq!(stolen.ok(), shares.then(|| pattern(7, 20_000)));
    }
}
