//! The names of the functions and variables in preprocessed C.
//!
//! DWARF has only those that are used. This finds what looks like one, and the compiler is then
//! asked for its type, so a wrong guess costs nothing.

use std::collections::BTreeMap;

use crate::finding::Location;
use crate::tokens::{is_identifier, tokens};

/// What may stand where a declarator's name does, and is accepted by `typeof`.
const KEYWORDS: &str = "void char short int long float double signed unsigned const volatile _Bool \
    __int128 __attribute__ __attribute __asm__ __asm asm __typeof__ __typeof typeof sizeof \
    _Static_assert _Alignas _Atomic __extension__ extern static inline __inline __inline__ \
    struct union enum typedef";

#[derive(Debug)]
pub(crate) struct Symbol {
    pub at: Location,
    /// Whether it is `static`, and so in no library.
    pub is_static: bool,
    /// The name that the linker sees, if `__asm__` gives it another.
    pub label: Option<String>,
}

#[derive(Default)]
pub(super) struct Scanner {
    pub symbols: BTreeMap<String, Symbol>,
    /// The number of open brackets.
    depth: usize,
    /// The last three tokens, the latest first.
    recent: [String; 3],
    is_static: bool,
    is_typedef: bool,
    /// The name that the current declaration declares, and whether its `__asm__` has begun.
    current: Option<(String, bool)>,
}

impl Scanner {
    pub(super) fn line(&mut self, line: &str, at: &Location) {
        for token in tokens(line) {
            if self.ends_a_name(token) {
                let symbol = Symbol { at: at.clone(), is_static: self.is_static, label: None };
                self.symbols.entry(self.recent[0].clone()).or_insert(symbol);
                self.current = Some((self.recent[0].clone(), false));
            }
            self.read_label(token);
            match (token, self.depth) {
                ("static", 0) => self.is_static = true,
                ("typedef", 0) => self.is_typedef = true,
                (";", 0) => (self.is_static, self.is_typedef) = (false, false),
                ("}", 1) => (self.is_static, self.depth) = (false, 0),
                ("(" | "[" | "{", _) => self.depth += 1,
                (")" | "]" | "}", _) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.recent.rotate_right(1);
            token.clone_into(&mut self.recent[0]);
        }
    }

    /// Follows `__asm__ ("" "name")`.
    fn read_label(&mut self, token: &str) {
        match (token, &mut self.current) {
            ("__asm__" | "__asm" | "asm", Some((_, is_in_label))) => *is_in_label = self.depth == 0,
            (";" | "{", _) | (")", Some((_, true))) => self.current = None,
            (_, Some((name, true))) if token.len() > 2 => {
                if let Some(symbol) = self.symbols.get_mut(name) {
                    symbol.label = Some(token.trim_matches('"').into());
                }
            }
            _ => {}
        }
    }

    /// Whether the token before `next` is being declared, as in `int f(` and `int (*f)`.
    fn ends_a_name(&self, next: &str) -> bool {
        let [name, before, earlier] = self.recent.each_ref().map(String::as_str);
        let is_declared = match self.depth {
            0 => {
                ["(", "[", ";", ",", "=", "__attribute__", "__asm__"].contains(&next)
                    && !["struct", "union", "enum"].contains(&before)
            }
            // Parentheses keep a macro of the same name away, unless they are those of parameters.
            1 if (before, next) == ("(", ")") => {
                self.current.as_ref().is_none_or(|it| it.0 != earlier)
            }
            1 => (earlier, before) == ("(", "*") && ["(", "[", ")"].contains(&next),
            _ => false,
        };
        is_declared
            && !self.is_typedef
            && is_identifier(name)
            && !KEYWORDS.split(' ').any(|it| it == name)
    }
}
