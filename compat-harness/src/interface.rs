//! A header's interface as a list of items, which outlives the compiler and can be stored.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use crate::compiler::Compiler;
use crate::declarations::{Answers, Declarations};
use crate::error::Result;
use crate::finding::Location;
use crate::types::{Kind, Type};
use crate::value::{Value, number};

/// The first argument of each call that shows what a macro computes. Each further one is 1 less.
/// They are a part of the format of baselines.
const SAMPLES: [u64; 4] = [3, 22, 0x1234, 0x7edc_ba98_f654_3217];

/// The name space of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    Struct,
    Typedef,
    Symbol,
    Constant,
    Macro,
}

#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub name: String,
    pub what: What,
    /// Where it is, unless it comes from a baseline.
    pub at: Option<Location>,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    /// A struct or a union.
    Struct {
        ty: Type,
        align: usize,
    },
    Typedef(Type),
    /// A function or a variable. No library has one that is `static`.
    Symbol {
        ty: Type,
        is_static: bool,
        /// The name that the linker sees, if that is another.
        label: Option<String>,
    },
    /// An enumerator, with the name of its enum, or a macro without parameters.
    Constant {
        value: Value,
        group: Option<String>,
        /// Whether it is the number of an ioctl, which `_IOC` has made.
        is_ioctl: bool,
    },
    /// A macro with parameters, and the value of each of its [`calls`] that has one.
    Macro {
        definition: String,
        values: Vec<Option<Value>>,
    },
}

/// What one translation unit declares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interface {
    /// The header's own items, in the order of their declarations.
    pub own: Vec<Item>,
    /// Those of other headers that were asked for, and the structs to which its own items point.
    pub included: Vec<Item>,
}

/// How a target stores what it is given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub pointer_size: usize,
    pub is_big_endian: bool,
}

impl Interface {
    /// Reads the compiler's header, and those items of its includes that `is_wanted`.
    pub(crate) fn read(
        compiler: &Compiler<'_>,
        is_wanted: impl Fn(Class, &str) -> bool,
    ) -> Result<(Self, Machine)> {
        let mut c = Declarations::read(compiler)?;
        c.widen();
        let machine = Machine { pointer_size: c.pointer_size, is_big_endian: c.types.big_endian };
        Ok((Self::of(&c, compiler, is_wanted)?, machine))
    }

    /// As [`read`](Self::read), from declarations that have been read.
    pub(crate) fn of(
        c: &Declarations,
        compiler: &Compiler<'_>,
        is_wanted: impl Fn(Class, &str) -> bool,
    ) -> Result<Self> {
        let structs = c.types.structs.iter().map(|(name, it)| (Class::Struct, &**name, &it.at));
        let typedefs = c.types.typedefs.iter().map(|(name, it)| (Class::Typedef, &**name, &it.0));
        let is_type = |name: &str| {
            c.types.typedefs.contains_key(name)
                || c.types.structs.get(name).is_some_and(|it| it.spelling == name)
        };
        let symbols = c.text.symbols.iter().filter(|(name, _)| !is_type(name));
        // A `static const` has a value too.
        let statics =
            symbols.clone().filter(|it| it.1.is_static).map(|(name, it)| (&**name, &it.at));
        let symbols = symbols.map(|(name, it)| (Class::Symbol, &**name, &it.at));
        let constants = c.constants().chain(statics).map(|(name, at)| (Class::Constant, name, at));
        let macros = c.text.macros.iter().filter(|(_, it)| it.parameters.is_some());
        let macros = macros.map(|(name, it)| (Class::Macro, &**name, &it.at));

        let mut chosen: Vec<_> = (structs.chain(typedefs).chain(symbols).chain(constants))
            .chain(macros)
            .filter(|(class, name, at)| {
                c.is_own(at) || *class == Class::Struct || is_wanted(*class, name)
            })
            .map(|(class, name, at)| (class, name, at, questions(c, class, name)))
            .collect();
        // The headers of a tree lie anywhere, but their last two names are the same in each.
        chosen.sort_by_cached_key(|(_, name, at, _)| {
            let file: Vec<_> = at.file.iter().rev().take(2).collect();
            (file, at.line, c.types.enumerators.get(*name).map(|it| (&it.group, it.index)))
        });
        let answers = c.evaluate(compiler, chosen.iter().flat_map(|it| it.3.clone()))?;

        let (mut interface, ioctls) = (Self::default(), c.text.users_of(["_IOC"]));
        for (class, name, at, questions) in chosen {
            let Some(mut what) = answer(c, class, name, &questions, &answers) else { continue };
            if let What::Constant { is_ioctl, .. } = &mut what {
                *is_ioctl = ioctls.contains(name);
            }
            let list = if c.is_own(at) { &mut interface.own } else { &mut interface.included };
            list.push(Item { name: name.into(), what, at: Some(at.clone()) });
        }
        let reached = interface.reached(c);
        interface
            .included
            .retain(|it| is_wanted(it.key().0, &it.name) || reached.contains(&it.name));
        Ok(interface)
    }

