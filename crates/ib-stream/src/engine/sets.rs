//! The choice of a set of queues for each new connection.

use std::sync::{Arc, Mutex, Weak};

use ib_cm::link::End;
use ib_sys::{Process, lock};
use ib_verbs::{Context, Error, ErrorKind, QpControl, Result};

use super::endpoint::Endpoint;
use super::set::Set;
use crate::settings::Settings;
use crate::wire::Terms;

/// What the connections that are made with the same options have in common.
#[derive(Debug)]
pub(crate) struct Sets {
    pub(crate) settings: Settings,
    /// Each goes with its last connection, so that none holds up the removal of its device.
    shared: Mutex<Vec<Weak<Shared>>>,
    /// Each queue pair holds a clone.
    connections: Arc<()>,
    process: Process,
}

/// Each queue pair in the set holds a clone.
#[derive(Debug)]
struct Shared {
    set: Weak<Set>,
    /// The manager's, which tells its devices apart.
    context: Context,
}

impl Sets {
    pub(crate) fn new(settings: Settings) -> Self {
        let (shared, connections) = Default::default();
        Self { settings, shared, connections, process: Process::current() }
    }

    /// Whether there are as many connections as there may be.
    pub(crate) fn is_full(&self) -> bool {
        Arc::strong_count(&self.connections) > self.settings.max_connections
    }

    /// As [`Endpoint::new`], in a set that is new or is shared, as the settings say.
    pub(crate) fn create(
        &self,
        end: &End,
        terms: (Terms, Option<Terms>),
    ) -> Result<(Endpoint, Arc<QpControl>)> {
        self.process.check()?;
        let mut known = lock(&self.shared);
        if self.is_full() {
            let text = "there are {} connections already, which is `Options::max_connections`";
            let numbers = [self.settings.max_connections as u64, 0];
            return Err(Error::with_numbers(ErrorKind::Exhausted, text, numbers));
        }
        let (set, share) = match self.settings.threads {
            Some(threads) if can_share(end.context())? => {
                self.share(&mut known, end, threads).map(|(set, share)| (set, Some(share)))?
            }
            _ => (Set::new(end, end.choose_pd()?, &self.settings, None)?, None),
        };
        let counts = (self.connections.clone(), share);
        drop(known);
        let (endpoint, qp) = Endpoint::new(set, end, terms, self.settings.linger)?;
        qp.keep(counts);
        Ok((endpoint, qp))
    }

    /// The set on `end`'s device that has the fewest connections, or a new one while there are
    /// fewer than `threads`.
    fn share(
        &self,
        known: &mut Vec<Weak<Shared>>,
        end: &End,
        threads: usize,
    ) -> Result<(Arc<Set>, Arc<Shared>)> {
        known.retain(|it| it.strong_count() > 0);
        let here = known.iter().filter_map(Weak::upgrade).filter(|it| it.context.is(end.context()));
        let mut here = Vec::from_iter(here.filter_map(|it| Some((it.set.upgrade()?, it))));
        let connections = self.settings.max_connections.div_ceil(threads);
        here.retain(|(set, _)| set.with(|state| !state.is_broken && !state.queues.is_depleted()));
        // One count is that of this list.
        here.retain(|(_, share)| Arc::strong_count(share) <= connections);
        let count = here.len();
        let emptiest = here.into_iter().min_by_key(|(_, share)| Arc::strong_count(share));
        let pd = match emptiest {
            Some(emptiest) if count >= threads => return Ok(emptiest),
            Some((ref set, _)) => set.pd.clone(),
            None => end.choose_pd()?,
        };
        let set = match Set::new(end, pd, &self.settings, Some(connections as u32)) {
            Ok(set) => set,
            // As under a low `ulimit -l`. Fewer sets are better than no connection.
            Err(error) => return emptiest.ok_or(error),
        };
        let share = Arc::new(Shared { set: Arc::downgrade(&set), context: end.context().clone() });
        known.push(Arc::downgrade(&share));
        Ok((set, share))
    }
}

/// An SRQ has fewer receives than its peers have credits, and relies on RNR NAKs. iWARP has none.
fn can_share(context: &Context) -> Result<bool> {
    Ok(!context.device().is_iwarp() && context.attributes()?.max_srq > 0)
}
