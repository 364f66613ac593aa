//! Values of options that several subcommands take.

use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

/// The value of `--setup`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Setup {
    /// Through rdma_cm
    #[default]
    Cm,
    /// Out of band, over TCP; not on iWARP
    Tcp,
}

impl Setup {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cm => "rdma_cm",
            Self::Tcp => "TCP",
        }
    }
}

impl From<Setup> for verbatim_rdma::Setup {
    fn from(setup: Setup) -> Self {
        match setup {
            Setup::Cm => Self::Cm,
            Setup::Tcp => Self::Carrier,
        }
    }
}

/// Parses a time in seconds, which may have a fraction.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    (text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds)))
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.001 to 86400")
}
