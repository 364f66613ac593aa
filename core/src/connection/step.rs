//! The steps of a connection's life, and their order for each way of setting up.

use crate::action::Action;

/// One thing that a connection does or waits for. It displays as "while …" would go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the step is")]
pub enum Step {
    #[error("checking the address")]
    CheckLoopback,
    #[error("querying the devices")]
    QueryDevices,
    #[error("creating the rdma_cm id")]
    CreateId,
    /// A listener's step, for a peer whose connection is not ready in time.
    #[error("the connection was half open")]
    AwaitRequest,
    #[error("adopting the request")]
    Adopt,
    #[error("starting to resolve the address")]
    ResolveAddress,
    #[error("resolving the address")]
    AwaitAddress,
    #[error("dialling the peer")]
    Dial,
    #[error("asking for the peer's ports")]
    AskPorts,
    #[error("waiting for the peer's ports")]
    AwaitPorts,
    #[error("checking the config against the device")]
    CheckConfig,
    #[error("setting rdma_cm options")]
    SetOptions,
    #[error("starting to resolve the route")]
    ResolveRoute,
    #[error("resolving the route")]
    AwaitRoute,
    #[error("allocating the protection domain")]
    AllocateDomain,
    #[error("creating the completion queue")]
    CreateCompletionQueue,
    #[error("creating the queue pair")]
    CreateQueuePair,
    #[error("moving the queue pair to INIT")]
    Init,
    #[error("registering the probe's memory")]
    RegisterProbe,
    #[error("waiting for the program's own set-up")]
    AwaitSetup,
    #[error("posting the first receives")]
    PostReceives,
    #[error("sending the request")]
    Connect,
    #[error("handing out the descriptor")]
    Describe,
    #[error("waiting for the peer's answer")]
    AwaitAnswer,
    #[error("applying INIT again")]
    Reinit,
    #[error("moving the queue pair to RTR")]
    ReadyToReceive,
    #[error("moving the queue pair to RTS")]
    ReadyToSend,
    #[error("completing the handshake")]
    Establish,
    #[error("sending the acceptance")]
    Accept,
    #[error("waiting for proof that the peer is ready")]
    AwaitPeer,
    #[error("telling rdma_cm that data has arrived")]
    Notify,

    #[error("telling the peer that this side gives up")]
    Abort,
    #[error("closing the carrier's line")]
    CloseLine,
    #[error("disconnecting")]
    Disconnect,
    #[error("moving the queue pair to the error state")]
    MoveToError,
    #[error("waiting for posted work to flush")]
    Drain,
    #[error("destroying the queue pair")]
    DestroyQueuePair,
    #[error("deregistering memory")]
    Deregister,
    #[error("destroying the rdma_cm id")]
    DestroyId,
    #[error("releasing the completion queue")]
    DestroyCompletionQueue,
    #[error("releasing the protection domain")]
    ReleaseDomain,
}

impl Step {
    /// Whether it belongs to `Closing`.
    pub fn is_teardown(self) -> bool {
        self >= Self::Abort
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
