//! Asking the compiler for the values and the types of expressions, with no program to run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;
use std::fs;

use super::preprocess::Preprocessed;
use crate::compiler::{Compiler, Diagnostics};
use crate::dwarf;
use crate::elf::Elf;
use crate::error::Result;
use crate::tokens::tokens;
use crate::types::Type;
use crate::value::Value;

/// The compiler's macros that differ from one use to the next.
const VOLATILE: &str =
    "__DATE__ __TIME__ __TIMESTAMP__ __FILE__ __BASE_FILE__ __FILE_NAME__ __LINE__ __COUNTER__";

/// The type of each expression that is a constant, and its value if that is a number or a string.
pub(crate) type Answers = HashMap<String, (Type, Option<Value>)>;

/// Evaluates those of `expressions` that are constant.
pub(super) fn evaluate(
    compiler: &Compiler<'_>,
    text: &Preprocessed,
    expressions: BTreeSet<String>,
) -> Result<Answers> {
    let statements = text.macros.iter().filter(|it| is_no_expression(&it.1.body)).map(|it| &**it.0);
    let unsafe_macros = text.users_of(statements.chain(VOLATILE.split(' ')));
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

/// Whether a macro's body has a statement or an unbalanced bracket in it, and so would make the
/// compiler stumble over its neighbours.
fn is_no_expression(body: &str) -> bool {
    let depth = tokens(body).try_fold(0usize, |depth, token| match token {
        "(" | "[" => Some(depth + 1),
        ")" | "]" => depth.checked_sub(1),
        "{" | "}" | ";" | "_Pragma" => None,
        _ => Some(depth),
    });
    depth != Some(0)
}
