//! tonic's own client and server, with messages of plain bytes in place of generated ones.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::http::uri::PathAndQuery;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status, Streaming};
use tower::service_fn;
use verbatim_rdma::Config;
use verbatim_rdma::tokio::SendBackend;
use verbatim_rdma::tonic::{Connector, incoming};

use super::{Hosts, LIMIT, pattern};

struct Plain;

impl Codec for Plain {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Plain {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Plain {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining()).into()))
    }
}

pub async fn tonics_unary_and_streaming_calls_pass(
    Hosts { client, listener, .. }: Hosts<impl SendBackend>,
) {
    let service = service_fn(|request: hyper::Request<tonic::body::Body>| async {
        let mut grpc = tonic::server::Grpc::new(Plain);
        let one = service_fn(|it: Request<Vec<u8>>| async {
            it.remote_addr().ok_or_else(|| Status::internal("no peer"))?;
            Ok(Response::new(it.into_inner()))
        });
        let many = service_fn(|it: Request<Streaming<Vec<u8>>>| async {
            Ok(Response::new(it.into_inner()))
        });
        Ok::<_, Infallible>(match request.uri().path() {
            "/echo/One" => grpc.unary(one, request).await,
            _ => grpc.streaming(many, request).await,
        })
    });
    let (config, (stop, stopped)) =
        (Config::new().timeout(LIMIT), tokio::sync::oneshot::channel::<()>());
    let connector = Connector::new(&client, listener.address(), config.clone());
    let serving = Server::builder().serve_with_incoming_shutdown(
        service,
        incoming(listener, config),
        async { _ = stopped.await },
    );
    let serving = tokio::spawn(serving);

    let channel =
        Endpoint::from_static("http://echo").connect_with_connector(connector).await.unwrap();
    let (mut grpc, messages) =
        (tonic::client::Grpc::new(channel), [0, 1, 5000, 400_000].map(|it| pattern(it, it)));
    for message in messages.clone() {
        grpc.ready().await.unwrap();
        let reply = grpc
            .unary(Request::new(message.clone()), PathAndQuery::from_static("/echo/One"), Plain)
            .await;
        assert!(reply.unwrap().into_inner() == message);
    }
    grpc.ready().await.unwrap();
    let requests = Request::new(stream::iter(messages.clone()).boxed());
    let replies =
        grpc.streaming(requests, PathAndQuery::from_static("/echo/Many"), Plain).await.unwrap();
    assert!(replies.into_inner().try_collect::<Vec<_>>().await.unwrap() == messages);
    drop((grpc, stop));
    serving.await.unwrap().unwrap();
}
