//! Calls that are answered, streamed, failed, cancelled and late, on a channel that may reconnect.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinSet, spawn_local};
use verbatim_rdma::calls::{CallConfig, CallError, Request, Stop};
use verbatim_rdma::tokio::{Call, Channel, Error};
use verbatim_rdma::{CancelToken, ListenConfig, RetryPolicy};

use super::{Outcome, PORT, contents, draw_pair, excuse, flaky, listen, stubborn};
use crate::Mock;
use crate::sim::{AsyncNode, Simulation};

const ECHO: u16 = 0;
const STREAM: u16 = 1;
const FAIL: u16 = 2;
const DROP: u16 = 3;
/// It is answered only by a cancel.
const HANG: u16 = 4;
/// More than the window for replies.
const REPLIES: u64 = 20;

/// Each call has a number, in the first bytes of its request.
#[derive(Default)]
struct Ledger {
    made: u64,
    ran: BTreeSet<u64>,
    never_sent: BTreeSet<u64>,
}

/// Tasks make calls on one channel to a server with little room. No call runs twice, none that is
/// reported as never sent has run, and every call ends.
pub fn async_calls() -> Simulation {
    Simulation::new(|scene| {
        let (server, address, client, config) = draw_pair(scene);
        let room = CallConfig::new().open_calls(1 + scene.random(4) as u16).request_bytes(20_000);
        let dialling = config.clone().retry(RetryPolicy::new().reconnect(scene.random(2) == 0));
        let ledger = Rc::new(RefCell::new(Ledger::default()));
        let (served, made) = (Rc::clone(&ledger), Rc::clone(&ledger));
        scene.server(&server, move |node| {
            let (config, ledger) = (config.clone(), Rc::clone(&served));
            listen(node, PORT, ListenConfig::new(), move |node, request| {
                let (channel, ledger) =
                    (node.endpoint().accept(request, config.clone()), Rc::clone(&ledger));
                async move {
                    let mut requests = channel?.serve(room)?;
                    while let Some(call) = stubborn(&node, async || requests.next().await).await {
                        spawn_local(answer(node.clone(), call, Rc::clone(&ledger)));
                    }
                    Ok(())
                }
            })
        });
        scene.client(&client, move |node| {
            let (config, ledger) = (dialling.clone(), Rc::clone(&made));
            async move {
                excuse(
                    &node,
                    ask_all(&node, node.endpoint().connect(address, config).await, ledger).await,
                )
            }
        });
        scene.finally(move || {
            let Ledger { ran, never_sent, .. } = &*ledger.borrow();
            ran.intersection(never_sent)
                .next()
                .map_or(Ok(()), |it| Err(format!("call {it} was never sent, but ran").into()))
        });
    })
}

fn request(number: u64, length: usize) -> Vec<u8> {
    [&number.to_le_bytes()[..], &contents(number, length)].concat()
}

fn reply(number: u64, index: u64) -> Vec<u8> {
    contents(number + index, if index % 8 == 3 { 1000 } else { 4 })
}

async fn answer(node: AsyncNode, mut call: Call<Mock>, ledger: Rc<RefCell<Ledger>>) {
    let bytes = std::mem::take(&mut call.payload).into_vec();
    let number = u64::from_le_bytes(*bytes.first_chunk().expect("a request is damaged"));
    assert!(bytes == request(number, bytes.len() - 8), "request {number} is damaged");
    assert!(ledger.borrow_mut().ran.insert(number), "call {number} ran twice");
    // An ending goes out once its future has been polled, and only a cancel makes that fail.
    let _ = match call.method {
        ECHO => call.answer(contents(number, bytes.len().min(1500))).await,
        STREAM => {
            for index in 0..REPLIES {
                if stubborn(&node, async || call.reply(reply(number, index)).await).await.is_err() {
                    return;
                }
            }
            call.end().await
        }
        FAIL => call.fail(number as u16).await,
        HANG => {
            stubborn(&node, async || call.cancelled().await).await;
            return node.reach("a server heard of a cancel");
        }
        _ => return,
    };
}

async fn ask_all(
    node: &AsyncNode,
    channel: Result<Channel<Mock>, Error>,
    ledger: Rc<RefCell<Ledger>>,
) -> Outcome {
    let (channel, mut tasks) = (channel?, JoinSet::new());
    for _ in 0..3 {
        let (node, channel, ledger) = (node.clone(), channel.clone(), Rc::clone(&ledger));
        tasks.spawn_local(async move {
            for _ in 0..3 {
                let (method, token) = (node.random(5) as u16, CancelToken::new());
                let asked = ask(&node, &channel, method, &token, &ledger);
                let outcome =
                    if node.random(4) == 3 { flaky(&node, asked).await } else { Some(asked.await) };
                excuse(&node, outcome.unwrap_or(Ok(()))).expect("a call failed");
            }
        });
    }
    tasks.join_all().await;
    // Room that any of those had kept would hold this up for ever.
    ask(node, &channel, ECHO, &CancelToken::new(), &ledger).await?;
    Ok(channel.finish().await?)
}

async fn ask(
    node: &AsyncNode,
    channel: &Channel<Mock>,
    method: u16,
    token: &CancelToken,
    ledger: &RefCell<Ledger>,
) -> Outcome {
    ledger.borrow_mut().made += 1;
    let (number, length) =
        (ledger.borrow().made, [0, 0, 100, 1000, 1000, 100, 0, 17_000][node.random(8) as usize]);
    let mut call = Request::new(method, request(number, length)).token(token);
    let timed = method == HANG || node.random(6) == 5;
    if timed {
        call = call.timeout(Duration::from_micros(node.random(400)));
    }
    if node.random(3) == 2 {
        call = call.reply_into(Vec::with_capacity(200));
    }
    let (mut replies, mut count) = (channel.replies(call)?, 0);
    let error = loop {
        if node.random(40) == 39 {
            token.cancel();
        }
        let payload = match stubborn(node, async || replies.next().await).await {
            Ok(Some(payload)) => payload,
            Ok(None) => {
                assert_eq!(
                    Some(&count),
                    [1, REPLIES].get(usize::from(method)),
                    "replies to {number}"
                );
                node.reach("a call was answered");
                return Ok(());
            }
            Err(error) => break error,
        };
        let expected = if method == ECHO {
            contents(number, (length + 8).min(1500))
        } else {
            reply(number, count)
        };
        assert!(payload.into_vec() == expected, "reply {count} to {number} is wrong");
        count += 1;
    };
    if let Error::Call(CallError::NeverSent(_)) = error {
        node.reach("a call was never sent");
        ledger.borrow_mut().never_sent.insert(number);
    }
    match (method, error) {
        (FAIL, Error::Call(CallError::Failed(code))) => assert_eq!(code, number as u16),
        (DROP, Error::Call(CallError::Dropped)) => {}
        (
            _,
            Error::Call(
                CallError::NeverSent(Stop::Interrupted(_))
                | CallError::Unknown(Stop::Interrupted(_)),
            ),
        ) => {
            assert!(timed || token.is_cancelled(), "call {number} was interrupted for nothing");
        }
        (_, error) => return Err(error.into()),
    }
    Ok(())
}
