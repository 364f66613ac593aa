//! A region's registrations in other domains than its own, so that one buffer serves several rails.
//!
//! A *mirror* is made on first use and gives no peer any right. It lasts until its region goes, or the
//! last connection that has used it lets go of its domain.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};

use verbatim_core::action::Registration;

use super::Pin;
use super::region::Region;
use crate::{Domain, Error, lock};

#[derive(Debug)]
pub(super) struct Mirror(Mutex<Option<(Domain, Registration, Option<Pin>)>>);

impl Mirror {
    fn within(&self, wanted: &Domain) -> Option<Registration> {
        lock(&self.0).as_ref().filter(|(domain, ..)| domain == wanted).map(|it| it.1)
    }

    /// No request may name it.
    pub(super) fn end(&self) {
        let Some((domain, registration, pin)) = lock(&self.0).take() else { return };
        // SAFETY: a posted request holds a range of the region, and its connection this mirror.
        if let Err(failure) = unsafe { domain.deregister(&registration) } {
            tracing::warn!(%failure, "leaked a registration");
            std::mem::forget(pin);
            domain.leak();
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.end();
    }
}

/// The mirrors that one connection has used.
#[derive(Debug, Default)]
pub(crate) struct Mirrors {
    kept: Vec<Arc<Mirror>>,
    addresses: HashSet<usize>,
    /// How many it has made since this was last taken.
    pub(crate) made: u64,
}

impl Mirrors {
    /// How `domain` names `region`.
    pub(super) fn of(&mut self, region: &Region, domain: &Domain) -> Result<Registration, Error> {
        if !region.domain.is_of(domain.host()) {
            return Err(Error::ForeignBuffer);
        }
        let mut mirrors = lock(&region.mirrors);
        mirrors.retain(|mirror| mirror.strong_count() > 0);
        let known =
            mirrors.iter().filter_map(Weak::upgrade).find_map(|it| Some((it.within(domain)?, it)));
        let (registration, mirror) = match known {
            Some(known) => known,
            None => {
                let (registration, pin) = region.register_in(domain)?;
                let mirror =
                    Arc::new(Mirror(Mutex::new(Some((domain.clone(), registration, pin)))));
                mirrors.push(Arc::downgrade(&mirror));
                self.made += 1;
                (registration, mirror)
            }
        };
        self.keep(mirror);
        Ok(registration)
    }

    fn keep(&mut self, mirror: Arc<Mirror>) {
        let address = |mirror: &Arc<Mirror>| Arc::as_ptr(mirror).addr();
        if !self.addresses.insert(address(&mirror)) {
            return;
        }
        if self.kept.len() == self.kept.capacity() {
            self.kept.retain(|it| lock(&it.0).is_some() || !self.addresses.remove(&address(it)));
        }
        self.kept.push(mirror);
    }
}
