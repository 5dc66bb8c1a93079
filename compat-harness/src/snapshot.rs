//! The interfaces of some of a tree's headers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;
use std::{panic, slice, thread};

use crate::compiler::{Compiler, Header, normalised};
use crate::error::{Error, Result};
use crate::interface::{Class, Interface, Item, Machine};
use crate::target::Target;
use crate::tree::Tree;

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// Each is compiled alone.
    pub headers: BTreeMap<String, Interface>,
}

impl Snapshot {
    /// Reads the headers that `selectors` select, and those items of their includes that `is_wanted`.
    pub(crate) fn take(
        tree: &Tree,
        selectors: &[String],
        target: &Target,
        is_wanted: impl Fn(Class, &str) -> bool + Sync,
    ) -> Result<(Self, Machine)> {
        let mut names = BTreeSet::new();
        for selector in selectors {
            names.extend(tree.select(selector)?);
        }
        let read = |name: String| {
            let header = Header::named(&name)?;
            let compiler = Compiler::new(target, slice::from_ref(tree), &header)?;
            Ok((name, Interface::read(&compiler, &is_wanted)?))
        };
        let (mut snapshot, mut machine) = (Self::default(), None);
        for (name, (interface, of)) in on_each_core(names, read)? {
            snapshot.headers.insert(name, interface);
            machine = Some(of);
        }
        let no_headers = || Error::NoHeaders { tree: tree.name.clone(), headers: selectors.into() };
        Ok((snapshot, machine.ok_or_else(no_headers)?))
    }

    /// The headers' own items.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Item> {
        self.headers.values().flat_map(|interface| &interface.own)
    }

    /// The number of structs, and of constants.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let keys: HashSet<_> = self.items().map(Item::key).collect();
        let count = |class| keys.iter().filter(|key| key.0 == class).count();
        (count(Class::Struct), count(Class::Constant))
    }
}

/// Each of `headers` once, in its plain form. It may be a directory, or have a `*`.
pub(crate) fn selectors(headers: &[String]) -> Result<Vec<String>> {
    let mut selectors = Vec::new();
    for header in headers {
        let name = normalised(header, "*")?;
        selectors.extend((!selectors.contains(&name)).then_some(name));
    }
    Ok(selectors)
}

/// Does `work` on each of `inputs`, and gives the results in their order, or the first input's error.
fn on_each_core<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I, IntoIter: Send>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let inputs = Mutex::new(inputs.into_iter().enumerate());
    let next = || inputs.lock().ok()?.next();
    let worker = || Vec::from_iter(std::iter::from_fn(next).map(|(index, it)| (index, work(it))));
    let mut results = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, Into::into);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        let join = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join().unwrap_or_else(|p| panic::resume_unwind(p))
        };
        Vec::from_iter(threads.into_iter().flat_map(join))
    });
    results.sort_by_key(|it| it.0);
    results.into_iter().map(|it| it.1).collect()
}
