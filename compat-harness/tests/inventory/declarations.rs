//! Finding what a crate declares of an ABI.

use proc_macro2::Delimiter::{Brace, Bracket, Parenthesis};

use crate::tokens::Token::{Group, Literal, Mark, Word};
use crate::tokens::{self, Token};

/// Every constant in a file whose path has one of these is a part of an ABI.
const ABI_FILES: [&str; 8] = [
    "/abi",
    "/wire/",
    "ib-types/src/gid.rs",
    "ib-types/src/link.rs",
    "ib-types/src/number.rs",
    "mlx5/src/cqe.rs",
    "mlx5/src/doorbell.rs",
    "mlx5/src/wqe/",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A `repr(C)` struct or union, or one that a macro declares after C's.
    Struct,
    /// An `open_enum!` or a `flags!`.
    Names,
    /// One in an ABI's file, or with C's name as an alias, or written in hex, or of `libc`.
    Constant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Declaration {
    /// Its file under `crates`, or `libc`.
    pub(crate) file: String,
    /// An associated constant's starts with its type's, as in `Lid::PERMISSIVE`.
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The words of its definition.
    pub(crate) uses: Vec<String>,
}

impl Declaration {
    /// The name of its crate, as a path spells it.
    pub(crate) fn owner(&self) -> String {
        self.file.split('/').next().unwrap_or_default().replace('-', "_")
    }
}

/// What the `file` under `crates` declares in `text`, and what it takes from `libc`.
pub(crate) fn find(file: &str, text: &str) -> Vec<Declaration> {
    let mut search = Search { file, found: Vec::new() };
    search.items(&tokens::parse(text), "", None);
    search.found
}

struct Search<'a> {
    file: &'a str,
    found: Vec<Declaration>,
}

impl Search<'_> {
    /// The tokens are the arguments of the macro `caller`, or the body of an `impl` of `owner`.
    fn items(&mut self, tokens: &[Token], caller: &str, owner: Option<&str>) {
        let mut start = 0;
        for (at, token) in tokens.iter().enumerate() {
            let before = &tokens[start..at];
            start = if token.ends_item() { at + 1 } else { start };
            let has = |words: &[&str]| {
                before.iter().any(|token| match token {
                    Group(Bracket, attribute) => tokens::words(attribute).starts_with(words),
                    _ => false,
                })
            };
            if has(&["cfg", "test"]) || has(&["test"]) {
                continue;
            }
            match &tokens[at..] {
                [Word(keyword), Word(name), rest @ ..]
                    if keyword == "struct" || keyword == "union" =>
                {
                    let body = rest.split_inclusive(Token::ends_item).next().unwrap_or_default();
                    if ["open_enum", "flags"].contains(&caller) {
                        self.add(name, Kind::Names, &[]);
                    } else if caller == "packed" || has(&["c"]) || has(&["repr", "C"]) {
                        self.add(name, Kind::Struct, body);
                    }
                }
                [Word(name), Mark('='), Literal(_), Group(Brace, body), ..]
                    if caller == "c_structs" =>
                {
                    self.add(name, Kind::Struct, body);
                }
                [Word(keyword), Word(name), Mark(':'), rest @ ..]
                    if keyword == "const" && name != "_" && is_upper_case(name) =>
                {
                    let (body, _) = tokens::statement(rest);
                    let is_hex = |it: &&Token| matches!(it, Literal(it) if it.starts_with("0x"));
                    let is_abi = ABI_FILES.iter().any(|it| self.file.contains(it))
                        || has(&["doc", "alias"])
                        || tokens::leaves(body).iter().any(is_hex);
                    let is_text = tokens::words(body).starts_with(&["str"]);
                    // A generic parameter follows one of these.
                    if is_abi && !is_text && !matches!(before.last(), Some(Mark('<' | ','))) {
                        let name = owner.map_or(name.clone(), |owner| format!("{owner}::{name}"));
                        self.add(&name, Kind::Constant, body);
                    }
                }
                [Word(libc), Mark(':'), Mark(':'), rest @ ..] if libc == "libc" => match rest {
                    // A function is called, or cast to a pointer.
                    [Word(_), Group(Parenthesis, _), ..] => {}
                    [Word(name), Word(cast), ..] if cast == "as" && !is_upper_case(name) => {}
                    [Group(_, names), ..] => {
                        names.split(|it| *it == Mark(',')).for_each(|it| self.add_of_libc(it));
                    }
                    _ => self.add_of_libc(rest),
                },
                [Group(delimiter, inner), ..] => {
                    let caller = match before {
                        [.., Word(name), Mark('!')] => name,
                        _ => "",
                    };
                    let is_impl = *delimiter == Brace && before.contains(&Word("impl".into()));
                    let is_fn = before.contains(&Word("fn".into()));
                    let owner = before.last().and_then(Token::word).filter(|_| is_impl && !is_fn);
                    self.items(inner, caller, owner);
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, name: &str, kind: Kind, body: &[Token]) {
        let uses = tokens::words(body).into_iter().map(Into::into).collect();
        self.found.push(Declaration { file: self.file.into(), name: name.into(), kind, uses });
    }

    /// Adds the name at the start of `tokens`, unless it is that of one of C's own types.
    fn add_of_libc(&mut self, tokens: &[Token]) {
        if let Some(name) = tokens.first().and_then(Token::word).filter(|it| !it.starts_with("c_"))
        {
            let kind = if is_upper_case(name) { Kind::Constant } else { Kind::Struct };
            let (file, name) = ("libc".into(), name.into());
            self.found.push(Declaration { file, name, kind, uses: Vec::new() });
        }
    }
}

/// The numbers of system calls are constants too.
fn is_upper_case(name: &str) -> bool {
    name.starts_with("SYS_") || !name.contains(char::is_lowercase)
}
