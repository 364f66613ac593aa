//! An address that goes under traffic. Not on iWARP, where TCP waits for it to come back.

use verbatim_rdma::conformance::rig::Checked;
use verbatim_rdma::{Cause, Config, Opcode, Status, WorkError};
use verbatim_verbs::Verbs;

use super::{CLIENT, SERVER, listening, shell};

#[test]
#[ignore = "needs rxe in the lab"]
fn an_address_that_is_removed_under_traffic_is_the_cause_even_if_a_send_fails_first() -> Checked {
    let (mut rig, address) = listening(Verbs::open()?)?;
    let config = Config::new().source("198.51.100.3:0".parse()?).ack_timeout(10);
    for _ in 0..3 {
        shell(
            "ip addr add 198.51.100.3/32 dev $VERBATIM_LAB_LINK
             lab-wait 20 sh -c 'cat /sys/class/infiniband/*/ports/1/gids/? | grep -q c633:6403'",
        )?;
        let (client, _) =
            rig.link((CLIENT, config.clone()), (SERVER, Config::new()), address.into(), 1)?;
        shell("ip addr del 198.51.100.3/32 dev $VERBATIM_LAB_LINK")?;
        // Posted before the endpoint has read any event.
        rig.send(client, b"from nowhere", 0)?;
        rig[client].flush();
        assert_eq!(rig.ended(client)?, Cause::AddressLost);
        let result = rig.done(client, Opcode::Send)?.result;
        assert_eq!(result, Err(WorkError::Failed(Status::ADDRESS_LOST)));
    }
    rig.shut_down()
}
