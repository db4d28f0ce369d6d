//! A map that lookups pass over from end to end, and that uploads change in the open.

use std::collections::BTreeMap;

use crate::Key;

/// The rows lie close together, in an order that follows from the public changes alone.
pub(crate) struct Rows<T> {
    rows: Vec<(Key, T)>,
    places: BTreeMap<Key, usize>,
}

impl<T> Rows<T> {
    pub fn new() -> Rows<T> {
        Rows { rows: Vec::new(), places: BTreeMap::new() }
    }

    pub fn all(&self) -> &[(Key, T)] {
        &self.rows
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Key, &mut T)> {
        self.rows.iter_mut().map(|(key, value)| (&*key, value))
    }

    pub fn into_vec(self) -> Vec<(Key, T)> {
        self.rows
    }

    /// Adds or replaces the row of a public key.
    pub fn insert(&mut self, key: Key, value: T) -> &mut T {
        self.remove(&key);
        let place = self.rows.len();
        self.places.insert(key, place);
        self.rows.push((key, value));
        &mut self.rows[place].1
    }

    /// Removes the row of a public key.
    pub fn remove(&mut self, key: &Key) -> Option<T> {
        let place = self.places.remove(key)?;
        let (_, value) = self.rows.swap_remove(place);
        if let Some((moved, _)) = self.rows.get(place) {
            self.places.insert(*moved, place);
        }
        Some(value)
    }

    pub fn pop(&mut self) -> Option<(Key, T)> {
        let (key, value) = self.rows.pop()?;
        self.places.remove(&key);
        Some((key, value))
    }
}
