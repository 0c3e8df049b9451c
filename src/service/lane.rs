//! Which requests go first when a node is behind.

/// A request with more keys than this is a large one.
const SMALL: usize = 128;

/// Each commit has room for some of every lane, in this order. Within a lane, it goes by arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Renewals and releases.
    Upkeep,
    /// Anything else.
    Plain,
    /// Renewals and releases of many keys.
    LargeUpkeep,
    /// Anything else on many keys.
    Large,
}

impl Lane {
    pub(super) const COUNT: usize = 4;

    /// That of a request for this many `keys`, which `only_maintains` if all it does is renew and release.
    pub fn of(keys: usize, only_maintains: bool) -> Self {
        match (keys > SMALL, only_maintains) {
            (false, true) => Self::Upkeep,
            (false, false) => Self::Plain,
            (true, true) => Self::LargeUpkeep,
            (true, false) => Self::Large,
        }
    }

    pub(super) fn is_upkeep(self) -> bool {
        matches!(self, Self::Upkeep | Self::LargeUpkeep)
    }

    pub(super) fn is_large(self) -> bool {
        self >= Self::LargeUpkeep
    }
}
