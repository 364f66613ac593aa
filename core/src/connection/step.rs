//! The steps of a connection's life, and their order for each way of setting up.

use crate::action::Action;

/// One thing that a connection does or waits for. It displays as "while …" would go on.
///
/// Its number is in the tickets that traces hold, so a new step takes a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the step is")]
pub enum Step {
    #[display("checking the address")]
    CheckLoopback = 0,
    #[display("querying the devices")]
    QueryDevices = 1,
    #[display("creating the rdma_cm id")]
    CreateId = 2,
    /// A listener's step, for a peer whose connection is not ready in time.
    #[display("the connection was half open")]
    AwaitRequest = 3,
    #[display("adopting the request")]
    Adopt = 4,
    #[display("starting to resolve the address")]
    ResolveAddress = 5,
    #[display("resolving the address")]
    AwaitAddress = 6,
    #[display("dialling the peer")]
    Dial = 7,
    #[display("asking for the peer's ports")]
    AskPorts = 8,
    #[display("waiting for the peer's ports")]
    AwaitPorts = 9,
    #[display("checking the config against the device")]
    CheckConfig = 10,
    #[display("setting rdma_cm options")]
    SetOptions = 11,
    #[display("starting to resolve the route")]
    ResolveRoute = 12,
    #[display("resolving the route")]
    AwaitRoute = 13,
    #[display("allocating the protection domain")]
    AllocateDomain = 14,
    #[display("creating the completion queue")]
    CreateCompletionQueue = 15,
    #[display("creating the queue pair")]
    CreateQueuePair = 16,
    #[display("moving the queue pair to INIT")]
    Init = 17,
    #[display("registering the probe's memory")]
    RegisterProbe = 18,
    #[display("waiting for the program's own set-up")]
    AwaitSetup = 19,
    #[display("posting the first receives")]
    PostReceives = 20,
    #[display("sending the request")]
    Connect = 21,
    #[display("handing out the descriptor")]
    Describe = 22,
    #[display("waiting for the peer's answer")]
    AwaitAnswer = 23,
    #[display("applying INIT again")]
    Reinit = 24,
    #[display("moving the queue pair to RTR")]
    ReadyToReceive = 25,
    #[display("moving the queue pair to RTS")]
    ReadyToSend = 26,
    #[display("completing the handshake")]
    Establish = 27,
    #[display("sending the acceptance")]
    Accept = 28,
    #[display("waiting for proof that the peer is ready")]
    AwaitPeer = 29,
    #[display("telling rdma_cm that data has arrived")]
    Notify = 30,

    #[display("telling the peer that this side gives up")]
    Abort = 31,
    #[display("closing the carrier's line")]
    CloseLine = 32,
    #[display("disconnecting")]
    Disconnect = 33,
    #[display("moving the queue pair to the error state")]
    MoveToError = 34,
    #[display("waiting for posted work to flush")]
    Drain = 35,
    #[display("destroying the queue pair")]
    DestroyQueuePair = 36,
    #[display("deregistering memory")]
    Deregister = 37,
    #[display("destroying the rdma_cm id")]
    DestroyId = 38,
    #[display("releasing the completion queue")]
    DestroyCompletionQueue = 39,
    #[display("releasing the protection domain")]
    ReleaseDomain = 40,
    #[display("deallocating memory windows")]
    Unbind = 41,
    #[display("collecting the last shared receives")]
    Collect = 42,

    #[display("collecting earlier queue pairs' completions")]
    Sweep = 43,
}

impl Step {
    /// Whether it belongs to `Closing`.
    pub fn is_teardown(self) -> bool {
        (Self::Abort..=Self::Collect).contains(&self)
    }
}

/// What a step needs, given the facts so far.
pub(super) enum Move {
    Act(Action),
    Wait,
    Pass,
}

impl Move {
    pub(super) const fn wait_for(fact: bool) -> Self {
        if fact { Self::Pass } else { Self::Wait }
    }
}

/// A way of setting up, in one role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Ladder {
    CmConnector,
    CmAcceptor,
    CarrierConnector,
    CarrierAcceptor,
    Offer,
    Answer,
}

/// Every ladder has the same middle: a queue pair in INIT with the user's receives on it.
macro_rules! ladder {
    ([$($before:ident),*], [$($after:ident),*]) => {
        &[
            $(Step::$before,)*
            Step::AllocateDomain,
            Step::CreateCompletionQueue,
            Step::CreateQueuePair,
            Step::Sweep,
            Step::Init,
            Step::RegisterProbe,
            Step::AwaitSetup,
            Step::PostReceives,
            $(Step::$after,)*
        ]
    };
}

impl Ladder {
    #[rustfmt::skip]
    pub(super) const fn steps(self) -> &'static [Step] {
        match self {
            Self::CmConnector => ladder!(
                [CheckLoopback, CreateId, ResolveAddress, AwaitAddress, CheckConfig, SetOptions,
                 ResolveRoute, AwaitRoute],
                [Connect, AwaitAnswer, Reinit, ReadyToReceive, ReadyToSend, Establish]
            ),
            Self::CmAcceptor => ladder!(
                [Adopt, CheckConfig, SetOptions],
                [ReadyToReceive, ReadyToSend, Accept, AwaitPeer, Notify]
            ),
            Self::CarrierConnector => ladder!(
                [QueryDevices, Dial, AskPorts, AwaitPorts, CheckConfig],
                [Connect, AwaitAnswer, ReadyToReceive, ReadyToSend, AwaitPeer]
            ),
            Self::CarrierAcceptor => ladder!(
                [Adopt, CheckConfig],
                [ReadyToReceive, ReadyToSend, Accept, AwaitPeer]
            ),
            Self::Offer => ladder!(
                [QueryDevices, CheckConfig],
                [Describe, AwaitAnswer, ReadyToReceive, ReadyToSend, AwaitPeer]
            ),
            Self::Answer => ladder!(
                [QueryDevices, CheckConfig],
                [ReadyToReceive, ReadyToSend, Describe, AwaitPeer]
            ),
        }
    }

    pub(super) const fn uses_cm(self) -> bool {
        matches!(self, Self::CmConnector | Self::CmAcceptor)
    }

    pub(super) const fn uses_carrier(self) -> bool {
        matches!(self, Self::CarrierConnector | Self::CarrierAcceptor)
    }
}
