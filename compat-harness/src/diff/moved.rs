//! Looking through a whole tree for the items that the compared headers no longer have.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{fmt, fs};

use crate::compiler::{Compiler, Header};
use crate::error::{Error, Result};
use crate::interface::{Class, Interface, Item};
use crate::target::{Target, kernel_arch};
use crate::tokens::tokens;
use crate::tree::{Tree, headers_under};

pub(super) type Moves = BTreeMap<(Class, String), Moved>;

pub(super) enum Moved {
    /// To this header, which the target has.
    To(String, Item),
    /// To this header of another architecture.
    Foreign(String),
    /// It is a macro in this header, and has lost its value, as an ioctl's number does with its struct.
    Valueless(String),
    /// It is nowhere, and its name has that of this other architecture in it.
    Presumed(&'static str),
}

/// Where each of `lost` is in `tree`, if anywhere.
pub(super) fn search(tree: &Tree, lost: &[&Item], target: &Target) -> Result<Moves> {
    let mut moves = Moves::new();
    if lost.is_empty() {
        return Ok(moves);
    }
    let (mut wanted, mut defined) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    lost.iter().for_each(|item| wanted.entry(&*item.name).or_default().push(item.key().0));
    let roots = tree.dirs.iter().rev().chain(&tree.architectures);
    for (root, path) in roots.flat_map(|root| headers_under(root).map(move |path| (root, path))) {
        let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy();
        let is_arch = Some(root) == tree.architectures.as_ref();
        if is_arch && !name.contains("/uapi/") {
            continue;
        }
        let mut declared = declared_in(&path, &wanted);
        declared.retain(|key| !moves.contains_key(key));
        let arch = name.split(['-', '/']).next().unwrap_or_default();
        if declared.is_empty() {
            continue;
        }
        if is_arch || (name.contains("-linux-") && name.contains("/asm/")) {
            if kernel_arch(arch) != Some(target.kernel_arch()) {
                let name = format!("{}{name}", if is_arch { "arch/" } else { "" });
                moves.extend(declared.into_iter().map(|key| (key, Moved::Foreign(name.clone()))));
            }
        } else {
            let constants = declared.iter().filter(|key| key.0 == Class::Constant);
            defined.extend(constants.map(|key| (key.clone(), name.to_string())));
            for item in read(tree, &name, target)? {
                let key = (item.key().0, item.name.clone());
                if declared.contains(&key) {
                    moves.insert(key, Moved::To(name.to_string(), item));
                }
            }
        }
    }
    for item in lost {
        let key = (item.key().0, item.name.clone());
        if let Some(header) = defined.remove(&key).filter(|_| item.group().is_none()) {
            moves.entry(key.clone()).or_insert(Moved::Valueless(header));
        }
        let lower = item.name.to_ascii_lowercase();
        // `timer_arm` is not of that architecture.
        let words = lower.rsplit_once('_').filter(|_| key.0 != Class::Symbol).unwrap_or_default().0;
        let other = words.split('_').find_map(kernel_arch);
        // The headers of arm64 say `ARM`.
        if let Some(arch) = other.filter(|it| !target.kernel_arch().starts_with(it)) {
            moves.entry(key).or_insert(Moved::Presumed(arch));
        }
    }
    Ok(moves)
}

/// Those of `wanted` that the text of a header seems to declare.
fn declared_in(path: &Path, wanted: &HashMap<&str, Vec<Class>>) -> Vec<(Class, String)> {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let tokens: Vec<_> = tokens(&text).collect();
    let mut declared = Vec::new();
    for window in tokens.windows(3) {
        let [before, name, after] = [window[0], window[1], window[2]];
        for class in wanted.get(name).into_iter().flatten() {
            let is_declared = match class {
                Class::Struct => after == "{" || (before, after) == ("}", ";"),
                Class::Typedef | Class::Symbol => ["(", ")", "[", ";"].contains(&after),
                Class::Constant if ["{", ","].contains(&before) => ["=", ",", "}"].contains(&after),
                Class::Constant | Class::Macro => before == "define",
            };
            declared.extend(is_declared.then(|| (*class, name.to_owned())));
        }
    }
    declared
}

/// The items of a header that nobody asked for, and which therefore need not compile.
fn read(tree: &Tree, name: &str, target: &Target) -> Result<Vec<Item>> {
    let read = Header::named(name).and_then(|header| {
        Interface::read(&Compiler::new(target, std::slice::from_ref(tree), &header)?, |_, _| false)
    });
    match read {
        Ok((interface, _)) => Ok(interface.own),
        Err(Error::BadHeader { .. } | Error::InvalidName { .. } | Error::Incomplete { .. }) => {
            Ok(Vec::new())
        }
        Err(error) => Err(error),
    }
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(header, _) => write!(f, "moved to <{header}>"),
            Self::Foreign(header) => write!(f, "moved to {header}, of another architecture"),
            Self::Valueless(header) => {
                write!(f, "in <{header}>, but with no value for this target")
            }
            Self::Presumed(arch) => write!(f, "only in OLD, and by its name only for {arch}"),
        }
    }
}
