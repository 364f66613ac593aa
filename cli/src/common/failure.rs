//! The one error that a failed command prints.

use std::{fmt, io};

use verbatim_rdma::{Cause, Error, Refused};
use verbatim_verbs::OpenError;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    cause: String,
    /// `None` if the cause's own words say what to do.
    remedy: Option<String>,
}

impl Failure {
    pub fn new(cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), remedy: Some(remedy.to_string()) }
    }

    /// For a cause whose own words say what to do.
    pub fn plain(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), remedy: None }
    }

    pub fn during(self, doing: impl fmt::Display) -> Self {
        Self { cause: format!("{doing}: {}", self.cause), ..self }
    }

    /// Adds another way out to its remedy.
    pub fn or(self, other: &str) -> Self {
        let remedy = self.remedy.map_or_else(|| other.into(), |first| format!("{first}; {other}"));
        Self { remedy: Some(remedy), ..self }
    }

    /// Both causes, with the later one's remedy if that is the `better`.
    pub fn and(self, later: Self, better: bool) -> Self {
        let remedy = if better { later.remedy } else { self.remedy };
        Self { cause: format!("{}; {}", self.cause, later.cause), remedy }
    }

    pub fn into_parts(self) -> (String, Option<String>) {
        (self.cause, self.remedy)
    }

    pub fn interrupted() -> Self {
        Self::new("interrupted by a signal", "let it run to its end, or lower --count")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}", self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\nremedy: {remedy}"))
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::NeedsCm => Self::new(cause, "connect through rdma_cm, with --setup cm"),
            _ => Self::new(&cause, cause.remedy()),
        }
    }
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        Self::new(&error, format_args!("{} (`verbatim doctor` says more)", error.remedy()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::plain(error)
    }
}

impl<T> From<Refused<T>> for Failure {
    fn from(refused: Refused<T>) -> Self {
        Error::from(refused).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let remedy = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => "check the path",
            io::ErrorKind::PermissionDenied => "check the permissions",
            io::ErrorKind::StorageFull => "make room there, or write somewhere else",
            _ => "check the file, and this process's limits (`ulimit -a`)",
        };
        Self::new(error, remedy)
    }
}

/// Says what was being done when an error came.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Failure>> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| error.into().during(doing))
    }
}
