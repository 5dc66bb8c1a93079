//! A crate that names each export, so that rustc writes its type as DWARF and its value as data.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use object::Architecture;

use super::cargo::{ALIAS, Package};
use crate::dwarf;
use crate::elf::Elf;
use crate::error::{Error, Result};
use crate::types::Type;
use crate::value::Value;

/// The expressions in one tuple. rustc is slow for a static each, and for one tuple of all.
const CHUNK: usize = 128;

/// A constant expression of Rust.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Question {
    /// Its type is asked for. It may point to what is not linked.
    Type(String),
    /// Its value is asked for too.
    Value(String),
}

/// The answer to each question, or what rustc has against it.
pub(super) type Answers = HashMap<Question, Result<(Type, Option<Value>), String>>;

impl Question {
    /// Gives an empty array of the type at `path`.
    pub(super) fn layout(path: &str) -> Self {
        Self::Type(format!("[] as [{path}; 0]"))
    }

    /// Gives an empty array of what the method at `path` returns.
    pub(super) fn result(path: &str) -> Self {
        Self::Type(format!("result_of({path})"))
    }

    pub(super) fn alignment(path: &str) -> Self {
        Self::Value(format!("::core::mem::align_of::<{path}>()"))
    }
}

pub(super) fn ask(
    package: &Package<'_>,
    mut questions: BTreeSet<Question>,
    architecture: Architecture,
) -> Result<Answers> {
    let (mut answers, mut suspects) = (Answers::new(), BTreeSet::new());
    loop {
        let (alone, rest): (Vec<_>, Vec<_>) =
            questions.iter().partition(|it| suspects.contains(*it));
        let (types, values): (Vec<_>, Vec<_>) =
            rest.iter().partition(|it| matches!(it, Question::Type(_)));
        let chunks = alone.chunks(1).chain(types.chunks(CHUNK)).chain(values.chunks(CHUNK));
        let chunks: Vec<_> = chunks.collect();
        let (source, lines) = source(&chunks);
        let blame = match package.compile(&source)? {
            Ok(object) => {
                read(&Elf::parse(&object)?, &chunks, architecture, &mut answers)?;
                return Ok(answers);
            }
            Err(blame) => blame,
        };
        let before = (answers.len(), suspects.len());
        for (line, message) in &blame {
            match lines.get(line).copied().unwrap_or_default() {
                [question] => drop(answers.insert((*question).clone(), Err(message.clone()))),
                chunk => suspects.extend(chunk.iter().copied().cloned()),
            }
        }
        if (answers.len(), suspects.len()) == before {
            return Err(package.failure(&format!("error: {}", blame[0].1)));
        }
        questions.retain(|it| !answers.contains_key(it));
    }
}

type Chunk<'a> = &'a [&'a Question];

/// The probe, and the questions to which an error on each of its lines may be due.
fn source<'a>(chunks: &[Chunk<'a>]) -> (String, BTreeMap<usize, Chunk<'a>>) {
    let mut source = format!(
        "#![no_std] extern crate {ALIAS}; pub struct Data(*const u8); unsafe impl Sync for Data {{}} \
         const fn type_of<T>(it: T) -> [T; 0] {{ core::mem::forget(it); [] }} \
         const fn result_of<S, T>(_: fn(&S) -> T) -> [T; 0] {{ [] }} \
         #[no_mangle] pub static compat_anchor: u8 = 0;\n"
    );
    let mut lines = BTreeMap::new();
    let mut line = |text: &str, chunk| {
        let _ = writeln!(source, "{text}");
        lines.insert(lines.len() + 2, chunk);
    };
    let mut tuple = |before: String, chunk: Chunk<'a>, after: &str| {
        line(&format!("{before}("), chunk);
        for one in chunk.chunks(1) {
            let (Question::Type(text) | Question::Value(text)) = one[0];
            line(&format!("{text},"), one);
        }
        line(&format!("){after}"), chunk);
    };
    for (index, chunk) in chunks.iter().enumerate() {
        // DWARF has a generic function's arguments on every target, which is not so for variables.
        let before = format!(
            "#[inline(never)] fn compat_{index}<T>(_: [T; 0]) {{}} \
             #[no_mangle] pub fn compat_f{index}() {{ compat_{index}(const {{ type_of("
        );
        tuple(before, chunk, ") }) }");
        if let [Question::Value(_), ..] = chunk {
            let before =
                format!("#[no_mangle] pub static compat_data{index}: Data = Data(const {{ &");
            tuple(before, chunk, " } as *const _ as *const u8);");
        }
    }
    (source, lines)
}

fn read(elf: &Elf<'_>, chunks: &[Chunk<'_>], c: Architecture, answers: &mut Answers) -> Result<()> {
    if elf.architecture() != c {
        let [rust, c] = [elf.architecture(), c].map(|it| format!("{it:?}"));
        return Err(Error::MixedTargets { rust, c });
    }
    let mut variables = dwarf::variables(elf)?;
    for (index, chunk) in chunks.iter().enumerate() {
        let Some(tuple) = variables.remove(&index) else {
            let cause =
                "it lacks the probe's types; take `debuginfo` and `opt-level` out of RUSTFLAGS";
            return Err(Error::unreadable("rustc's DWARF", cause));
        };
        let data = elf.symbol(&format!("compat_data{index}")).and_then(|it| elf.pointer(it)?);
        for (place, question) in chunk.iter().enumerate() {
            let answer = tuple.field(&format!("__{place}")).map(|field| {
                let value = data.and_then(|it| Value::read(elf, it.plus(field.offset), &field.ty));
                (field.ty.clone(), value)
            });
            answers.insert((*question).clone(), answer.ok_or_else(|| "it has no bytes".into()));
        }
    }
    Ok(())
}
