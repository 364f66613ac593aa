//! The backend alone on a real device, with no engine above it: what the endpoint cannot show.

mod rig;

use std::net::SocketAddr;

use verbatim_rdma::backend::action::{Action, CmId, Done, Parameters, Transition};
use verbatim_rdma::backend::device::{ReadDepths, Transport};
use verbatim_rdma::backend::id::{AttemptId, ListenerId};
use verbatim_rdma::backend::notice::{CmEvent, Notice};
use verbatim_verbs::{OpenError, Verbs};

use self::rig::{Rig, WAIT, lab_address};

#[test]
fn opening_finds_a_device_or_says_what_to_do() {
    match Verbs::open() {
        Ok(verbs) => assert!(!verbs.devices().unwrap().is_empty()),
        Err(error) => {
            let hint = match error {
                OpenError::NoLibrary { .. } => "install rdma-core",
                OpenError::NoKernelSupport => "modprobe",
                OpenError::NoDevice => "rdma link add",
                OpenError::Failed(failure) => failure.remedy(),
                _ => panic!("{error:?} has no test"),
            };
            assert!(error.remedy().contains(hint), "{error}: {}", error.remedy());
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_device_lists_the_address_that_reaches_it() {
    let device = Rig::new().device;
    println!("{device:?}");
    let port = &device.ports[0];
    assert!(port.active);
    assert!(port.addresses.contains(&lab_address()));
    assert!(device.limits.queue_depth > 0 && device.limits.reads.served > 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_thousand_queue_pairs_can_exist_at_once() {
    let mut rig = Rig::new();
    for slot in 0..1000 {
        rig.create_queue_pair(AttemptId::new(slot, 0));
    }
}

/// The connector offers to issue 8 reads and serve 2; the acceptor will serve all 8 and issue 1.
#[test]
#[ignore = "needs an RDMA device"]
fn read_depths_arrive_as_the_reader_sees_them() {
    let depths = |issued, served| ReadDepths { issued, served };
    let offer = |reads| {
        let mut parameters = Parameters::default();
        parameters.reads = reads;
        parameters
    };
    let (mut client, mut server) = (Rig::new(), Rig::new());
    let (attempt, listener) = (AttemptId::new(0, 0), ListenerId::new(0, 0));
    let modify = |transition| Action::ModifyQueuePair { attempt, transition };

    server.run(Action::CreateId { id: CmId::Listener(listener) });
    let address = SocketAddr::new(lab_address(), 0);
    let Done::Bound(destination) = server.run(Action::Bind { listener, address }) else {
        panic!("no address was bound");
    };
    server.run(Action::Listen { listener, backlog: 1 });

    client.run(Action::CreateId { id: CmId::Attempt(attempt) });
    client.run(Action::ResolveAddress { attempt, source: None, destination, timeout: WAIT });
    assert!(matches!(client.cm_event(), CmEvent::AddressResolved { .. }));
    client.run(Action::ResolveRoute { attempt, timeout: WAIT });
    assert_eq!(client.cm_event(), CmEvent::RouteResolved);
    client.create_queue_pair(attempt);
    client.run(modify(Transition::ManagedInit));
    client.run(Action::Connect { attempt, parameters: offer(depths(8, 2)) });

    let Notice::Request { request, arrival, .. } = server.notice() else {
        panic!("no request came");
    };
    assert_eq!(arrival.greeting.reads, depths(2, 8));
    server.run(Action::AdoptRequest { attempt, request });
    server.create_queue_pair(attempt);
    server.run(modify(Transition::ManagedInit));
    server.run(modify(Transition::ManagedReadyToReceive { reads_served: 8, min_rnr_timer: 1 }));
    server.run(modify(Transition::ManagedReadyToSend { reads_issued: 1 }));
    server.run(Action::Accept { attempt, parameters: offer(depths(1, 8)) });

    let greeting = match (arrival.attachment.transport, client.cm_event()) {
        (Transport::Iwarp, CmEvent::Established(greeting)) => greeting,
        (_, CmEvent::ConnectResponse(greeting)) => greeting,
        (_, other) => panic!("{other:?}"),
    };
    assert_eq!(greeting.reads, depths(8, 1));
}
