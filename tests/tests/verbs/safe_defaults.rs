//! The defaults between endpoints of one guest.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use verbatim_rdma::{Access, Config, Endpoint, Event, ListenConfig};
use verbatim_verbs::Verbs;

use crate::defaults::{Site, scenarios};

fn address() -> SocketAddr {
    SocketAddr::new(std::env::var("VERBATIM_LAB_ADDR").expect("no lab").parse().unwrap(), 0)
}

fn in_the_lab(scenario: fn(Site<Verbs>)) {
    let open = Arc::new(|| Verbs::open().unwrap());
    scenario(Site { server: open.clone(), client: open, address: address() });
}

scenarios!(
    #[ignore = "needs an RDMA device"]
    in_the_lab
);

/// siw checks a write's key at the start of a frame. So the peer here is a plain socket, which
/// sends half of a frame before the key is revoked and half after.
#[test]
#[ignore = "needs siw"]
fn on_siw_a_write_that_outlives_its_key_touches_no_buffer() {
    const HALF: usize = 500;
    let mut server = Endpoint::new(Verbs::open().unwrap()).unwrap();
    server.listen(address(), ListenConfig::new()).unwrap();
    let next = |server: &mut Endpoint<Verbs>| server.wait(Some(Duration::from_secs(60))).unwrap();
    let Event::Listening { address, .. } = next(&mut server) else { panic!("it does not listen") };

    // MPA revision 1, without markers, CRC or private data.
    let mut peer = TcpStream::connect(address).unwrap();
    peer.set_nodelay(true).unwrap();
    peer.write_all(b"MPA ID Req Frame\x00\x01\x00\x00").unwrap();
    let (exposure, remote) = loop {
        match next(&mut server) {
            Event::Incoming(request) => _ = server.accept(request, Config::new()).unwrap(),
            Event::Setup { connection, .. } => server.proceed(connection).unwrap(),
            Event::Ready { connection, .. } => {
                let buffer =
                    server.domain(connection).unwrap().register(vec![0; 2 * HALF]).unwrap();
                server.expose(connection, buffer, Access::RemoteWrite, 0).unwrap();
            }
            Event::Exposed { exposure, remote, .. } => break (exposure, remote),
            other => panic!("{other:?}"),
        }
    };
    peer.read_exact(&mut [0; 20]).unwrap();

    // The length, a tagged last segment of a write, and where it goes.
    let head = [
        &(14 + 2 * HALF as u16).to_be_bytes()[..],
        &[0xc1, 0x40],
        &remote.key().to_be_bytes(),
        &remote.address().to_be_bytes(),
    ];
    peer.write_all(&[&head.concat()[..], &[1; HALF]].concat()).unwrap();
    let mut byte = [0];
    while byte != [1] {
        assert!(server.wait(Some(Duration::from_millis(10))).is_none());
        server.exposed(exposure).unwrap().copy_out(HALF - 1, &mut byte).unwrap();
    }
    server.revoke(exposure).unwrap();
    let Event::Revoked { buffers, .. } = next(&mut server) else { panic!("it is not revoked") };

    // The rest and its CRC field. The end of the stream comes behind them, and shows that they came.
    peer.write_all(&[&[2; HALF][..], &[0; 4]].concat()).unwrap();
    drop(peer);
    assert!(matches!(next(&mut server), Event::Ended { .. }));
    assert!(buffers.into_buffer().unwrap()[..] == [[1; HALF], [0; HALF]].concat());
}
