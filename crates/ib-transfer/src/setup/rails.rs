//! Which of two domains' adapters are joined.

use super::wire::link::DOWN;
use crate::adapter::MOST_ADAPTERS;

/// The pairs of an adapter of the active side's and one of the passive side's, given their links.
///
/// Those in the same place are joined, and the shorter list is gone through again. Only if that
/// joins none that could work are all of one kind of link tried with each other.
pub(super) fn pair(active: &[u8], passive: &[u8]) -> Vec<[usize; 2]> {
    let could_work = |&[a, p]: &[usize; 2]| active[a] == passive[p] && active[a] != DOWN;
    let aligned =
        (0..active.len().max(passive.len())).map(|n| [n % active.len(), n % passive.len()]);
    if aligned.clone().any(|rail| could_work(&rail)) {
        return aligned.collect();
    }
    let all = (0..active.len()).flat_map(|a| (0..passive.len()).map(move |p| [a, p]));
    all.filter(could_work).take(MOST_ADAPTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::wire::link::{INFINIBAND as IB, ROCE};

    #[test]
    fn adapters_in_the_same_place_are_joined() {
        assert_eq!(pair(&[IB, IB], &[IB, DOWN]), [[0, 0], [1, 1]]);
        assert_eq!(pair(&[IB], &[IB, IB, IB]), [[0, 0], [0, 1], [0, 2]]);
    }

    #[test]
    fn others_are_joined_as_a_last_resort() {
        assert_eq!(pair(&[DOWN, IB], &[IB, DOWN]), [[1, 0]]);
        assert_eq!(pair(&[IB, ROCE], &[ROCE, IB]), [[0, 1], [1, 0]]);
        assert!(pair(&[IB], &[ROCE]).is_empty());
    }
}
