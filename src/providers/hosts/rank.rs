//! Makes a host with an old ledger lose the VRRP election, with no help from Mooring.
//!
//! A host's VRRP priority follows from the rank in its ledger. Hosts that are up to date have the
//! same rank, so none takes over from another. When a host misses a change, the rank of the others
//! goes up.

/// The priority at rank 0. The highest is 254, since VRRP reserves 255 for an address's owner.
const LOWEST_PRIORITY: u8 = 100;
const HIGHEST: u8 = 254 - LOWEST_PRIORITY;
/// The rank is reset to 0 once it reaches this, because the priorities of impaired hosts
/// distinguish ranks only up to 13.
const RESET_FROM: u8 = 6;

/// The next rank. `left_behind` has the highest possible rank of each host that misses a change.
/// `is_settled` says that every host already runs the ledger, so that a reset reaches them all
/// quickly.
pub fn next(rank: u8, left_behind: impl IntoIterator<Item = u8>, is_settled: bool) -> u8 {
    match left_behind.into_iter().max() {
        Some(theirs) => rank.max(theirs.saturating_add(1)).min(HIGHEST),
        None if is_settled && rank >= RESET_FROM => 0,
        None => rank,
    }
}

pub fn priority(rank: u8) -> u8 {
    LOWEST_PRIORITY + rank.min(HIGHEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rank_stays_above_that_of_every_host_that_is_behind() {
        assert_eq!(next(3, [], false), 3);
        assert_eq!(next(3, [3], false), 4);
        assert_eq!(next(4, [3], false), 4);
        assert_eq!(next(4, [3, 7], false), 8);
        assert_eq!(priority(next(HIGHEST, [u8::MAX], false)), 254);
    }

    #[test]
    fn the_rank_starts_again_only_with_every_host_present() {
        assert_eq!(next(RESET_FROM, [], false), RESET_FROM);
        assert_eq!(next(RESET_FROM - 1, [], true), RESET_FROM - 1);
        assert_eq!(next(RESET_FROM, [], true), 0);
    }
}
