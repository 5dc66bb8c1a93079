//! Prints the public API in a file of rustdoc's JSON, an item a line.
//!
//! It is a program of its own so that the tests, which link `xtask`, need not wait for it.

use std::collections::HashSet;
use std::env;

use anyhow::{Context, Result};

/// Traits that come and go with private fields or with a derive, and promise nothing.
const NOISE: &[&str] =
    &["Freeze", "RefUnwindSafe", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe"];

/// Modules that are public in the crates that have them, and tell like names apart.
const MODULES: &[&str] = &["abi", "codec", "provider", "raw", "ring", "tokio", "uverbs"];

fn main() -> Result<()> {
    let json = env::args_os().nth(1).context("usage: api-snapshot CRATE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let root = api.items().next().context("the crate has no root")?.to_string();
    let name = root.trim_start_matches("pub mod ");

    let mut listing = Listing::default();
    let mut trait_impls = HashSet::new();
    for item in api.items().skip(1) {
        let line = shorten_paths(&item.to_string(), name);
        if line.starts_with("impl") && line.contains(" for ") {
            trait_impls.insert(item.id());
            listing.add_trait_impl(&line);
        } else if item.parent_id().is_some_and(|parent| trait_impls.contains(&parent)) {
            // The trait fixes the methods, and the impl only the types.
            let is_new = !listing.lines.iter().rev().take(16).any(|earlier| *earlier == line);
            if line.starts_with("pub type") && !line.contains("::PointerMetadata") && is_new {
                listing.add(&line);
            }
        } else if !line.starts_with("impl") || line.contains(": ") {
            listing.add(&line);
        }
    }
    listing.lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}

#[derive(Default)]
struct Listing {
    lines: Vec<String>,
    /// The line that gathers the current type's traits, and its end: `" for Type"`.
    traits: Option<(usize, String)>,
}

impl Listing {
    fn add(&mut self, line: &str) {
        let declares = |kind| line.contains(&format!("pub {kind} "));
        if ["mod", "struct", "enum", "union", "trait", "unsafe trait"].into_iter().any(declares) {
            self.lines.push(String::new());
        }
        self.lines.push(line.into());
    }

    /// Joins the impls for one type: `impl Clone + Debug + !Sync for Type`.
    fn add_trait_impl(&mut self, line: &str) {
        // Without generics, bounds are zerocopy's lists of the fields' types, which always hold.
        let is_plain = line.starts_with("impl ");
        let line = line.split_once(" where ").filter(|_| is_plain).map_or(line, |(head, _)| head);
        let Some((name, end)) = split_impl(line) else { return self.add(line) };
        if NOISE.contains(&name.trim_start_matches('!')) {
            return;
        }
        match &self.traits {
            Some((index, last)) if last == end => {
                let joined = &mut self.lines[*index];
                joined.insert_str(joined.len() - end.len(), &format!(" + {name}"));
            }
            _ => {
                self.traits = Some((self.lines.len(), end.into()));
                self.lines.push(line.into());
            }
        }
    }
}

/// The trait of `impl<'a> Trait for Type<'a>`, and all after it. `None` if it has bounds up front.
fn split_impl(line: &str) -> Option<(&str, &str)> {
    let (head, _) = line.split_once(" for ")?;
    let name = match head.strip_prefix("impl ") {
        Some(name) => name,
        None => head.split_once("> ").filter(|(generics, _)| !generics.contains(':'))?.1,
    };
    Some((name, &line[head.len()..]))
}

/// Drops the crate's own name, and other crates' modules, which may be private ones.
fn shorten_paths(line: &str, own: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut short = String::new();
    for piece in line.split_inclusive(|c| !is_in_path(c)) {
        let path = piece.trim_end_matches(|c| !is_in_path(c));
        let segments: Vec<_> = path.split("::").collect();
        let item = segments.iter().position(|segment| segment.starts_with(char::is_uppercase));
        let kept = match (&segments[..], item) {
            ([first, rest @ ..], _) if *first == own && !rest.is_empty() => rest.to_vec(),
            (["core" | "std", module @ ("fmt" | "io"), .., last @ ("Error" | "Result")], _) => {
                vec![*module, *last]
            }
            (["alloc" | "core" | "std" | "zerocopy", ..], Some(item)) => segments[item..].to_vec(),
            ([first, module, ..], Some(item @ 2..)) if MODULES.contains(module) => {
                [&[*first, *module], &segments[item..]].concat()
            }
            ([first, ..], Some(item @ 2..)) => [&[*first], &segments[item..]].concat(),
            _ => segments,
        };
        short += &kept.join("::");
        short += &piece[path.len()..];
    }
    short
}
