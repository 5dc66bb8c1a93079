//! The written exceptions to "Rust and C say the same".

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{ByteOrder, Field, Type};

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub exempt: Reasons,
    pub optional: Reasons,
    pub aliases: BTreeMap<String, String>,
    pub big_endian: BTreeSet<String>,
    /// The structs of which Rust has only the start.
    pub prefixes: BTreeSet<String>,
}

/// Patterns of subjects, each with its reason.
#[derive(Debug, Default)]
pub(crate) struct Reasons(pub Vec<(String, String)>);

impl Reasons {
    pub(crate) fn get(&self, subject: &str) -> Option<&str> {
        let applies = |patterns: &str| patterns.split('|').any(|pattern| matches(pattern, subject));
        self.0.iter().find(|(patterns, _)| applies(patterns)).map(|(_, reason)| reason.as_str())
    }
}

impl Rules {
    /// C's field for Rust's `field` of the struct `owner`.
    pub(crate) fn counterpart<'a>(
        &self,
        owner: &str,
        field: &Field,
        c: &'a Type,
    ) -> Option<&'a Field> {
        c.field(&field.name)
            .or_else(|| c.field(self.aliases.get(&format!("{owner}.{}", field.name))?))
    }

    /// The byte order of C's `subject`, which is declared with `order`.
    pub(crate) fn order(&self, subject: &str, order: ByteOrder) -> ByteOrder {
        if self.big_endian.contains(subject) { ByteOrder::Big } else { order }
    }
}

/// Whether `text` is `pattern`, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(prefix).is_some_and(|text| {
        (0..=text.len()).filter_map(|skip| text.get(skip..)).any(|rest| matches(pattern, rest))
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_must_match_the_whole_subject() {
        assert!(matches("a_*.b", "a_x.y.b") && matches("*", "") && matches("a*b*", "ab"));
        assert!(!matches("a_*.b", "a_x.bc") && !matches("a", "ab") && !matches("b*", "ab"));
    }
}
