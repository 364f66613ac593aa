//! A table whose keys are small and are used again at once.
//!
//! It does what `slab` does. But every operation passes through one, and there an insert that is
//! not inlined costs as much again as the whole work request.

use std::mem::{self, ManuallyDrop};

/// It never drops a value, since a device may be using that: what is not removed is leaked.
#[derive(Debug)]
pub(crate) struct Loans<T> {
    places: Vec<Place<T>>,
    /// The first of a chain of vacant places, which ends at the length.
    vacant: usize,
}

#[derive(Debug)]
enum Place<T> {
    Vacant { next: usize },
    Taken(ManuallyDrop<T>),
}

pub(crate) struct Vacancy<'a, T> {
    place: &'a mut Place<T>,
    next: usize,
    vacant: &'a mut usize,
}

impl<'a, T> Vacancy<'a, T> {
    /// Gives the key, and the value in its place.
    #[inline(always)]
    pub(crate) fn fill(self, value: T) -> (usize, &'a T) {
        *self.place = Place::Taken(ManuallyDrop::new(value));
        let key = mem::replace(self.vacant, self.next);
        let Place::Taken(value) = self.place else { unreachable!() };
        (key, value)
    }
}

impl<T> Default for Loans<T> {
    fn default() -> Self {
        Self { places: Vec::new(), vacant: 0 }
    }
}

impl<T> Loans<T> {
    /// The key that the next insert will give.
    #[inline(always)]
    pub(crate) const fn vacant_key(&self) -> usize {
        self.vacant
    }

    /// The place that the next insert will take, unless the table must grow for it.
    #[inline(always)]
    pub(crate) fn vacancy(&mut self) -> Option<Vacancy<'_, T>> {
        let place = self.places.get_mut(self.vacant)?;
        let Place::Vacant { next } = *place else { return None };
        Some(Vacancy { place, next, vacant: &mut self.vacant })
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> usize {
        let value = ManuallyDrop::new(value);
        loop {
            if let Some(vacancy) = self.vacancy() {
                return vacancy.fill(ManuallyDrop::into_inner(value)).0;
            }
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.places.push(Place::Vacant { next: self.places.len() + 1 });
    }

    /// # Panics
    ///
    /// If the key is vacant. The engine ends each loan once.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: usize) -> T {
        self.remove_after(key, |_| ())
    }

    /// The same after a last change, which is cheaper where the value lies than on its way out.
    #[inline(always)]
    pub(crate) fn remove_after(&mut self, key: usize, change: impl FnOnce(&mut T)) -> T {
        let place = &mut self.places[key];
        let Place::Taken(value) = place else { panic!("a loan ended twice") };
        change(value);
        // SAFETY: the place is made vacant next, so the value is never reached there again.
        let value = unsafe { ManuallyDrop::take(value) };
        *place = Place::Vacant { next: mem::replace(&mut self.vacant, key) };
        value
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: usize) -> Option<&T> {
        if let Place::Taken(value) = self.places.get(key)? { Some(value) } else { None }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        if let Place::Taken(value) = self.places.get_mut(key)? { Some(value) } else { None }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        (0..self.places.len()).filter_map(|key| Some((key, self.get(key)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_that_was_freed_last_is_used_first_and_then_the_table_grows() {
        let mut loans = Loans::default();
        assert_eq!(["a", "b", "c"].map(|it| loans.insert(it)), [0, 1, 2]);
        assert_eq!((loans.remove(0), loans.remove(2), loans.get(2)), ("a", "c", None));
        assert_eq!(loans.vacant_key(), 2);
        assert_eq!(["d", "e", "f"].map(|it| loans.insert(it)), [2, 0, 3]);
        assert_eq!(loans.iter().map(|(_, it)| *it).collect::<String>(), "ebdf");
    }
}
