//! What two pointers point to, and what two functions take and return.

use super::{Change, Comparison, restated_if};
use crate::types::{Kind, Type};

impl Comparison<'_> {
    /// Compares two functions, or two variables, of which an array's length may be left open.
    pub(crate) fn symbols(&mut self, subject: &str, first: &Type, second: &Type) {
        let is_resized = first.size != second.size && first.size.min(second.size) > 0;
        let change = self.passed(element(first), element(second));
        if let Some(change) = if is_resized { Some(Change::Altered) } else { change } {
            self.differs(change, subject, first, second);
        }
    }

    /// Compares the `symbol` that the first side needs of a library with the second's declaration
    /// of `name`. Returns whether they are the same.
    pub(crate) fn linkage(
        &mut self,
        name: &str,
        symbol: &str,
        label: Option<&str>,
        is_static: bool,
    ) -> bool {
        // A version picks among the definitions of one symbol.
        let [first, second] =
            [symbol, label.unwrap_or(name)].map(|it| it.split('@').next().unwrap_or(it));
        if is_static {
            self.differs(Change::Altered, name, "a library's symbol", "`static`");
        } else if first != second {
            let [first, second] = [first, second].map(|it| format!("the symbol `{it}`"));
            self.differs(Change::Altered, name, first, second);
        }
        !is_static && first == second
    }

    /// A pointer is altered if the other side would read another number of bytes through it.
    pub(super) fn pointers(&self, first: &Type, second: &Type) -> Option<Change> {
        let (Kind::Pointer { to: a, is_const: c }, Kind::Pointer { to: b, is_const: d }) =
            (&first.kind, &second.kind)
        else {
            return Some(Change::Altered);
        };
        let (a, b) = (element(a), element(b));
        let change = match (&a.kind, &b.kind) {
            (Kind::Function { .. }, Kind::Function { .. }) => return self.signatures(a, b),
            (Kind::Function { .. }, other) | (other, Kind::Function { .. }) => {
                Some(restated_if(*other == Kind::Void))
            }
            (Kind::Pointer { .. }, Kind::Pointer { .. }) => self.pointers(a, b),
            (Kind::Named(x), Kind::Named(y)) if self.is_same_name(x, y) => None,
            _ if self.agree(a, b) => None,
            _ if a.size == 0 || b.size == 0 => Some(Change::Restated),
            // A struct may be handed over as bytes.
            (Kind::Named(_), _) | (_, Kind::Named(_)) => {
                Some(restated_if(a.size == b.size || a.size.min(b.size) == 1))
            }
            (x, y) => {
                Some(restated_if(a.size == b.size && (*x == Kind::Float) == (*y == Kind::Float)))
            }
        };
        change.or((c != d).then_some(Change::Restated))
    }

    pub(super) fn signatures(&self, first: &Type, second: &Type) -> Option<Change> {
        let (
            Kind::Function { parameters: a, result: x, is_variadic: v },
            Kind::Function { parameters: b, result: y, is_variadic: w },
        ) = (&first.kind, &second.kind)
        else {
            return Some(Change::Altered);
        };
        if a.len() != b.len() || v != w {
            return Some(Change::Altered);
        }
        let changes = a.iter().zip(b).chain([(&**x, &**y)]).filter_map(|(a, b)| self.passed(a, b));
        changes.max_by_key(|change| *change == Change::Altered)
    }

    /// bindgen makes up a name where C has none, and adds an underscore to a keyword of Rust's.
    fn is_same_name(&self, first: &str, second: &str) -> bool {
        second.is_empty()
            || first.trim_matches('_') == second.trim_matches('_')
            || self.rules.aliases.get(first).is_some_and(|it| it == second)
    }

    /// Compares two parameters, or two results.
    fn passed(&self, first: &Type, second: &Type) -> Option<Change> {
        let same_size = first.size == second.size;
        match (&first.kind, &second.kind) {
            (Kind::Named(a), Kind::Named(b)) if same_size && self.is_same_name(a, b) => None,
            // A newtype, such as one of flags, is passed as what it wraps.
            (Kind::Named(_), Kind::Int { .. } | Kind::Pointer { .. })
                if same_size && !self.is_of_versions() =>
            {
                None
            }
            (Kind::Named(_), _) | (_, Kind::Named(_)) => Some(restated_if(same_size)),
            (Kind::Array { .. }, _) | (_, Kind::Array { .. }) => Some(Change::Altered),
            _ => self.scalars("", first, second),
        }
    }
}

/// C passes an array as a pointer to its first element.
pub(super) fn element(ty: &Type) -> &Type {
    if let Kind::Array { element: inner, .. } = &ty.kind { element(inner) } else { ty }
}
