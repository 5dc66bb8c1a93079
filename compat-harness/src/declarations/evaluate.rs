//! Asking the compiler for the values and the types of expressions, with no program to run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::fs;

use super::preprocess::Macro;
use crate::compiler::{Compiler, Diagnostics};
use crate::dwarf;
use crate::elf::Elf;
use crate::error::Result;
use crate::tokens::tokens;
use crate::types::Type;
use crate::value::Value;

/// The type of each expression that is a constant, and its value if that is a number or a string.
pub(crate) type Answers = HashMap<String, (Type, Option<Value>)>;

/// Evaluates those of `expressions` that are constant.
pub(super) fn evaluate(
    compiler: &Compiler<'_>,
    macros: &BTreeMap<String, Macro>,
    expressions: BTreeSet<String>,
) -> Result<Answers> {
    let unsafe_macros = no_expressions(macros);
    let is_safe = |text: &String| tokens(text).all(|it| !unsafe_macros.contains(it));
    let mut expressions: BTreeMap<_, _> =
        expressions.into_iter().filter(is_safe).enumerate().collect();

    // An undeclared name is reported once in a scope, so the first try gives each its own.
    let scoped =
        source(&expressions, |index, it| format!("void compat_f{index}(void) {{ static {it} }}"));
    if let Err(diagnostics) = compiler.check(&compiler.after_header(&scoped))? {
        drop_blamed(&mut expressions, &diagnostics);
    }
    let object = loop {
        let source = source(&expressions, |_, it| it) + "int compat_anchor;\n";
        match compiler.object(&compiler.after_header(&source), &[])? {
            Ok(object) => break fs::read(object)?,
            Err(diagnostics) if drop_blamed(&mut expressions, &diagnostics) => {}
            Err(diagnostics) => return Err(compiler.bad_program(diagnostics)),
        }
    };
    let elf = Elf::parse(&object)?;
    let mut types = dwarf::variables(&elf)?;
    let answer = |(index, expression)| {
        let ty = types.remove(&index)?;
        let value =
            elf.symbol(&format!("compat_{index}")).and_then(|at| Value::read(&elf, at, &ty));
        Some((expression, (ty, value)))
    };
    Ok(expressions.into_iter().filter_map(answer).collect())
}

/// A definition for each expression, in a file of its own as far as diagnostics go.
fn source(expressions: &BTreeMap<usize, String>, wrap: impl Fn(usize, String) -> String) -> String {
    let mut source = String::new();
    for (index, it) in expressions {
        let definition = wrap(*index, format!("const __typeof__(({it})) compat_{index} = ({it});"));
        let _ = writeln!(source, "#line 1 \"<compat-{index}>\"\n{definition}");
    }
    source
}

/// Returns whether the compiler complained of any.
fn drop_blamed(expressions: &mut BTreeMap<usize, String>, diagnostics: &Diagnostics) -> bool {
    let before = expressions.len();
    for mention in diagnostics.0.split("<compat-").skip(1) {
        if let Some(index) = mention.split_once(">:1:").and_then(|it| it.0.parse().ok()) {
            expressions.remove(&index);
        }
    }
    expressions.len() < before
}

/// The macros with a statement or an unbalanced bracket in them, and those that use such. They
/// would make the compiler stumble over their neighbours.
fn no_expressions(macros: &BTreeMap<String, Macro>) -> HashSet<&str> {
    let mut users = HashMap::<_, Vec<_>>::new();
    let mut pending = Vec::new();
    for (name, definition) in macros {
        let (mut depth, mut is_sound) = (0, true);
        for token in tokens(&definition.body) {
            match token {
                "(" | "[" => depth += 1,
                ")" | "]" => depth -= 1,
                "{" | "}" | ";" | "_Pragma" => is_sound = false,
                _ if macros.contains_key(token) => users.entry(token).or_default().push(&**name),
                _ => {}
            }
            is_sound &= depth >= 0;
        }
        pending.extend((depth != 0 || !is_sound).then_some(name.as_str()));
    }
    let mut found = HashSet::new();
    while let Some(name) = pending.pop() {
        if found.insert(name) {
            pending.extend(users.remove(name).unwrap_or_default());
        }
    }
    found
}
