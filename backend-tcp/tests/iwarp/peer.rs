//! Two endpoints on loopback, and a peer that is a bare socket.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use verbatim_rdma::conformance::rig::{Checked, End, Rig};
use verbatim_rdma::{Config, ListenConfig};
use verbatim_tcp::{Settings, Tcp};

use crate::frames;

pub const SERVER: usize = 0;
pub const CLIENT: usize = 1;
/// Enhanced, to serve and issue four reads.
pub const ENHANCED: u8 = 0x10;
pub const DEPTHS: [u8; 4] = [0, 4, 0, 4];

pub struct Scene {
    pub rig: Rig<Tcp>,
    /// Where the server listens.
    pub address: SocketAddr,
}

impl Scene {
    pub fn new(settings: Settings) -> Checked<Self> {
        let mut rig = Rig::real_time([Tcp::open_with(settings)?, Tcp::open_with(settings)?])?;
        let address = rig.listen(SERVER, (Ipv4Addr::LOCALHOST, 0).into(), ListenConfig::new())?;
        Ok(Self { rig, address })
    }

    /// The client's end of a new connection, and the server's.
    pub fn link(&mut self) -> Checked<(End, End)> {
        self.rig.link((CLIENT, Config::new()), (SERVER, Config::new()), self.address.into(), 0)
    }

    /// A bare socket that has sent `bytes` to the server.
    pub fn call(&self, bytes: &[u8]) -> Checked<Peer> {
        let mut peer = Peer::new(TcpStream::connect(self.address)?)?;
        peer.say(bytes)?;
        Ok(peer)
    }

    /// Accepts the next request, with two receives of 4 KiB.
    pub fn accept(&mut self, config: Config) -> Checked<End> {
        let server = self.rig.accept(SERVER, config)?;
        self.rig.set_up(server, 2)?;
        self.rig.ready(server).map(|()| server)
    }

    /// A bare socket after its handshake, and the server's end.
    pub fn stranger(&mut self) -> Checked<(Peer, End)> {
        let mut peer = self.call(&frames::greeting("Req", ENHANCED, 2, &DEPTHS))?;
        let server = self.accept(Config::new())?;
        self.hear(&mut peer, 24).map(|_| (peer, server))
    }

    /// Has the client connect to a bare socket, with two receives of 4 KiB.
    pub fn dial(&mut self, config: Config) -> Checked<(End, Peer)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let client = self.rig.connect(CLIENT, listener.local_addr()?, config)?;
        self.rig.set_up(client, 2)?;
        let (stream, _) = self.until(|| unless_blocked(listener.accept()))?;
        Ok((client, Peer::new(stream)?))
    }

    /// The peer's next `count` bytes, or fewer if its stream ends first.
    pub fn hear(&mut self, peer: &mut Peer, count: u64) -> Checked<Vec<u8>> {
        let (mut bytes, mut wanted) = (Vec::new(), (&peer.0).take(count));
        self.until(|| match wanted.read_to_end(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(Some(0)),
            result => unless_blocked(result),
        })?;
        Ok(bytes)
    }

    pub fn hear_all(&mut self, peer: &mut Peer) -> Checked<Vec<u8>> {
        self.hear(peer, u64::MAX)
    }

    /// Polls the endpoints until `attempt` gives something.
    pub fn until<T>(&mut self, mut attempt: impl FnMut() -> io::Result<Option<T>>) -> Checked<T> {
        let limit = self.rig[SERVER].now() + self.rig.patience;
        while self.rig[SERVER].now() < limit {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            self.rig.run_for(Duration::from_millis(1))?;
        }
        Err("the bare socket waited in vain".into())
    }
}

pub struct Peer(pub TcpStream);

impl Peer {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self(stream))
    }

    /// For as few bytes as fit in the socket.
    pub fn say(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

pub fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
