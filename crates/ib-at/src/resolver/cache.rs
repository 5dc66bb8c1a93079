//! Answers, kept for a while. A lookup reads no clock: the resolver's timer removes what is old.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use foldhash::fast::RandomState;

use crate::Route;
use crate::question::erased::{Key, Value};

/// Past this many answers, the oldest goes.
const CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Cache {
    answers: HashMap<Key, (Value, Instant), RandomState>,
    /// Soonest first. An entry whose answer has since been replaced or removed counts for nothing.
    expiries: VecDeque<(Instant, Key)>,
}

impl Cache {
    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<&Value> {
        self.answers.get(key).map(|(value, _)| value)
    }

    pub(super) fn insert(&mut self, key: Key, value: Value, expiry: Instant) {
        if self.expiries.len() == CAPACITY {
            self.remove_oldest();
        }
        self.answers.insert(key, (value, expiry));
        self.expiries.push_back((expiry, key));
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.answers.remove(key);
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.front().map(|(expiry, _)| *expiry)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|expiry| expiry <= now) {
            self.remove_oldest();
        }
    }

    fn remove_oldest(&mut self) {
        if let Some((expiry, key)) = self.expiries.pop_front()
            && self.answers.get(&key).is_some_and(|it| it.1 == expiry)
        {
            self.answers.remove(&key);
        }
    }

    /// Removes what concerns `route`, or everything, and counts the paths that went.
    pub(super) fn invalidate(&mut self, route: Option<&Route>) -> usize {
        let concerns = |sgid, dgid| route.is_none_or(|it| (it.sgid, it.dgid) == (sgid, dgid));
        let mut count = 0;
        self.answers.retain(|key, (value, _)| match (key, value) {
            (Key::Paths(query), Value::Paths(paths)) => {
                // Another route's alternatives may include this one's path.
                let is_stale = concerns(query.sgid, query.dgid)
                    || paths.iter().any(|path| concerns(path.sgid, path.dgid));
                count += if is_stale { paths.len() } else { 0 };
                !is_stale
            }
            (_, Value::Route(cached)) => !concerns(cached.sgid, cached.dgid),
            _ => route.is_some(),
        });
        count
    }
}
