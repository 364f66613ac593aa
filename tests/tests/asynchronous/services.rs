//! What a service is made of: calls, half-close, claims, `Bytes` and batches.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use verbatim_rdma::calls::{CallConfig, CallError, Request, Stop};
use verbatim_rdma::channel::{Fate, Filter, Piece};
use verbatim_rdma::tokio::{Error, SendBackend};
use verbatim_rdma::{Access, CancelToken, Cause, Config, Interruption, Refusal, Setup};

use super::{Hosts, LIMIT, pattern};

pub async fn a_server_replies_after_its_client_has_finished_sending(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let server = async {
        let mut sum = 0;
        while let Ok(message) = b.receive_vec(Filter::ANY).await {
            sum += message.envelope.tag();
        }
        b.send(sum, pattern(0, 40_000)).await.unwrap();
        b.finish().await
    };
    let client = async {
        for tag in 1..=3 {
            a.send_copy(tag, b"part").await.unwrap();
        }
        a.shut_down().await.unwrap();
        assert_eq!(a.send_copy(4, b"late").await, Err(Error::Refused(Refusal::ShutDown.into())));
        assert!(
            a.receive_vec(Filter::tag(6)).await.unwrap().payload.into_vec() == pattern(0, 40_000)
        );
        assert_eq!(a.closed().await, Ok(Cause::Finished));
        a.finish().await
    };
    assert_eq!(tokio::join!(server, client), (Ok(()), Ok(())));
    assert_eq!(a.fates().await.unwrap().unwrap().numbers(Fate::Delivered), 0..3);
}

pub async fn calls_are_answered_and_streamed_by_a_server_with_little_room(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let mut requests = b.serve(CallConfig::new().open_calls(4)).unwrap();
    tokio::spawn(async move {
        while let Some(mut call) = requests.next().await {
            tokio::spawn(async move {
                let request = std::mem::take(&mut call.payload);
                match call.method {
                    0 => call.answer(request).await,
                    1 => {
                        for index in 0..40 {
                            call.reply(pattern(index, index * 500)).await?;
                        }
                        call.end().await
                    }
                    2 => call.fail(7).await,
                    _ => Ok(()),
                }
            });
        }
    });
    let echo = |size| {
        let a = a.clone();
        async move {
            assert!(
                a.call(Request::new(0, pattern(size, size))).await.unwrap().into_vec()
                    == pattern(size, size)
            )
        }
    };
    let echoes: JoinSet<()> = (0..30).map(|index| echo(index * 1000)).collect();
    let mut replies = a.replies(Request::new(1, b"all".to_vec())).unwrap();
    for index in 0..40 {
        assert!(replies.next().await.unwrap().unwrap().into_vec() == pattern(index, index * 500));
    }
    assert!(replies.next().await.unwrap().is_none());
    assert_eq!(replies.into_request().unwrap().into_vec(), b"all");
    echoes.join_all().await;

    let room = a.domain().unwrap().allocate(20_000).unwrap();
    let reply = a.call(Request::new(0, pattern(1, 20_000)).reply_into(room)).await.unwrap();
    assert!(*reply.into_buffer().unwrap() == pattern(1, 20_000));
    for (method, error) in [
        (1, Error::ManyReplies),
        (2, Error::Call(CallError::Failed(7))),
        (3, Error::Call(CallError::Dropped)),
    ] {
        assert_eq!(a.call(Request::new(method, Vec::new())).await.unwrap_err(), error);
    }
}

