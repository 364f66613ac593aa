//! `--backend verbs|tcp`, for the examples.

use std::error::Error;

use clap::ValueEnum;
use verbatim_rdma::backend::AnyBackend;
use verbatim_tcp::{Settings, Tcp};
use verbatim_verbs::Verbs;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// What carries an example's traffic when it is given an address.
#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub enum Choice {
    /// An RDMA device
    #[default]
    Verbs,
    /// iWARP over an ordinary socket, with no device
    Tcp,
}

impl Choice {
    /// The program's `--backend`, and its other arguments.
    pub fn from_arguments() -> Result<(Self, Vec<String>)> {
        let mut words: Vec<String> = std::env::args().skip(1).collect();
        let Some(at) = words.iter().position(|word| word == "--backend") else {
            return Ok((Self::default(), words));
        };
        let name = words.get(at + 1).ok_or("--backend takes verbs or tcp")?;
        let choice = Self::from_str(name, false).or(Err("--backend takes verbs or tcp"))?;
        words.drain(at..at + 2);
        if words.is_empty() {
            return Err("--backend needs an address: without one, this runs on the mock".into());
        }
        Ok((choice, words))
    }

    /// Opens it. A host with no device gets an error, and never a slower backend in silence.
    pub fn open(self) -> Result<AnyBackend> {
        Ok(match self {
            // Only `counter` uses the extensions, and its peers are processes of its own.
            Self::Tcp => {
                AnyBackend::new(Tcp::open_with(Settings::new().peers_have_extensions(true))?)
            }
            Self::Verbs => AnyBackend::new(Verbs::open().map_err(|error| {
                format!("{error}: {}; `--backend tcp` needs no device", error.remedy())
            })?),
        })
    }
}
