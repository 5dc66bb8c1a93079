//! Pairing a crate's exports with C's items, and comparing each pair.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::exports::{Export, ExportKind, Exports};
use super::probe::{Answers, Question};
use super::report::BindingsReport;
use super::shape::Shaper;
use crate::compare::{Change, Comparison, Sides, restated_if};
use crate::declarations::Declarations;
use crate::finding::{Finding, once};
use crate::interface::{Class, Interface, Item, What};
use crate::rules::Rules;
use crate::types::{Kind, Type};
use crate::value::Value;

/// Both sides, and what corresponds.
pub(super) struct Pairs<'a> {
    exports: &'a Exports,
    c: &'a Declarations,
    interface: &'a Interface,
    index: BTreeMap<(Class, &'a str), &'a Item>,
    /// C's item for each export.
    items: Vec<Option<&'a Item>>,
}

impl<'a> Pairs<'a> {
    /// `enums` are C's, as typedefs of their integers.
    pub(super) fn new(
        exports: &'a Exports,
        c: &'a Declarations,
        interface: &'a Interface,
        enums: &'a [Item],
    ) -> Self {
        let mut index: BTreeMap<_, _> = enums.iter().map(|it| (it.key(), it)).collect();
        index.extend(interface.index());
        let records = exports
            .items
            .iter()
            .filter(|it| matches!(it.kind, ExportKind::Record { is_fixed: true }));
        let records: HashSet<_> = records.map(|it| &it.c_names[0]).collect();
        let find = |export: &Export| {
            let name = &export.c_names[0];
            let classes: &[_] = match export.kind {
                // A safe wrapper may have the name of the struct that it wraps.
                ExportKind::Record { is_fixed: false } if records.contains(name) => &[],
                // And any type may have a `SIZE`.
                ExportKind::Member(_)
                    if !name.contains('_') && !c.types.enumerators.contains_key(name) =>
                {
                    &[]
                }
                ExportKind::Record { .. } => &[Class::Struct, Class::Typedef],
                ExportKind::Alias => &[Class::Typedef, Class::Struct],
                ExportKind::Constant(_) | ExportKind::Member(_) => &[Class::Constant],
                ExportKind::Symbol { .. } => &[Class::Symbol],
                ExportKind::Inline => &[],
            };
            let named = |name| classes.iter().find_map(|class| index.get(&(*class, name)).copied());
            export.c_names.iter().map(String::as_str).find_map(named)
        };
        Self { items: exports.items.iter().map(find).collect(), exports, c, interface, index }
    }

    fn paired(&self) -> impl Iterator<Item = (&'a Export, &'a Item)> {
        self.exports.items.iter().zip(&self.items).filter_map(|(rust, c)| Some((rust, (*c)?)))
    }

    /// What rustc must tell.
    pub(super) fn questions(&self) -> BTreeSet<Question> {
        let getters = self.exports.bit_fields.iter().map(|it| Question::result(&it.getter));
        let types = self.paired().filter(|it| it.1.key().0 <= Class::Typedef);
        let alignments = types.map(|it| Question::alignment(&it.0.path));
        self.paired().map(|it| question(it.0)).chain(alignments).chain(getters).collect()
    }

    pub(super) fn judge(&self, answers: &Answers) -> BindingsReport {
        let mut bit_fields = HashMap::<_, Vec<_>>::new();
        for field in &self.exports.bit_fields {
            let result = match &answers[&Question::result(&field.getter)] {
                Ok((Type { kind: Kind::Array { element, .. }, .. }, _)) => (**element).clone(),
                _ => Type::int(0, None),
            };
            bit_fields.entry(&*field.owner).or_default().push((field, result));
        }
        // Rust may call a struct by any typedef of it.
        let aliases = self.c.types.typedefs.iter().filter_map(|(name, (_, ty))| match &ty.kind {
            Kind::Named(tag) | Kind::Struct { tag: Some(tag), .. } => {
                Some((name.clone(), tag.clone()))
            }
            _ => None,
        });
        let rules = Rules { aliases: aliases.collect(), ..Rules::default() };
        let (mut comparison, mut compared) =
            (Comparison::new(Sides::Binding, &rules), HashSet::new());
        for (export, item) in self.paired() {
            comparison.at.clone_from(&item.at);
            let shaper = Shaper { bit_fields: &bit_fields, module: export.module };
            match self.compare(export, item, answers, &shaper, &mut comparison) {
                Ok(true) => drop(compared.insert(item.key())),
                Ok(false) => {}
                Err(why) => {
                    comparison.note(Change::Retired, &item.name, format!("not compared: {why}"))
                }
            }
        }
        self.leftovers(&mut comparison);

        let count = |class| compared.iter().filter(|key| key.0 == class).count();
        let mut report = BindingsReport {
            structs: count(Class::Struct),
            constants: count(Class::Constant),
            typedefs: count(Class::Typedef),
            functions: count(Class::Symbol),
            ..BindingsReport::default()
        };
        let mut is_first = once();
        for (change, finding) in comparison.differences.into_iter().filter(|it| is_first(&it.1)) {
            let list: &mut Vec<Finding> = match change {
                Change::Altered | Change::Removed => &mut report.mismatches,
                Change::Added => &mut report.missing,
                Change::Retired => &mut report.unmatched,
                Change::Restated => &mut report.notes,
            };
            list.push(finding);
        }
        report
    }

