//! An `ibacm` that does not answer. librdmacm looks for one only once, so this needs a process of
//! its own.

use std::io::Read;
use std::net::{SocketAddr, TcpListener};

use verbatim_rdma::conformance::rig::Checked;
use verbatim_rdma::{Cause, Config, ListenConfig, Setup, Step};
use verbatim_verbs::Verbs;

use super::{CLIENT, MS, SERVER, listening};

/// Where ibacm says which port of the loopback address it listens on.
const PORT_FILE: &str = "/run/ibacm.port";

#[test]
#[ignore = "needs rxe in the lab"]
fn while_ibacm_is_silent_the_attempt_ends_at_its_deadline_and_other_connections_go_on() -> Checked {
    let daemon = TcpListener::bind("127.0.0.1:0")?;
    std::fs::write(PORT_FILE, daemon.local_addr()?.port().to_string())?;
    let (mut rig, address) = listening(Verbs::open()?)?;
    let stuck = rig.connect(CLIENT, address, Config::new().timeout(1000 * MS))?;

    // The daemon runs on this thread, so a loop that waited for it would never get here.
    assert_eq!(rig.ended(stuck)?, Cause::TimedOut { step: Step::ResolveRoute });
    let carrier = ListenConfig::new().setup(Setup::Carrier);
    let target =
        Setup::Carrier.target(rig.listen(SERVER, SocketAddr::new(address.ip(), 0), carrier)?);
    let (client, server) = rig.link((CLIENT, Config::new()), (SERVER, Config::new()), target, 0)?;
    rig.exchange(client, server)?;

    let (mut question, _) = daemon.accept()?;
    std::fs::remove_file(PORT_FILE)?;
    assert!(question.read(&mut [0; 1024])? > 0);
    drop(question);
    assert!(rig.released(stuck)?.is_empty());
    rig.shut_down()
}
