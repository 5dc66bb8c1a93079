//! The differences between two descriptions of a type: Rust's and C's, or an old header's and a new
//! one's.

mod fields;
mod pointers;

use self::pointers::element;
use crate::finding::{Finding, Location};
use crate::rules::Rules;
use crate::types::{ByteOrder, Kind, Type};

/// How the second side differs from the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Both have it, differently.
    Altered,
    /// Only the second has it, and nothing had to move.
    Added,
    /// Only the first has it.
    Removed,
    /// Only the first has it, and the second has nothing else in its place.
    Retired,
    /// The second declares it differently, as under another name, and no byte differs.
    Restated,
}

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sides {
    /// A described record, which has no unions and no flexible arrays, with C.
    Record,
    /// A type that rustc reported, which has no byte order, with C.
    Binding,
    /// An old header with a new one, on a target of this byte order.
    Versions(ByteOrder),
}

pub(crate) struct Comparison<'a> {
    sides: Sides,
    rules: &'a Rules,
    /// Where the item is that is being compared.
    pub at: Option<Location>,
    pub differences: Vec<(Change, Finding)>,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(sides: Sides, rules: &'a Rules) -> Self {
        Self { sides, rules, at: None, differences: Vec::new() }
    }

    fn is_of_versions(&self) -> bool {
        matches!(self.sides, Sides::Versions(_))
    }

    fn names(&self) -> [&'static str; 2] {
        if self.is_of_versions() { ["OLD", "NEW"] } else { ["Rust", "C"] }
    }

    pub(crate) fn note(&mut self, change: Change, subject: &str, detail: String) {
        let finding = Finding { location: self.at.clone(), ..Finding::new(subject, detail) };
        self.differences.push((change, finding));
    }

    /// Notes that `subject` is `first` on one side and `second` on the other.
    pub(crate) fn differs(
        &mut self,
        change: Change,
        subject: &str,
        first: impl ToString,
        second: impl ToString,
    ) {
        let ([a, b], first, second) = (self.names(), first.to_string(), second.to_string());
        self.note(change, subject, format!("{first} in {a}, {second} in {b}"));
    }

    /// Notes that only one side has `subject`.
    pub(crate) fn only(&mut self, change: Change, subject: &str, what: impl ToString) {
        let side = self.names()[usize::from(change == Change::Added)];
        self.note(change, subject, format!("only in {side}: {}", what.to_string()));
    }

    pub(crate) fn types(&mut self, subject: &str, first: &Type, second: &Type) {
        let is_record = self.sides == Sides::Record;
        let change = match (&first.kind, &second.kind) {
            (Kind::Opaque, kind) => {
                altered_unless(first.size == second.size && !matches!(kind, Kind::Bits { .. }))
            }
            (Kind::Struct { .. }, Kind::Struct { .. })
                if first.is_union() == second.is_union() || !is_record =>
            {
                return self.structs(second.tag().unwrap_or(subject), first, second);
            }
            (_, Kind::Struct { is_union: true, .. }) if is_record && first.size == second.size => {
                return self.union_members(subject, first, second);
            }
            (Kind::Array { element: a, len: m }, Kind::Array { element: b, len: n })
                if m == n && a.size == b.size =>
            {
                return self.types(subject, a, b);
            }
            _ => match second.wrapped() {
                Some(inner) if is_record => return self.types(subject, first, &inner.ty),
                _ => self.scalars(subject, first, second),
            },
        };
        if let Some(change) = change {
            self.differs(change, subject, first, second);
        }
    }

    /// Compares two types as wholes.
    fn scalars(&self, subject: &str, first: &Type, second: &Type) -> Option<Change> {
        let same_size = first.size == second.size;
        let same_sign = |a: &Option<bool>, b: &Option<bool>| a.zip(*b).is_none_or(|(a, b)| a == b);
        match (&first.kind, &second.kind) {
            (Kind::Int { signed: s, order: a }, Kind::Int { signed: t, order: b })
                if same_size && same_sign(s, t) =>
            {
                match self.sides {
                    Sides::Record => altered_unless(*a == self.rules.order(subject, *b)),
                    Sides::Versions(host) if a != b => {
                        let stored =
                            |it: &ByteOrder| if *it == ByteOrder::Host { host } else { *it };
                        Some(restated_if(stored(a) == stored(b)))
                    }
                    _ => None,
                }
            }
            (
                Kind::Bits { first: a, len: m, signed: s },
                Kind::Bits { first: b, len: n, signed: t },
            ) => altered_unless(a == b && m == n && same_sign(s, t)),
            (Kind::Int { .. }, Kind::Pointer { .. }) if self.sides == Sides::Record => {
                altered_unless(same_size)
            }
            (Kind::Pointer { .. }, Kind::Pointer { .. }) => self.pointers(first, second),
            (Kind::Function { .. }, Kind::Function { .. }) => self.signatures(first, second),
            _ if first == second => None,
            // One element is the older way to write a flexible array.
            (Kind::Array { element: a, len: m }, Kind::Array { element: b, len: n })
                if m + n == 1 && self.sides != Sides::Record =>
            {
                Some(restated_if(self.agree(a, b)))
            }
            _ if self.sides == Sides::Record || !same_size => Some(Change::Altered),
            _ => Some(restated_if(self.holds_the_same(first, second))),
        }
    }

    /// Whether two types of one size, and of different kinds, can stand for each other.
    fn holds_the_same(&self, first: &Type, second: &Type) -> bool {
        let is_storage = |ty: &Type, other: &Type| match (&ty.kind, &other.kind) {
            (Kind::Array { element, .. }, _) if element.size == 1 => ty.size > 0,
            (Kind::Array { .. }, Kind::Array { .. }) => self.agree(element(ty), element(other)),
            (Kind::Array { element, .. }, Kind::Struct { is_union: false, fields, .. }) => {
                fields.iter().all(|it| self.agree(element, &it.ty))
            }
            (Kind::Array { .. } | Kind::Int { .. }, Kind::Struct { is_union: true, .. }) => {
                self.sides == Sides::Binding
            }
            (Kind::Int { .. }, Kind::Pointer { .. }) => true,
            // Rust has no `long double`.
            (Kind::Int { .. } | Kind::Array { .. }, Kind::Float) => other.size > 8,
            _ => false,
        };
        let contains = |outer: &Type, inner: &Type| {
            outer.fields().iter().any(|it| it.offset == 0 && self.agree(inner, &it.ty))
        };
        [(first, second), (second, first)].iter().any(|(a, b)| is_storage(a, b) || contains(a, b))
    }

    /// A record keeps a union as one of its members, or as bytes. Every other member needs
    /// accounting for, unless the union has a name and so is an item of its own.
    fn union_members(&mut self, subject: &str, storage: &Type, union: &Type) {
        for member in union.fields().iter().filter(|_| union.tag().is_none()) {
            if !self.agree(storage, &member.ty) {
                let what = format!("a member of the union, {}", member.ty);
                self.only(Change::Added, &format!("{subject}.{}", member.name), what);
            }
        }
    }

    /// Whether there is no difference at all.
    pub(crate) fn agree(&self, first: &Type, second: &Type) -> bool {
        self.trial(first, second).next().is_none()
    }

    fn trial(&self, first: &Type, second: &Type) -> impl Iterator<Item = Change> + use<> {
        let mut trial = Self::new(self.sides, self.rules);
        trial.types("", first, second);
        trial.differences.into_iter().map(|it| it.0)
    }
}

fn altered_unless(is_same: bool) -> Option<Change> {
    (!is_same).then_some(Change::Altered)
}

pub(crate) fn restated_if(is_harmless: bool) -> Change {
    if is_harmless { Change::Restated } else { Change::Altered }
}