pub async fn a_deadline_a_token_and_a_drop_each_cancel_and_the_server_hears(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let (mut requests, (heard, mut cancels)) =
        (b.serve(CallConfig::new()).unwrap(), mpsc::unbounded_channel());
    let token = CancelToken::new();
    let call = |method| a.replies(Request::new(method, Vec::new()).token(&token)).unwrap();
    let [mut first, mut second, dropped] = [0, 1, 2].map(call);
    for _ in 0..3 {
        let (call, heard) = (requests.next().await.unwrap(), heard.clone());
        tokio::spawn(async move {
            call.cancelled().await;
            heard.send(call.method).unwrap();
            assert!(call.answer(vec![0; 100_000]).await.is_err());
        });
    }
    drop(dropped);
    assert_eq!(cancels.recv().await, Some(2));
    token.cancel();
    let cancelled = Stop::Interrupted(Interruption::Cancelled);
    for replies in [&mut first, &mut second] {
        assert_eq!(replies.next().await.unwrap_err(), Error::Call(CallError::Unknown(cancelled)));
    }
    assert_eq!(cancels.recv().await.unwrap() + cancels.recv().await.unwrap(), 1);
    assert_eq!(call(3).next().await.unwrap_err(), Error::Call(CallError::NeverSent(cancelled)));

    let late =
        a.call(Request::new(4, Vec::new()).timeout(Duration::from_millis(20))).await.unwrap_err();
    let timed_out = Stop::Interrupted(Interruption::TimedOut);
    assert!(
        [CallError::Unknown(timed_out), CallError::NeverSent(timed_out)]
            .map(Error::Call)
            .contains(&late)
    );

    let mut broken = a.replies(Request::new(5, Vec::new())).unwrap();
    let call = requests.next().await.unwrap();
    b.close().await.unwrap();
    call.cancelled().await;
    assert_eq!(broken.next().await.unwrap_err(), Error::Call(CallError::Unknown(Stop::Broke)));
    assert_eq!(
        a.call(Request::new(6, Vec::new())).await.unwrap_err(),
        Error::Call(CallError::NeverSent(Stop::Broke))
    );
    assert!(requests.next().await.is_none() && token.pending() == 0);
}

pub async fn bytes_go_in_and_out_without_a_copy(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let (bytes, room) =
        (Bytes::from(pattern(3, 100_000)), b.domain().unwrap().allocate(100_000).unwrap());
    let places = [bytes.as_ptr(), room.as_ptr()].map(|it| it.addr());
    let (sent, message) =
        tokio::try_join!(a.send(1, bytes.clone()), b.receive(Filter::ANY, room)).unwrap();
    let [sent, got] = [sent.into_bytes(), message.payload.into_bytes()];
    assert!([&sent, &got].map(|it| it.as_ptr().addr()) == places && got == bytes);
    assert_eq!(hosts.client.counters().copied.sent, 0);
    let refused = b.receive(Filter::ANY, got).await.unwrap_err();
    assert_eq!(*refused.error(), Error::Refused(verbatim_rdma::Error::ReadOnlyBuffer));
}

pub async fn a_claim_keeps_a_message_until_it_is_dropped(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let send = async {
        for tag in 0..3 {
            a.send_copy(tag, &[]).await.unwrap();
        }
    };
    let (first, second, ()) =
        tokio::join!(biased; b.claim(Filter::ANY), b.claim(Filter::ANY), send);
    assert_eq!(b.receive_vec(Filter::ANY).await.unwrap().envelope.tag(), 2);
    assert_eq!(second.unwrap().receive(Vec::new()).await.unwrap().envelope.tag(), 1);
    drop(first);
    assert_eq!(b.peek(Filter::ANY).await.unwrap().tag(), 0);
}

pub async fn a_batch_moves_shared_pages_over_rails(hosts: Hosts<impl SendBackend>) {
    const PAGE: usize = 16 << 10;
    let config = Config::new().timeout(LIMIT);
    let near = hosts.client.connect_rails(Setup::Cm, hosts.listener.address(), config.clone());
    let (near, far) = tokio::try_join!(near, hosts.listener.accept_rails(config)).unwrap();
    let memory =
        far.channel().await.unwrap().domain().unwrap().expose(40 * PAGE, Access::Local).unwrap();
    assert_eq!(far.share(memory.clone(), Access::RemoteReadWrite), Ok(0));
    let share = near.shared(0).await.unwrap();
    let place = |index: usize| share.slice(((39 - index) * PAGE) as u64, PAGE as u64).unwrap();

    let pool = near.channel().await.unwrap().domain().unwrap().pool(PAGE, 40).unwrap();
    let writes = (0..40)
        .map(|index| Piece::write(pool.copy_of(&pattern(index, PAGE)).unwrap(), place(index)));
    let mut page = vec![0; PAGE];
    for (index, piece) in near.transfer_all(writes.collect()).await.unwrap().into_iter().enumerate()
    {
        memory.copy_out((39 - index) * PAGE, &mut page).unwrap();
        assert!(piece.status.is_ok() && page == pattern(index, PAGE));
    }
    let (channel, handle) = near.locate(place(5)).unwrap();
    let read =
        channel.transfer_all(vec![Piece::read(pool.allocate().unwrap(), handle)]).await.unwrap();
    assert!(read.into_iter().all(|it| *it.buffers.into_buffer().unwrap() == pattern(5, PAGE)));
    assert_eq!((near.finish().await, far.closed().await), (Ok(()), Ok(Cause::Goodbye)));
}