    /// Returns whether there was anything to compare, or why it could not be.
    fn compare(
        &self,
        export: &Export,
        Item { name, what, .. }: &Item,
        answers: &Answers,
        shaper: &Shaper<'_>,
        comparison: &mut Comparison<'_>,
    ) -> Result<bool, String> {
        let (rust, value) = answers[&question(export)].as_ref()?;
        match what {
            What::Constant { value: c, .. } => {
                constant(
                    name,
                    value.as_ref().ok_or("Rust's is no number and no string")?,
                    c,
                    comparison,
                );
            }
            What::Symbol { ty, is_static, label } => {
                let is_same = match &export.kind {
                    ExportKind::Symbol { links_to: Some(symbol), .. } => {
                        comparison.linkage(name, symbol, label.as_deref(), *is_static)
                    }
                    _ => true,
                };
                if is_same {
                    comparison.symbols(name, pointee(rust), ty);
                }
            }
            What::Struct { ty: c, .. } | What::Typedef(c) => {
                let Kind::Array { element: rust, .. } = &rust.kind else { return Ok(false) };
                let is_opaque =
                    rust.size == 0 || rust.wrapped().is_some_and(|it| it.name == "_address");
                if matches!(c.kind, Kind::Named(_) | Kind::Void) {
                    return Ok(false);
                } else if is_opaque && c.size > 0 {
                    comparison.differs(Change::Added, name, "opaque", c);
                    return Ok(false);
                }
                if matches!(export.kind, ExportKind::Record { is_fixed: false }) {
                    comparison.note(Change::Altered, name, "it lacks `repr(C)`".into());
                }
                comparison.types(name, &shaper.shape(rust, c), c);
                let own = answers[&Question::alignment(&export.path)].as_ref()?.1.as_ref();
                let record = self.index.get(&(Class::Struct, c.tag().unwrap_or(name)));
                if let (Some(rust), Some(Item { name, what: What::Struct { align, .. }, .. })) =
                    (own.and_then(Value::integer), record.filter(|_| !c.fields().is_empty()))
                    && rust != *align as i128
                {
                    comparison.differs(Change::Altered, &format!("alignof({name})"), rust, align);
                }
            }
            What::Macro { .. } => return Ok(false),
        }
        Ok(true)
    }

    /// Notes what only one side has.
    fn leftovers(&self, comparison: &mut Comparison<'_>) {
        let mut mirrored: HashSet<_> = self.paired().map(|it| it.1.name.as_str()).collect();
        for (export, item) in self.exports.items.iter().zip(&self.items) {
            let name = export.c_names[0].as_str();
            match (&export.kind, item.map(|it| &it.what)) {
                (ExportKind::Inline, _) => drop(mirrored.insert(name)),
                (_, Some(What::Typedef(ty))) => mirrored.extend(ty.tag()),
                (_, None) if !name.contains("_bindgen_ty_") => {
                    comparison.at = None;
                    let path = export.path.split_once("::").unwrap_or_default().1;
                    comparison.only(Change::Retired, name, path);
                }
                _ => {}
            }
        }
        comparison.at = None;
        for path in &self.exports.foreign {
            comparison.note(Change::Retired, path, "not compared: it is of another crate".into());
        }
        for item in self.interface.own.iter().filter(|it| !mirrored.contains(&*it.name)) {
            comparison.at.clone_from(&item.at);
            comparison.only(Change::Added, &item.name, &item.what);
        }
    }
}

fn question(export: &Export) -> Question {
    match &export.kind {
        ExportKind::Constant(expression) | ExportKind::Member(expression) => {
            Question::Value(expression.clone())
        }
        ExportKind::Symbol { pointer, .. } => Question::Type(pointer.clone()),
        _ => Question::layout(&export.path),
    }
}

fn pointee(ty: &Type) -> &Type {
    if let Kind::Pointer { to, .. } = &ty.kind { to } else { ty }
}

fn constant(name: &str, rust: &Value, c: &Value, comparison: &mut Comparison<'_>) {
    if rust == c {
        return;
    }
    // A cast to C's type must give C's value, or one from it Rust's without losing a bit.
    let has_same_bits = match (rust, c) {
        (Value::Int { value: ..0, size: a }, Value::Int { size: b, .. }) => {
            rust.has_bits_of(c, &[*a, *b])
        }
        (_, Value::Int { size, .. }) => rust.has_bits_of(c, &[*size]),
        _ => false,
    };
    comparison.differs(restated_if(has_same_bits), name, rust, c);
}
