//! The fields of two structs.

use super::{Change, Comparison, Sides};
use crate::types::{Field, Kind, Type};

/// The fields of two structs, sorted by which side has them.
struct Pairing<'a> {
    owner: &'a str,
    both: Vec<(&'a Field, &'a Field)>,
    gone: Vec<&'a Field>,
    new: Vec<&'a Field>,
}

impl Comparison<'_> {
    pub(super) fn structs(&mut self, owner: &str, first: &Type, second: &Type) {
        let start = self.differences.len();
        let (mut both, mut gone) = (Vec::new(), Vec::new());
        for field in first.fields() {
            match self.rules.counterpart(owner, field, second) {
                Some(other) => both.push((field, other)),
                None => gone.push(field),
            }
        }
        let is_new = |field: &&Field| both.iter().all(|(_, other)| other.name != field.name);
        let new = second.fields().iter().filter(is_new).collect();
        let mut pairing = Pairing { owner, both, gone, new };

        self.shared_fields(&pairing);
        self.gone_fields(&mut pairing, second);
        self.new_fields(&pairing, first);

        if first.size != second.size {
            // A struct that only gained or lost fields at its end has changed as they have.
            let cause = if first.size < second.size { Change::Added } else { Change::Removed };
            let found = |change| self.differences[start..].iter().any(|it| it.0 == change);
            let is_explained = self.sides != Sides::Binding
                && !found(Change::Altered)
                && (found(cause) || (self.is_of_versions() && ends_in_more(&pairing, first)));
            let change = if is_explained { cause } else { Change::Altered };
            self.differs(change, &format!("sizeof({owner})"), first.size, second.size);
        }
    }

    fn shared_fields(&mut self, Pairing { owner, both, gone, new }: &Pairing<'_>) {
        for (field, other) in both {
            // Padding gives way to fields, and it is those that are reported.
            let gave_way =
                new.iter().any(|it| it.overlaps(field)) || gone.iter().any(|it| it.overlaps(other));
            if field.is_padding() && (gave_way || self.is_of_versions()) {
                continue;
            }
            let subject = format!("{owner}.{}", field.name);
            if field.offset != other.offset {
                let offset = format_args!("at offset {}", field.offset);
                self.differs(Change::Altered, &subject, offset, other.offset);
            }
            self.types(&subject, &field.ty, &other.ty);
        }
    }

    fn gone_fields(&mut self, pairing: &mut Pairing<'_>, second: &Type) {
        let Pairing { owner, both, gone, new } = pairing;
        let arrivals: Vec<Field> = new.iter().map(|it| (*it).clone()).collect();
        for field in gone.iter().filter(|field| !field.is_padding()) {
            let subject = format!("{owner}.{}", field.name);
            if let Some(twin) = new.iter().position(|it| self.is_twin(field, it)) {
                let names = [&field.name, &new.remove(twin).name].map(|name| format!("`{name}`"));
                self.differs(Change::Restated, &subject, &names[0], &names[1]);
                continue;
            }
            let (place, is_free) = place(field, second);
            let is_binding = self.sides == Sides::Binding;
            // Bindings of a later header may know more members of a union.
            let is_view = is_binding
                && field.end() <= second.size
                && both.iter().any(|(it, other)| it.overlaps(field) && it.offset == other.offset);
            let is_storage = is_binding && is_storage(field, &arrivals);
            let change = if is_free || is_view {
                Change::Retired
            } else if is_storage || (self.sides != Sides::Record && self.is_in(field, &arrivals)) {
                Change::Restated
            } else {
                Change::Removed
            };
            let but =
                if change == Change::Restated { ", whose bytes other fields have" } else { "" };
            self.only(change, &subject, format_args!("{place}{but}"));
        }
    }

    fn new_fields(&mut self, Pairing { owner, gone, new, .. }: &Pairing<'_>, first: &Type) {
        for field in new {
            let subject = format!("{owner}.{}", field.name);
            if self.sides == Sides::Record && field.ty.size == 0 {
                // Rust leaves out a flexible array, whose elements must then follow its record.
                if field.offset != first.size {
                    let end = format_args!("at offset {}", first.size);
                    self.differs(Change::Altered, &subject, end, field.offset);
                }
            } else if !(field.is_padding() && gone.iter().any(|it| it.overlaps(field))) {
                self.only(Change::Added, &subject, place(field, first).0);
            }
        }
    }

    fn is_twin(&self, field: &Field, other: &Field) -> bool {
        let is_harmless = |change| change == Change::Restated && self.sides != Sides::Record;
        other.offset == field.offset
            && !other.is_padding()
            && self.trial(&field.ty, &other.ty).all(is_harmless)
    }

    /// Whether `others` have all that `field` holds, in its place, however they group it.
    fn is_in(&self, field: &Field, others: &[Field]) -> bool {
        let is_inside = |other: &Field| {
            self.is_twin(field, other)
                || (other.overlaps(field) && self.has_twin(field, other.members()))
        };
        others.iter().any(is_inside)
            || (!field.ty.fields().is_empty()
                && field.members().all(|it| it.is_padding() || self.is_in(&it, others)))
    }

    fn has_twin(&self, field: &Field, others: impl Iterator<Item = Field>) -> bool {
        let others: Vec<_> = others.collect();
        others.iter().any(|it| self.is_twin(field, it) || self.has_twin(field, it.members()))
    }
}

/// Whether `field` is bit-fields of `others` as one integer, or several whole ones as one array.
fn is_storage(field: &Field, others: &[Field]) -> bool {
    let under: Vec<_> = others.iter().filter(|it| it.overlaps(field)).collect();
    let are_bits = under.iter().all(|it| matches!(it.ty.kind, Kind::Bits { .. }));
    let is_array = matches!(field.ty.kind, Kind::Array { .. }) && under.len() > 1;
    under.first().is_some_and(|it| it.offset == field.offset)
        && under.iter().all(|it| it.end() <= field.end())
        && (are_bits || is_array)
}

/// Whether a struct's growth is reserved space at its end.
fn ends_in_more(pairing: &Pairing<'_>, first: &Type) -> bool {
    let mut fields = pairing.both.iter().map(|it| it.1).chain(pairing.new.iter().copied());
    fields.any(|it| it.is_padding() && it.end() > first.size)
}

/// Describes a field that `other` lacks, and says whether `other` leaves its place unused.
fn place(field: &Field, other: &Type) -> (String, bool) {
    let under: Vec<_> = other.fields().iter().filter(|it| it.overlaps(field)).collect();
    let is_free =
        field.ty.size > 0 && field.end() <= other.size && under.iter().all(|it| it.is_padding());
    let place = match under.first() {
        Some(padding) if is_free => format!(", in the space of `{}`", padding.name),
        None if is_free => ", in what is otherwise padding".into(),
        _ => String::new(),
    };
    (format!("{} at offset {}{place}", field.ty, field.offset), is_free)
}
