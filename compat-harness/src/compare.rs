//! The differences between two descriptions of a type: Rust's and C's, or an old header's and a new
//! one's.

use crate::report::Finding;
use crate::rules::Rules;
use crate::types::{Field, Kind, Type};

/// How the second side differs from the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Both have it, differently.
    Altered,
    /// Only the second has it, and nothing had to move.
    Added,
    /// Only the first has it.
    Removed,
    /// Only the first has it, and the second leaves its place unused.
    Retired,
    /// The second has the same under another name.
    Renamed,
}

pub(crate) struct Comparison<'a> {
    /// What to call the two sides.
    sides: [&'static str; 2],
    /// Whether the first side is Rust, which has no unions and no flexible arrays.
    mirror: bool,
    rules: &'a Rules,
    pub differences: Vec<(Change, Finding)>,
}

impl<'a> Comparison<'a> {
    pub(crate) fn of_rust_and_c(rules: &'a Rules) -> Self {
        Self { sides: ["Rust", "C"], mirror: true, rules, differences: Vec::new() }
    }

    pub(crate) fn of_old_and_new(rules: &'a Rules) -> Self {
        Self { sides: ["OLD", "NEW"], mirror: false, rules, differences: Vec::new() }
    }

    pub(crate) fn note(&mut self, change: Change, subject: &str, detail: String) {
        self.differences.push((change, Finding::new(subject, detail)));
    }

    /// Notes that `subject` is `first` on one side and `second` on the other.
    pub(crate) fn differs(
        &mut self,
        change: Change,
        subject: &str,
        first: impl ToString,
        second: impl ToString,
    ) {
        let [a, b] = self.sides;
        self.note(
            change,
            subject,
            format!("{} in {a}, {} in {b}", first.to_string(), second.to_string()),
        );
    }

    /// Notes that only one side has `subject`.
    pub(crate) fn only(&mut self, change: Change, subject: &str, what: impl ToString) {
        let side = self.sides[usize::from(change == Change::Added)];
        self.note(change, subject, format!("only in {side}: {}", what.to_string()));
    }

    pub(crate) fn types(&mut self, subject: &str, first: &Type, second: &Type) {
        let same = match (&first.kind, &second.kind) {
            (Kind::Opaque, kind) => first.size == second.size && !matches!(kind, Kind::Bits { .. }),
            (Kind::Struct { .. }, Kind::Struct { .. }) if first.is_union() == second.is_union() => {
                return self.structs(second.tag().unwrap_or(subject), first, second);
            }
            (_, Kind::Struct { is_union: true, .. })
                if self.mirror && first.size == second.size =>
            {
                return self.union_members(subject, first, second);
            }
            (Kind::Array { element: a, len: m }, Kind::Array { element: b, len: n })
                if m == n && a.size == b.size =>
            {
                return self.types(subject, a, b);
            }
            (Kind::Int { signed: s, order: a }, Kind::Int { signed: t, order: b }) => {
                first.size == second.size
                    && s.zip(*t).is_none_or(|(s, t)| s == t)
                    && *a == self.rules.order(subject, *b)
            }
            _ => match second.wrapped() {
                Some(inner) => return self.types(subject, first, &inner.ty),
                None => first == second,
            },
        };
        if !same {
            self.differs(Change::Altered, subject, first, second);
        }
    }

    /// Rust keeps a union as one of its members, or as bytes. Every other member needs accounting
    /// for, unless the union has a name and so is an item of its own.
    fn union_members(&mut self, subject: &str, storage: &Type, union: &Type) {
        for member in union.fields().iter().filter(|_| union.tag().is_none()) {
            if !self.agree(storage, &member.ty) {
                let what = format!("a member of the union, {}", member.ty);
                self.only(Change::Added, &format!("{subject}.{}", member.name), what);
            }
        }
    }

    fn agree(&self, first: &Type, second: &Type) -> bool {
        let mut trial = Self { differences: Vec::new(), ..*self };
        trial.types("", first, second);
        trial.differences.is_empty()
    }

    fn structs(&mut self, owner: &str, first: &Type, second: &Type) {
        let start = self.differences.len();
        let rules = self.rules;
        let pairs: Vec<_> =
            first.fields().iter().map(|f| (f, rules.counterpart(owner, f, second))).collect();
        let gone: Vec<_> =
            pairs.iter().filter(|(_, other)| other.is_none()).map(|(field, _)| *field).collect();
        let is_new = |field: &&Field| pairs.iter().all(|(_, other)| *other != Some(*field));
        let mut new: Vec<_> = second.fields().iter().filter(is_new).collect();

        for (field, other) in pairs.iter().filter_map(|(field, other)| Some((*field, (*other)?))) {
            // Padding gives way to fields, and it is those that are reported.
            let gave_way =
                new.iter().any(|f| f.overlaps(field)) || gone.iter().any(|f| f.overlaps(other));
            if field.is_padding() && gave_way {
                continue;
            }
            let subject = format!("{owner}.{}", field.name);
            if field.offset != other.offset {
                self.differs(
                    Change::Altered,
                    &subject,
                    format_args!("at offset {}", field.offset),
                    other.offset,
                );
            }
            self.types(&subject, &field.ty, &other.ty);
        }
        for field in gone.iter().filter(|field| !field.is_padding()) {
            let subject = format!("{owner}.{}", field.name);
            let is_twin = |f: &&Field| {
                f.offset == field.offset && !f.is_padding() && self.agree(&field.ty, &f.ty)
            };
            if let Some(twin) = new.iter().position(is_twin) {
                let twin = new.remove(twin);
                self.differs(
                    Change::Renamed,
                    &subject,
                    format_args!("`{}`", field.name),
                    format_args!("`{}`", twin.name),
                );
            } else {
                let (place, is_free) = place(field, second);
                self.only(if is_free { Change::Retired } else { Change::Removed }, &subject, place);
            }
        }
        for field in new {
            let subject = format!("{owner}.{}", field.name);
            if self.mirror && field.ty.size == 0 {
                // Rust leaves out a flexible array, whose elements must then follow its record.
                if field.offset != first.size {
                    let end = format_args!("at offset {}", first.size);
                    self.differs(Change::Altered, &subject, end, field.offset);
                }
            } else if !(field.is_padding() && gone.iter().any(|f| f.overlaps(field))) {
                self.only(Change::Added, &subject, place(field, first).0);
            }
        }

        if first.size != second.size {
            // A struct that only gained or lost fields at its end has changed as they have.
            let cause = if first.size < second.size { Change::Added } else { Change::Removed };
            let found =
                |change| self.differences[start..].iter().any(|(found, _)| *found == change);
            let change =
                if found(cause) && !found(Change::Altered) { cause } else { Change::Altered };
            self.differs(change, &format!("sizeof({owner})"), first.size, second.size);
        }
    }
}

/// Describes a field that `other` lacks, and says whether `other` leaves its place unused.
fn place(field: &Field, other: &Type) -> (String, bool) {
    let under: Vec<_> = other.fields().iter().filter(|f| f.overlaps(field)).collect();
    let is_free =
        field.ty.size > 0 && field.end() <= other.size && under.iter().all(|f| f.is_padding());
    let place = match under.first() {
        Some(padding) if is_free => format!(", in the space of `{}`", padding.name),
        None if is_free => ", in what is otherwise padding".into(),
        _ => String::new(),
    };
    (format!("{} at offset {}{place}", field.ty, field.offset), is_free)
}
