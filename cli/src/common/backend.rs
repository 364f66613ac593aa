//! The value of `--backend`.

use clap::ValueEnum;
use verbatim_rdma::backend::AnyBackend;
use verbatim_tcp::Tcp;
use verbatim_verbs::Verbs;

use super::{Context, Failure, Result};

/// What carries the traffic. Neither ever stands in for the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum)]
pub enum BackendKind {
    /// An RDMA device
    #[default]
    Verbs,
    /// iWARP over an ordinary socket, with no device
    Tcp,
}

impl BackendKind {
    /// Ends the remedy of an error that says that there is no device to use.
    pub const WITHOUT_A_DEVICE: &str = "`--backend tcp` needs no device";

    pub const fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
        }
    }

    pub fn open(self) -> Result<AnyBackend> {
        Ok(match self {
            Self::Verbs => AnyBackend::new(
                Verbs::open().map_err(|error| Failure::from(error).or(Self::WITHOUT_A_DEVICE))?,
            ),
            Self::Tcp => AnyBackend::new(Tcp::open().context("opening the TCP backend")?),
        })
    }
}
