//! Each call, awaited to its end.

use std::io::{ErrorKind, IoSlice};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, ReceiveError, RemoteHandle};
use verbatim_rdma::device::Atomicity;
use verbatim_rdma::tokio::{Channel, Error, SendBackend};
use verbatim_rdma::{Access, Atomic, Buffers, Cause, Config, Refusal};

use super::{Hosts, pattern};

/// The tag test of async-ucx: sizes that double from 4 bytes to 2 MiB, and its order of closing.
pub async fn twenty_sizes_arrive_by_tag_and_then_both_sides_close(hosts: Hosts<impl SendBackend>) {
    for size in (0..20).map(|doublings| 4 << doublings) {
        let (a, b) = hosts.pair().await;
        let receive = hosts.server.receive(Filter::tag(1), Vec::with_capacity(size));
        let (_, message) = tokio::try_join!(a.send(1, pattern(size, size)), receive).unwrap();
        assert_eq!((message.envelope.tag(), message.envelope.connection()), (1, b.connection()));
        assert!(message.payload.into_vec() == pattern(size, size), "{size} bytes");

        assert_eq!(a.finish().await, Ok(()));
        assert_eq!(b.finish().await, Err(Error::Ended(Cause::Goodbye)));
        assert_eq!([b.close().await, b.close().await], [Ok(()), Ok(())]);
    }
}

pub async fn masks_and_vectored_forms_match_and_peek_gives_the_length(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let pools = [&a, &b].map(|channel| channel.domain().unwrap().pool(20_000, 2).unwrap());
    let large = pattern(1, 30_000);
    let parts: Vec<_> = large.chunks(17_000).map(|part| pools[0].copy_of(part).unwrap()).collect();
    let send = async {
        a.send_copy_vectored(0x11, &[IoSlice::new(b"one"), IoSlice::new(b"two")]).await.unwrap();
        a.send_copy(0x12, b"too long").await.unwrap();
        a.send(0x2f, Buffers::Vectored(parts)).await.unwrap();
    };
    let receive = async {
        let filter = Filter::masked(0x20, 0xf0);
        assert_eq!(hosts.server.peek(filter).await.unwrap().len(), large.len());
        let sinks = Buffers::Vectored([(); 2].map(|()| pools[1].allocate().unwrap()).into());
        let message = b.receive(filter, sinks).await.unwrap();
        assert!(message.envelope.tag() == 0x2f && message.payload.into_vec() == large);
    };
    tokio::join!(receive, send);

    let first = b.receive(Filter::ANY, Vec::with_capacity(6)).await.unwrap();
    assert_eq!(first.payload.as_slice().unwrap(), b"onetwo");
    let failed = b.receive(Filter::ANY, first.payload).await.unwrap_err();
    assert!(matches!(failed.error(), Error::Receive(ReceiveError::Truncated(it)) if it.len() == 8));
    assert_eq!(failed.into_inner().into_vec().capacity(), 6);
}

pub async fn granted_memory_is_read_written_and_returned(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let buffer = a.domain().unwrap().register(b"old text".to_vec()).unwrap();
    let grant = a.grant(buffer, Access::RemoteReadWrite).await.unwrap();
    grant.copy_in(0, b"own").unwrap();
    a.send_copy(1, &grant.handle().to_bytes()).await.unwrap();

    let message = b.receive(Filter::ANY, Vec::with_capacity(RemoteHandle::SIZE)).await.unwrap();
    let handle = RemoteHandle::from_bytes(&message.payload.into_vec()).unwrap();
    let sink = b.domain().unwrap().allocate(8).unwrap();
    let mut text = b.read(sink, handle).await.unwrap().into_buffer().unwrap();
    text.make_ascii_uppercase();
    b.write(text, handle).await.unwrap();
    b.send_copy(2, b"").await.unwrap();
    a.peek(Filter::tag(2)).await.unwrap();
    let mut seen = [0; 4];
    grant.copy_out(4, &mut seen).unwrap();
    assert_eq!(&seen, b"TEXT");
    b.release(handle).unwrap();
    let buffer = grant.await.unwrap().into_buffer().unwrap();
    assert_eq!(&buffer[..], b"OWN TEXT");

    let grant = a.grant(buffer, Access::RemoteRead).await.unwrap();
    assert_eq!(grant.recall().await.unwrap().len(), 8);
}

