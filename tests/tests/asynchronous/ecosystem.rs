//! Code that was written for sockets, unchanged on a channel's stream.

use futures_util::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use verbatim_rdma::tokio::SendBackend;

use super::{Hosts, pattern};

/// The last is more than the stream's budget.
const SIZES: [usize; 4] = [0, 1, 5000, 400_000];

pub async fn the_length_delimited_codec_runs_over_the_stream(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let [near, mut far] = [a, b].map(|it| Framed::new(it.stream(), LengthDelimitedCodec::new()));
    let echo = tokio::spawn(async move {
        while let Some(frame) = far.next().await {
            far.send(frame.unwrap().freeze()).await.unwrap();
        }
    });
    let (mut sink, frames) = near.split();
    let echoes = tokio::spawn(frames.map(|frame| frame.unwrap().to_vec()).collect::<Vec<_>>());
    for size in SIZES {
        sink.send(Bytes::from(pattern(size, size))).await.unwrap();
    }
    sink.close().await.unwrap();
    assert!(echoes.await.unwrap() == SIZES.map(|size| pattern(size, size)));
    echo.await.unwrap();
}

pub async fn hyper_runs_over_the_stream(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let [near, far] = [a, b].map(|channel| TokioIo::new(channel.stream()));
    let service = hyper::service::service_fn(|request: Request<Incoming>| async {
        let response = Response::builder().header("asked-for", request.uri().path());
        let body = request.into_body().collect().await?.to_bytes();
        hyper::Result::Ok(response.body(Full::new(body)).unwrap())
    });
    let server =
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(far, service));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(near).await.unwrap();
    let client = tokio::spawn(connection);

    for size in SIZES {
        let (path, body) = (format!("/{size}"), Bytes::from(pattern(size, size)));
        sender.ready().await.unwrap();
        let request = Request::post(&path).body(Full::new(body.clone())).unwrap();
        let response = sender.send_request(request).await.unwrap();
        assert!(response.status() == 200 && response.headers()["asked-for"] == path);
        assert!(response.into_body().collect().await.unwrap().to_bytes() == body);
    }
    drop(sender);
    client.await.unwrap().unwrap();
    server.await.unwrap().unwrap();
}
