//! How a host with old state is made to yield, with no help from Mooring.
//!
//! A host's VRRP priority is its ledger's rank. Hosts that are up to date have the same one, so
//! none takes over from another. When a host misses a change, the rank of the others goes up.

/// Added to the rank. The top priority, 255, has a meaning of its own.
const LOWEST_PRIORITY: u8 = 100;
const HIGHEST: u8 = 254 - LOWEST_PRIORITY;
/// Hosts that are in trouble tell ranks apart only up to 13.
const RESET_FROM: u8 = 6;

/// `left_behind` has the highest rank that each host which misses a change may have.
/// `is_settled` says that every host runs the ledger already, so that all get a new rank quickly.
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