pub async fn tasks_add_to_a_granted_word_unless_the_device_has_no_atomics(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let word = a.domain().unwrap().register(vec![0; 8]).unwrap();
    let grant = a.grant(word, Access::RemoteAtomic).await;
    if a.info().attachment.unwrap().limits.atomicity == Atomicity::None {
        return assert_eq!(
            *grant.err().unwrap().error(),
            Error::Refused(Refusal::AtomicsUnsupported.into())
        );
    }
    let grant = grant.unwrap();
    a.send_copy(1, &grant.handle().to_bytes()).await.unwrap();
    let message = b.receive_vec(Filter::ANY).await.unwrap();
    let handle = RemoteHandle::from_bytes(&message.payload.into_vec()).unwrap();

    let add = |b: Channel<_>| async move { b.atomic(handle, Atomic::FetchAdd(1)).await.unwrap() };
    let mut olds =
        (0..600).map(|_| add(b.clone())).collect::<tokio::task::JoinSet<_>>().join_all().await;
    olds.sort_unstable();
    assert!(olds.into_iter().eq(0..600));
    assert_eq!(grant.with_word(0, |word| word.load()), Ok(600));
}

pub async fn a_dropped_channel_delivers_what_it_had_accepted(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    a.stream().write_all(&pattern(2, 100_000)).await.unwrap();
    a.send_copy(7, b"last").await.unwrap();
    drop(a);
    hosts.client.idle().await.unwrap();

    assert_eq!(b.closed().await, Ok(Cause::Goodbye));
    let mut bytes = Vec::new();
    b.stream().read_to_end(&mut bytes).await.unwrap();
    assert!(bytes == pattern(2, 100_000));
    assert_eq!(b.receive(Filter::ANY, bytes).await.unwrap().payload.into_vec(), b"last");
    assert!(b.receive(Filter::ANY, Vec::new()).await.unwrap_err().error().is_ended());
    assert_eq!(b.send_copy(1, b"late").await, Err(Error::Ended(Cause::Goodbye)));
}

pub async fn a_forced_close_fails_every_future_that_waits(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair_with(Config::new().channel(ChannelConfig::smallest())).await;
    let (mut reader, mut writer, mut byte) = (a.stream(), a.stream(), [0]);
    let flood = async {
        loop {
            a.send_copy(2, &[0; 100]).await?;
        }
    };
    let close = async {
        b.peek(Filter::tag(2)).await.unwrap();
        hosts.server.close_all().await.unwrap();
    };
    let (send, receive, peek, read, write, flood, anywhere, accept, ()) = tokio::join!(
        biased;
        a.send(1, vec![0; 100_000]),
        a.receive(Filter::ANY, Vec::new()),
        a.peek(Filter::ANY),
        reader.read(&mut byte),
        writer.write_all(&[0; 1000]),
        flood,
        hosts.server.receive(Filter::tag(3), Vec::new()),
        hosts.listener.accept(Config::new()),
        close,
    );
    let (error, payload) = send.unwrap_err().into_parts();
    assert!(matches!(error, Error::Undelivered(Fate::Unknown | Fate::NeverSent)), "{error}");
    assert_eq!(payload.len(), 100_000);
    let flood: Result<(), Error> = flood;
    for error in
        [receive.unwrap_err().into(), peek.unwrap_err(), flood.unwrap_err(), accept.unwrap_err()]
    {
        assert!(error.is_ended(), "{error}");
    }
    assert!(matches!(anywhere.unwrap_err().error(), Error::Receive(ReceiveError::Interrupted(_))));
    assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(write.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert!(a.finish().await.unwrap_err().is_ended());
}

pub async fn a_rejection_brings_its_data(hosts: Hosts<impl SendBackend>) {
    let reject = async { hosts.listener.request().await.unwrap().reject("not today").unwrap() };
    let (result, ()) =
        tokio::join!(hosts.client.connect(hosts.listener.address(), Config::new()), reject);
    let error = result.unwrap_err();
    assert!(
        matches!(&error, Error::Ended(Cause::Rejected { data, .. }) if data.starts_with(b"not today"))
    );
    assert_eq!(std::io::Error::from(error).kind(), ErrorKind::ConnectionRefused);
}

pub async fn many_tasks_share_a_channel_under_back_pressure(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair_with(Config::new().channel(ChannelConfig::smallest())).await;
    let mut tasks = tokio::task::JoinSet::new();
    for tag in 0..8 {
        let (a, b) = (a.clone(), b.clone());
        let message = move |index: usize| pattern(index + tag as usize, index * 70);
        tasks.spawn(async move {
            for index in 0..16 {
                a.send(tag, message(index)).await.unwrap();
            }
        });
        tasks.spawn(async move {
            for index in 0..16 {
                let got = b.receive(Filter::tag(tag), Vec::with_capacity(2000)).await.unwrap();
                assert!(got.payload.into_vec() == message(index), "message {index} of {tag}");
            }
        });
    }
    tasks.join_all().await;
}