    /// The structs that its own items name, and those that they name in turn.
    fn reached(&self, c: &Declarations) -> HashSet<String> {
        let (mut reached, mut pending) =
            (HashSet::new(), Vec::from_iter(self.own.iter().filter_map(Item::ty)));
        while let Some(ty) = pending.pop() {
            match &ty.kind {
                Kind::Struct { fields, .. } => pending.extend(fields.iter().map(|it| &it.ty)),
                Kind::Array { element: inner, .. } | Kind::Pointer { to: inner, .. } => {
                    pending.push(inner)
                }
                Kind::Function { parameters, result, .. } => {
                    pending.extend(parameters.iter().chain([&**result]))
                }
                Kind::Named(name) if reached.insert(name.clone()) => {
                    pending.extend(c.types.structs.get(name).map(|it| &it.ty));
                }
                _ => {}
            }
        }
        reached
    }

    /// All of its items, by class and name.
    pub(crate) fn index(&self) -> BTreeMap<(Class, &str), &Item> {
        self.included.iter().chain(&self.own).map(|item| (item.key(), item)).collect()
    }
}

/// The expressions that the compiler must evaluate for an item.
fn questions(c: &Declarations, class: Class, name: &str) -> Vec<String> {
    match class {
        Class::Struct => c.alignment(name).into_iter().collect(),
        Class::Typedef => Vec::new(),
        Class::Symbol => vec![format!("(__typeof__({name}) *)0")],
        Class::Constant => vec![name.into()],
        Class::Macro => calls(name, &definition(c, name)),
    }
}

fn answer(
    c: &Declarations,
    class: Class,
    name: &str,
    questions: &[String],
    answers: &Answers,
) -> Option<What> {
    let value = |question: &String| answers.get(question)?.1.clone();
    Some(match class {
        Class::Struct => {
            let align = value(questions.first()?)?.integer()? as usize;
            What::Struct { ty: c.types.structs[name].ty.clone(), align }
        }
        Class::Typedef => What::Typedef(c.types.typedefs[name].1.clone()),
        Class::Symbol => {
            let Kind::Pointer { to, .. } = &answers.get(questions.first()?)?.0.kind else {
                return None;
            };
            let symbol = &c.text.symbols[name];
            What::Symbol {
                ty: (**to).clone(),
                is_static: symbol.is_static,
                label: symbol.label.clone(),
            }
        }
        Class::Constant => {
            let group = c.types.enumerators.get(name).map(|it| it.group.clone());
            What::Constant { value: value(questions.first()?)?, group, is_ioctl: false }
        }
        Class::Macro => What::Macro {
            definition: definition(c, name),
            values: questions.iter().map(value).collect(),
        },
    })
}

/// What follows a macro's name: its parameters in parentheses, and its body.
fn definition(c: &Declarations, name: &str) -> String {
    let it = &c.text.macros[name];
    format!("({}) {}", it.parameters.as_deref().unwrap_or_default(), it.body)
}

/// The calls that sample a macro.
pub(crate) fn calls(name: &str, definition: &str) -> Vec<String> {
    let parameters = definition.split(['(', ')']).nth(1).unwrap_or_default();
    let count = parameters.split(',').filter(|it| !it.is_empty()).count() as u64;
    let call = |first: u64| {
        let arguments = (0..count).map(|index| first.abs_diff(index));
        let arguments: Vec<_> = arguments.map(|it| number(it.into())).collect();
        format!("{name}({})", arguments.join(", "))
    };
    SAMPLES.map(call).into()
}

impl Item {
    pub(crate) fn key(&self) -> (Class, &str) {
        let class = match self.what {
            What::Struct { .. } => Class::Struct,
            What::Typedef(_) => Class::Typedef,
            What::Symbol { .. } => Class::Symbol,
            What::Constant { .. } => Class::Constant,
            What::Macro { .. } => Class::Macro,
        };
        (class, &self.name)
    }

    pub(crate) fn ty(&self) -> Option<&Type> {
        match &self.what {
            What::Struct { ty, .. } | What::Typedef(ty) | What::Symbol { ty, .. } => Some(ty),
            What::Constant { .. } | What::Macro { .. } => None,
        }
    }

    /// Its value, if it is an integer constant.
    pub(crate) fn integer(&self) -> Option<i128> {
        if let What::Constant { value, .. } = &self.what { value.integer() } else { None }
    }

    /// The name of its enum, if it is an enumerator.
    pub(crate) fn group(&self) -> Option<&str> {
        if let What::Constant { group, .. } = &self.what { group.as_deref() } else { None }
    }
}

impl fmt::Display for What {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Struct { ty, .. } | Self::Symbol { ty, .. } => ty.fmt(f),
            Self::Typedef(ty) => write!(f, "a typedef of {ty}"),
            Self::Constant { value, .. } => value.fmt(f),
            Self::Macro { .. } => f.write_str("a macro with parameters"),
        }
    }
}
