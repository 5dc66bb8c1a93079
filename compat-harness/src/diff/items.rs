//! What became of each item of a header.

use std::collections::{BTreeMap, HashSet};

use super::constants;
use super::moved::{Moved, Moves};
use crate::compare::{Change, Comparison, Sides, restated_if};
use crate::finding::Finding;
use crate::interface::{Class, Interface, Item, Machine, What, calls};
use crate::rules::Rules;
use crate::types::ByteOrder;

/// What is known of all the headers.
pub(super) struct Versions<'a> {
    /// The items of the old ones.
    pub known: &'a HashSet<(Class, &'a str)>,
    /// The items of the new ones, and of what those include.
    pub found: &'a BTreeMap<(Class, &'a str), &'a Item>,
    pub moved: &'a Moves,
    pub machine: Machine,
}

impl Versions<'_> {
    /// The changes of the header `name`.
    pub(super) fn header(
        &self,
        name: &str,
        old: Option<&Interface>,
        new: Option<&Interface>,
    ) -> Vec<(Change, Finding)> {
        let order = if self.machine.is_big_endian { ByteOrder::Big } else { ByteOrder::Little };
        let (rules, empty) = (Rules::default(), Interface::default());
        let mut comparison = Comparison::new(Sides::Versions(order), &rules);
        let Some(old) = old else {
            comparison.only(Change::Added, name, "the whole header");
            return comparison.differences;
        };
        let renamed = self.old_items(old, new.unwrap_or(&empty), &mut comparison);
        if new.is_none() {
            let is_lost =
                |it: &(Change, Finding)| matches!(it.0, Change::Removed | Change::Retired);
            let change = match comparison.differences.iter().any(is_lost) {
                true => Change::Removed,
                false => Change::Restated,
            };
            comparison.differences.retain(|it| !is_lost(it));
            comparison.at = None;
            comparison.only(change, name, "the whole header");
        }
        for item in new.into_iter().flat_map(|it| &it.own) {
            if !self.known.contains(&item.key()) && !renamed.contains(&item.key()) {
                comparison.at.clone_from(&item.at);
                comparison.only(Change::Added, &item.name, &item.what);
            }
        }
        comparison.differences
    }

    /// Returns the new names of those that were renamed.
    fn old_items<'a>(
        &self,
        old: &Interface,
        new: &'a Interface,
        comparison: &mut Comparison<'_>,
    ) -> HashSet<(Class, &'a str)> {
        let (index, mut renamed) = (new.index(), HashSet::new());
        for item in &old.own {
            let (class, name) = item.key();
            let moved = self.moved.get(&(class, name.into()));
            // A typedef of a struct without a tag is listed as that struct.
            let kin = [(Class::Struct, name), (Class::Typedef, name)];
            let mut keys =
                [item.key()].into_iter().chain(kin.into_iter().filter(|_| class <= Class::Typedef));
            let other =
                keys.find_map(|key| index.get(&key).or_else(|| self.found.get(&key)).copied());
            let other = other.or(match moved {
                Some(Moved::To(_, item)) => Some(item),
                _ => None,
            });
            comparison.at = other.and_then(|it| it.at.clone());
            if let Some(moved) = moved {
                comparison.note(Change::Restated, name, moved.to_string());
            }
            if let Some(other) = other {
                compare(item, other, [old, new], comparison);
            } else if moved.is_none() {
                let mut fresh = new.own.iter().chain(&new.included);
                let twin = fresh.find(|it| {
                    it.key().0 == class
                        && !self.known.contains(&it.key())
                        && !renamed.contains(&it.key())
                        && is_twin(item, it, [old, new], comparison)
                });
                match twin {
                    Some(twin) => {
                        comparison.at.clone_from(&twin.at);
                        comparison.note(Change::Restated, name, format!("renamed `{}`", twin.name));
                        renamed.insert(twin.key());
                    }
                    None => comparison.only(loss(item, old), name, &item.what),
                }
            }
        }
        for (item, other) in old.included.iter().filter_map(|it| Some((it, index.get(&it.key())?)))
        {
            comparison.at.clone_from(&other.at);
            compare(item, other, [old, new], comparison);
        }
        renamed
    }
}

/// Whether `new` is `old` under another name.
fn is_twin(old: &Item, new: &Item, headers: [&Interface; 2], comparison: &Comparison<'_>) -> bool {
    match (&old.what, &new.what) {
        (What::Struct { ty: a, .. }, What::Struct { ty: b, .. }) => comparison.agree(a, b),
        (What::Constant { .. }, What::Constant { .. }) => constants::is_twin(old, new, headers),
        _ => false,
    }
}

/// What it means that `item` is gone.
fn loss(item: &Item, header: &Interface) -> Change {
    // An enumerator is a value that a program may still send. A macro or a typedef is often a
    // helper for other definitions, and if it mattered, those have changed too.
    let matters = match &item.what {
        What::Struct { .. } => true,
        What::Symbol { is_static, .. } => !is_static,
        What::Constant { group, .. } => group.is_some() && !constants::is_sentinel(item, header),
        What::Typedef(_) | What::Macro { .. } => false,
    };
    if matters { Change::Removed } else { Change::Retired }
}

fn compare(old: &Item, new: &Item, headers: [&Interface; 2], comparison: &mut Comparison<'_>) {
    let name = &old.name;
    match (&old.what, &new.what) {
        (What::Struct { ty: a, align: m }, What::Struct { ty: b, align: n }) => {
            let start = comparison.differences.len();
            comparison.types(name, a, b);
            if m != n {
                // A new field may ask for another. If that moves the struct, its holder shows it.
                let has_grown =
                    comparison.differences[start..].iter().any(|it| it.0 == Change::Added);
                let change = if has_grown { Change::Added } else { Change::Altered };
                comparison.differs(change, &format!("alignof({name})"), m, n);
            }
        }
        (
            What::Typedef(a) | What::Struct { ty: a, .. },
            What::Typedef(b) | What::Struct { ty: b, .. },
        ) => {
            comparison.types(name, a, b);
        }
        (
            What::Symbol { ty: a, is_static: s, label: k },
            What::Symbol { ty: b, is_static: t, label: l },
        ) => {
            comparison.symbols(name, a, b);
            if !s {
                comparison.linkage(name, k.as_ref().unwrap_or(name), l.as_deref(), *t);
            }
        }
        (What::Constant { value: a, .. }, What::Constant { value: b, .. }) if a != b => {
            let excuse = constants::excuse(old, new, headers);
            let b = format!("{b} in NEW{}", excuse.map(|it| format!(": {it}")).unwrap_or_default());
            comparison.note(restated_if(excuse.is_some()), name, format!("{a} in OLD, {b}"));
        }
        (What::Macro { definition: a, values: x }, What::Macro { definition: b, values: y }) => {
            let [first, second] = [a, b].map(|it| calls(name, it));
            let both = first.iter().zip(x.iter().zip(y));
            let mut both = both.filter_map(|(call, (x, y))| Some((call, x.as_ref()?, y.as_ref()?)));
            let has_values = both.clone().next().is_some();
            if first != second {
                comparison.differs(
                    Change::Altered,
                    name,
                    format!("`{name}{a}`"),
                    format!("`{name}{b}`"),
                );
            } else if let Some((call, x, y)) = both.find(|(_, x, y)| x != y) {
                comparison.differs(Change::Altered, name, format_args!("{call} is {x}"), y);
            } else if !has_values && a != b {
                let detail = format!("`{a}` in OLD, `{b}` in NEW, and no value to compare");
                comparison.note(Change::Restated, name, detail);
            }
        }
        _ => {}
    }
}
