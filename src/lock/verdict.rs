//! What the rules make of a claim, on one key and on a set.

use smallvec::SmallVec;

/// Whether a claim can be granted. On a set, a later one here outweighs an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Its lease holds the key tentatively, for a set that was never acknowledged.
    Tentative,
    /// Its lease already holds the key.
    Repeat,
    /// It can be granted.
    Free,
    /// A holder or an earlier waiter is in the way.
    Taken,
    /// Only the server's limit on holders is in the way.
    Crowded,
    /// Its lease holds the key in the other mode, or holds only part of the set.
    Mismatch,
    /// A later waiter has taken its place.
    Superseded,
    /// Its lease was released while it waited.
    Withdrawn,
}

impl Verdict {
    /// Whether it could have the key now.
    pub fn is_clear(self) -> bool {
        matches!(self, Self::Free | Self::Tentative)
    }

    /// Leaves the keys that a request is about: all, or the `pick` best, in the order of the list. Returns the rest.
    ///
    /// Those that its lease has already are best, so a repeat gets the same ones. Then come the free
    /// ones, the earliest first.
    pub fn choose<Part>(
        parts: &mut SmallVec<[(Part, Self); 2]>,
        pick: Option<usize>,
    ) -> Vec<(Part, Self)> {
        let Some(pick) = pick else { return Vec::new() };
        let preference = |verdict: Self| match verdict {
            Self::Repeat => 0,
            Self::Mismatch | Self::Superseded | Self::Withdrawn => 1,
            Self::Tentative => 2,
            Self::Free => 3,
            Self::Taken => 4,
            Self::Crowded => 5,
        };
        let mut order: Vec<usize> = (0..parts.len()).collect();
        order.sort_by_key(|position| preference(parts[*position].1));
        let mut is_chosen = vec![false; parts.len()];
        for position in order.into_iter().take(pick) {
            is_chosen[position] = true;
        }
        let mut rest = Vec::new();
        for (part, is_chosen) in std::mem::take(parts).into_iter().zip(is_chosen) {
            if is_chosen {
                parts.push(part)
            } else {
                rest.push(part)
            }
        }
        rest
    }

    /// All or nothing: the verdict on a whole set from those on its parts, and the part to name for it.
    ///
    /// A part is a key, or the keys in one partition.
    pub fn of_set<Part>(parts: impl IntoIterator<Item = (Part, Self)>) -> (Part, Self) {
        let combine = |earlier: (Part, Self), later: (Part, Self)| {
            let (lighter, heavier) = if later.1 > earlier.1 {
                (earlier, later)
            } else {
                (later, earlier)
            };
            match (lighter.1, heavier.1) {
                (Self::Repeat, Self::Free | Self::Taken | Self::Crowded) => {
                    (lighter.0, Self::Mismatch)
                }
                _ => heavier,
            }
        };
        parts.into_iter().reduce(combine).expect("a set has a key")
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{self, *};

    fn of_set(verdicts: &[Verdict]) -> (usize, Verdict) {
        Verdict::of_set(verdicts.iter().copied().enumerate())
    }

    #[test]
    fn a_pick_takes_what_its_lease_has_and_then_the_earliest_free_keys() {
        let chosen = |verdicts: &[Verdict]| {
            let mut parts = verdicts.iter().copied().enumerate().collect();
            Verdict::choose(&mut parts, Some(2));
            (
                parts.iter().map(|part| part.0).collect::<Vec<_>>(),
                Verdict::of_set(parts).1,
            )
        };
        assert_eq!(
            chosen(&[Taken, Free, Taken, Free, Free]),
            (vec![1, 3], Free)
        );
        assert_eq!(chosen(&[Free, Repeat, Free, Repeat]), (vec![1, 3], Repeat));
        assert_eq!(chosen(&[Taken, Taken, Free]), (vec![0, 2], Taken));
        assert_eq!(chosen(&[Free, Free, Repeat]).1, Mismatch);
    }

    #[test]
    fn the_first_key_in_the_way_stops_the_set() {
        assert_eq!(of_set(&[Free, Taken, Tentative, Taken]), (1, Taken));
    }

    #[test]
    fn a_lease_with_part_of_a_set_is_a_mismatch_unless_the_rest_is_tentative() {
        assert_eq!(of_set(&[Free, Repeat, Taken]), (1, Mismatch));
        assert_eq!(of_set(&[Repeat, Tentative, Free]), (0, Mismatch));
        assert_eq!(of_set(&[Tentative, Repeat]), (1, Repeat));
    }
}
