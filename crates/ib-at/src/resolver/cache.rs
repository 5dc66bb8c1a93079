//! Answers, kept for a while. A lookup reads no clock: the resolver's timer removes what is old.

use std::time::Instant;

use hashlink::LinkedHashMap;

use crate::Route;
use crate::question::erased::{Key, Value};

/// Past this many answers, the oldest goes.
const CAPACITY: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Cache {
    /// With their expiries, soonest first: all live as long, and a replaced one goes to the back.
    answers: LinkedHashMap<Key, (Value, Instant)>,
}

impl Cache {
    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<&Value> {
        self.answers.get(key).map(|(value, _)| value)
    }

    pub(super) fn insert(&mut self, key: Key, value: Value, expiry: Instant) {
        self.answers.insert(key, (value, expiry));
        if self.answers.len() > CAPACITY {
            self.answers.pop_front();
        }
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.answers.remove(key);
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.answers.front().map(|(_, (_, expiry))| *expiry)
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|expiry| expiry <= now) {
            self.answers.pop_front();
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
