//! Which page goes where. Both sides work that out from the run's seed.

use std::ops::Range;

/// Each *round* moves every page once. It shifts the follower's pages by one place against the
/// leader's, so a page that a round has missed holds the wrong bytes.
pub(super) struct Shuffle {
    leaders: Vec<u32>,
    followers: Vec<u32>,
}

impl Shuffle {
    /// There must be at least one page.
    pub(super) fn new(pages: u32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let [leaders, followers] = [(); 2].map(|()| {
            let mut order = Vec::from_iter(0..pages);
            random.shuffle(&mut order);
            // A transfer would merge pages that follow each other.
            order.chunk_by_mut(|a, b| a + 1 == *b).for_each(<[u32]>::reverse);
            order
        });
        Self { leaders, followers }
    }

    pub(super) fn pages(&self) -> u64 {
        self.leaders.len() as u64
    }

    /// Up to `most` messages from `first` on, as far as they are in one round.
    pub(super) fn in_round(&self, first: u64, most: u64) -> Range<u64> {
        first..first + most.min(self.pages() - first % self.pages())
    }

    /// The leader's page and the follower's for each of these messages, which are in one round.
    pub(super) fn pairs(&self, messages: &Range<u64>) -> impl Iterator<Item = [usize; 2]> {
        let (round, place) = (messages.start / self.pages(), messages.start % self.pages());
        let (behind, ahead) = self.followers.split_at(((round + place) % self.pages()) as usize);
        let own = &self.leaders[place as usize..][..(messages.end - messages.start) as usize];
        own.iter().zip(ahead.iter().chain(behind)).map(|(a, b)| [*a as usize, *b as usize])
    }

    /// For each page of the destination, the page that it has last been given after so many
    /// messages. `None` unless they have made a whole round.
    pub(super) fn origins(&self, messages: u64, pulls: bool) -> Option<Vec<usize>> {
        let last = messages - messages % self.pages();
        let mut origins = vec![0; self.leaders.len()];
        for round in [last.checked_sub(self.pages())?..last, last..messages] {
            for [leaders, followers] in self.pairs(&round) {
                let (from, to) = if pulls { (followers, leaders) } else { (leaders, followers) };
                origins[to] = from;
            }
        }
        Some(origins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_has_every_page_once_and_none_after_its_neighbour() {
        for (pages, seed) in (2..9).flat_map(|pages| (0..40).map(move |seed| (pages, seed))) {
            let shuffle = Shuffle::new(pages, seed);
            let pairs = Vec::from_iter(shuffle.pairs(&shuffle.in_round(0, u64::MAX)));
            for side in 0..2 {
                let mut order = Vec::from_iter(pairs.iter().map(|it| it[side]));
                assert!(order.windows(2).all(|it| it[0] + 1 != it[1]), "{order:?}");
                order.sort_unstable();
                assert_eq!(order, Vec::from_iter(0..pages as usize));
            }
        }
    }

    #[test]
    fn every_message_changes_its_page_to_what_is_expected() {
        let (shuffle, mut held) = (Shuffle::new(5, 1), [usize::MAX; 5]);
        for message in 0..40 {
            let [from, to] = shuffle.pairs(&shuffle.in_round(message, 1)).next().unwrap();
            assert_ne!(std::mem::replace(&mut held[to], from), from);
            assert_eq!(shuffle.origins(message + 1, false), (message >= 4).then(|| held.to_vec()));
        }
    }
}
