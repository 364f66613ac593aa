//! The user's calls on a recording.

use verbatim_core::Engine;

use super::Endpoint;
use crate::Error;
use crate::backend::Backend;
use crate::trace::{Recorder, Recording};

impl<B: Backend> Endpoint<B> {
    /// Writes a [trace](crate::trace) of all that this endpoint does, until it is dropped.
    ///
    /// # Errors
    ///
    /// If the endpoint has been used or is being recorded. A write that fails, the first included,
    /// stops the recording and nothing else, and [`Recording::failure`] tells of it.
    pub fn record(&mut self, recorder: Recorder) -> Result<Recording, Error> {
        let (config, seed) = self.origin;
        if self.tap.scribe().is_some() || self.engine != Engine::new(config, seed) {
            return Err(Error::TooLateToRecord);
        }
        let writer = recorder.start(config, seed);
        let recording = writer.recording();
        self.tap.audience().scribe = Some(Box::new(writer));
        Ok(recording)
    }

    /// Puts a line of your own into the trace, if there is one.
    pub fn annotate(&mut self, text: impl std::fmt::Display) {
        if let Some(scribe) = self.tap.scribe() {
            scribe.note(text.to_string());
        }
    }

    /// Ends the trace now, if there is one.
    pub fn stop_recording(&mut self) {
        self.tap.dismiss_scribe(&self.engine);
    }
}
