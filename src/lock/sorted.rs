//! A sorted set that needs no allocation for one item. Most lines have one waiter, and a waiting
//! set is in a line for each of its keys.

use std::{collections::BTreeSet, ops::RangeBounds};

pub enum Sorted<T> {
    Few(Option<T>),
    Many(BTreeSet<T>),
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self::Few(None)
    }
}

impl<T: Ord> Sorted<T> {
    /// Says whether it is new.
    pub fn insert(&mut self, item: T) -> bool {
        match self {
            Self::Few(only) => match only.take() {
                Some(other) => {
                    *self = Self::Many([other].into());
                    self.insert(item)
                }
                None => only.replace(item).is_none(),
            },
            Self::Many(items) => items.insert(item),
        }
    }

    pub fn remove(&mut self, item: &T) {
        match self {
            Self::Few(only) => drop(only.take_if(|only| only == item)),
            Self::Many(items) => drop(items.remove(item)),
        }
    }

    pub fn first(&self) -> Option<&T> {
        match self {
            Self::Few(only) => only.as_ref(),
            Self::Many(items) => items.first(),
        }
    }

    pub fn range(&self, range: impl RangeBounds<T>) -> impl Iterator<Item = &T> {
        let (only, items) = match self {
            Self::Few(only) => (only.as_ref().filter(|only| range.contains(only)), None),
            Self::Many(items) => (None, Some(items.range(range))),
        };
        only.into_iter().chain(items.into_iter().flatten())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Few(only) => only.iter().len(),
            Self::Many(items) => items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
