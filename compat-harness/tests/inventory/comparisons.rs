//! Finding which declarations the comparing code names.

use std::collections::{BTreeSet, HashMap};

use crate::declarations::{Declaration, Kind};
use crate::tokens::Token::{Group, Mark, Word};
use crate::tokens::{self, Token};

/// The methods and macros that compare the structs that they are given.
const OF_STRUCTS: [&str; 9] =
    ["record", "record_as", "records", "padded", "prefix", "layout", "spans", "sizes", "messages"];
/// Those that compare the constants among their arguments. So does a loop over an array.
const OF_CONSTANTS: [&str; 5] = ["constant", "constants", "equal", "bytes", "in"];

/// The declarations, of `all`, that the source `text` compares. It is a test of the crate `home`.
pub(crate) fn find<'a>(
    all: &'a [Declaration],
    home: &str,
    text: &str,
) -> BTreeSet<&'a Declaration> {
    let mut search =
        Search { all, home, named: HashMap::new(), globs: Vec::new(), found: BTreeSet::new() };
    search.code(&tokens::parse(text), &[]);
    search.found
}

/// Adds the parts of what is `compared`: the structs within a struct, and the constants that go
/// into a struct's layout or a constant's value.
pub(crate) fn add_parts<'a>(all: &'a [Declaration], compared: &mut BTreeSet<&'a Declaration>) {
    let mut wholes: Vec<_> = compared.iter().copied().collect();
    while let Some(whole) = wholes.pop() {
        let is_part = |it: &&Declaration| {
            (it.kind == Kind::Constant || it.kind == whole.kind)
                && whole.uses.contains(&it.name)
                && it.owner() == whole.owner()
        };
        wholes.extend(all.iter().filter(is_part).filter(|it| compared.insert(it)));
    }
}

struct Search<'a, 'b> {
    all: &'a [Declaration],
    home: &'b str,
    /// The crate of each word of a `use`.
    named: HashMap<String, String>,
    /// The crates from which a `use` takes `*`.
    globs: Vec<String>,
    found: BTreeSet<&'a Declaration>,
}

impl Search<'_, '_> {
    /// The `callers` are the functions and macros that have these tokens among their arguments.
    fn code(&mut self, tokens: &[Token], callers: &[&str]) {
        let mut rest = tokens;
        while let [token, after @ ..] = rest {
            let before = &tokens[..tokens.len() - rest.len()];
            rest = match token {
                Word(word) if word == "use" => self.import(after),
                Word(_) => {
                    let (path, after) = tokens::path(rest);
                    self.name(&path, after, &[callers, &[caller(before)]].concat());
                    after
                }
                Group(_, inner) => {
                    self.code(inner, &[callers, &[caller(before)]].concat());
                    after
                }
                _ => after,
            };
        }
    }

    /// Notes a `use`, and returns the tokens after it.
    fn import<'t>(&mut self, tokens: &'t [Token]) -> &'t [Token] {
        let (tree, rest) = tokens::statement(tokens);
        let words = tokens::words(tree);
        let owner = match words.first().copied().unwrap_or_default() {
            "crate" => self.home,
            // It exports that crate's modules as its own.
            "ib_cm" => "ib_ucma",
            other => other,
        };
        self.named.extend(words.iter().map(|word| (word.to_string(), owner.into())));
        self.globs.extend(tokens::leaves(tree).contains(&&Mark('*')).then(|| owner.into()));
        rest
    }

    fn name(&mut self, path: &[&str], after: &[Token], callers: &[&str]) {
        let within = |names: &[&str]| callers.iter().any(|it| names.contains(it));
        let last = path[path.len() - 1];
        if within(&OF_STRUCTS) {
            self.note(path[0], last, Kind::Struct);
        }
        if within(&OF_CONSTANTS) {
            self.note(path[0], last, Kind::Constant);
            self.note(path[0], &path[path.len().saturating_sub(2)..].join("::"), Kind::Constant);
        }
        // `constants::<T>`, `<T as Named>::NAMES` and `T::NAMES` take all of a type's values.
        let is_cast = matches!(after, [Word(word), rest @ ..]
            if word == "as" && tokens::path(rest).0.ends_with(&["Named"]));
        if callers.last() == Some(&"constants") || is_cast {
            self.note(path[0], last, Kind::Names);
        } else if let [.., name, "NAMES"] = path {
            self.note(path[0], name, Kind::Names);
        }
    }

    /// Notes `name`, at the end of a path from `root`, unless that may mean several declarations.
    fn note(&mut self, root: &str, name: &str, kind: Kind) {
        let is_meant = |it: &&Declaration| match self.named.get(root) {
            Some(owner) => it.owner() == *owner,
            None => it.owner() == root || self.globs.contains(&it.owner()),
        };
        let alike = self.all.iter().filter(|it| it.kind == kind && it.name == name);
        if let [only] = alike.filter(is_meant).collect::<Vec<_>>()[..] {
            self.found.insert(only);
        }
    }
}

/// What takes the token after `before` as its arguments or as its type.
fn caller(before: &[Token]) -> &str {
    match before {
        [.., Word(name), Mark('!')] | [.., Word(name), Mark(':'), Mark(':'), Mark('<')] => name,
        [.., Word(name)] => name,
        _ => "",
    }
}
