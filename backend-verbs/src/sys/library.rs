//! Loading the two shared libraries, once for the process.

use std::sync::OnceLock;

use super::{CmFunctions, VerbsFunctions};

/// Every function that this crate calls.
#[derive(Debug)]
pub(crate) struct Api {
    pub verbs: VerbsFunctions,
    pub cm: CmFunctions,
}

/// A library is missing, or too old to have a function.
#[derive(Clone, Debug)]
pub(crate) struct LoadError {
    pub library: &'static str,
    /// The dynamic loader's own words.
    pub detail: String,
}

impl Api {
    pub fn get() -> Result<&'static Self, LoadError> {
        static API: OnceLock<Result<Api, LoadError>> = OnceLock::new();
        let load = || Ok(Self { verbs: VerbsFunctions::load()?, cm: CmFunctions::load()? });
        API.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

/// A library that stays loaded for good, so that pointers to its functions never dangle.
pub(super) struct Library {
    file: &'static str,
    library: std::mem::ManuallyDrop<libloading::Library>,
}

impl Library {
    pub fn open(file: &'static str) -> Result<Self, LoadError> {
        // SAFETY: rdma-core's initialisers only set up its own state, and it is never unloaded.
        let library = unsafe { libloading::Library::new(file) }.map_err(|e| failure(file, &e))?;
        Ok(Self { file, library: std::mem::ManuallyDrop::new(library) })
    }

    /// # Safety
    ///
    /// `F` must be the type of a pointer to the function called `name`.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, LoadError> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        symbol.map(|f| *f).map_err(|e| failure(self.file, &e))
    }
}

fn failure(library: &'static str, error: &libloading::Error) -> LoadError {
    LoadError { library, detail: error.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_in_the_error() {
        let error = Library::open("libverbatim-absent.so.1").err().unwrap();
        assert_eq!(error.library, "libverbatim-absent.so.1");
        assert!(error.detail.contains("libverbatim-absent.so.1"));
    }
}
