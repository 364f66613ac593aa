//! Messages that are received in every way, and a reply after a half-close.

use verbatim_rdma::ListenConfig;
use verbatim_rdma::channel::{Fate, Filter};
use verbatim_rdma::tokio::{Channel, Error, Message};

use super::{Outcome, PORT, contents, draw_pair, excuse, flaky, listen, raw, stubborn};
use crate::Mock;
use crate::sim::{AsyncNode, Simulation};

const LENGTHS: [usize; 5] = [0, 8, 500, 700, 2000];
const COUNT: u64 = 10;

/// A client sends messages on a channel and shuts down, and its server says which it got. Another has
/// a raw connection echo and write. All of them drop futures at random.
pub fn async_channels() -> Simulation {
    Simulation::new(|scene| {
        let (server, address, client, config) = draw_pair(scene);
        let accepting = config.clone();
        scene.server(&server, move |node| {
            let config = accepting.clone();
            tokio::task::spawn_local(listen(
                node.clone(),
                PORT + 1,
                ListenConfig::new(),
                raw::serve,
            ));
            listen(node, PORT, ListenConfig::new(), move |node, request| {
                let channel = node.endpoint().accept(request, config.clone());
                async move { serve(&node, channel?).await }
            })
        });
        scene.client(&client, move |node| {
            let config = config.clone();
            async move {
                let talk =
                    async { send(&node, node.endpoint().connect(address, config).await?).await };
                let (talked, echoed) =
                    tokio::join!(biased; talk, raw::ask(&node, (address.ip(), PORT + 1).into()));
                excuse(&node, talked.and(echoed))
            }
        });
    })
}

async fn send(node: &AsyncNode, channel: Channel<Mock>) -> Outcome {
    let (mut sure, mut possible) = (0_u64, 0_u64);
    for tag in 0..COUNT {
        let bytes = contents(tag, LENGTHS[node.random(5) as usize]);
        let fate = if bytes.len() <= 500 && node.random(2) == 0 {
            flaky(node, channel.send_copy(tag, &bytes))
                .await
                .transpose()?
                .map_or(Fate::NeverSent, |()| Fate::Delivered)
        } else {
            let mut sending = channel.send(tag, bytes);
            let sent = match flaky(node, &mut sending).await {
                Some(sent) => Some(sent),
                None if node.random(2) == 0 => Some(sending.cancel().await),
                None => None,
            };
            match sent.map(|sent| sent.map_err(Error::from)) {
                Some(Ok(_)) => Fate::Delivered,
                Some(Err(Error::Undelivered(fate))) => fate,
                Some(Err(error)) => return Err(error.into()),
                None => Fate::Unknown,
            }
        };
        sure |= u64::from(fate == Fate::Delivered) << tag;
        possible |= u64::from(fate != Fate::NeverSent) << tag;
    }
    stubborn(node, async || channel.shut_down().await).await?;
    let got = stubborn(node, async || channel.peek(Filter::ANY).await).await?.tag();
    assert!(
        got & sure == sure && got & possible == got,
        "{got:b} came, of {sure:b} to {possible:b}"
    );
    node.reach("a reply came after a shutdown");
    Ok(channel.finish().await?)
}

async fn serve(node: &AsyncNode, channel: Channel<Mock>) -> Outcome {
    let mut got = 0_u64;
    loop {
        let Message { envelope, payload, .. } =
            match stubborn(node, async || receive(node, &channel).await).await {
                Ok(message) => message,
                Err(error @ Error::Receive(it)) if it.envelope().is_some() => {
                    return Err(error.into());
                }
                Err(_) => break,
            };
        let tag = envelope.tag();
        assert!(got >> tag == 0, "{tag} came after {got:b}");
        assert!(payload.into_vec() == contents(tag, envelope.len()), "{tag} is damaged");
        got |= 1 << tag;
    }
    // This fails unless the end was a shutdown.
    Ok(channel.send_copy(got, &[]).await?)
}

async fn receive(node: &AsyncNode, channel: &Channel<Mock>) -> Result<Message, Error> {
    match node.random(3) {
        0 => channel.receive_vec(Filter::ANY).await,
        1 => {
            let envelope = channel.peek(Filter::ANY).await?;
            Ok(channel.receive(Filter::ANY, Vec::with_capacity(envelope.len())).await?)
        }
        _ => {
            let claimed = channel.claim(Filter::ANY).await?;
            let length = claimed.envelope().len();
            let room = channel.domain().ok().and_then(|domain| domain.allocate(length).ok());
            Ok(match room {
                Some(buffer) => claimed.receive(buffer).await?,
                None => claimed.receive(Vec::with_capacity(length)).await?,
            })
        }
    }
}
