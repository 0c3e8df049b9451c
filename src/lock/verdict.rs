//! What the rules make of a claim, on one key and on a set.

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
}

impl Verdict {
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
