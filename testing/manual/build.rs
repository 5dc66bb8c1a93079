//! Turns each Rust block of the workspace's Markdown into a module of `tests/manual`.
//!
//! | A block that is | Is | And sees |
//! |---|---|---|
//! | a program, with `fn main` | compiled and run | nothing else |
//! | an excerpt, line for line, of a file in `crates/*/src` | compiled there | |
//! | other items | compiled, and its `#[test]`s are run | the items of its page's context |
//! | statements | compiled, in an `async fn` that allows `?` | those, and the parameters of the context's `fn given`, whose return type it takes |
//!
//! The context of `docs/devices.md` is `context/docs_devices.rs`, if there is such a file. Each
//! block gets a file in which its lines have the numbers that they have in the page.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use quote::ToTokens;

/// The directories that are searched for pages, beside the root itself.
const DIRECTORIES: [&str; 5] =
    ["compat-harness", "crates", "docs", "testing/robustness", "testing/support"];

/// A fenced block.
struct Block {
    /// What follows the opening fence, such as `rust`.
    info: String,
    /// The line of that fence.
    line: usize,
    code: String,
}

enum Form {
    Program,
    Items,
    Statements,
}

fn main() -> Result<()> {
    let (root, out) = (Path::new("../.."), PathBuf::from(env::var("OUT_DIR")?));
    let mut pages = vec![root.join("README.md"), root.join("CHANGELOG.md")];
    let directories = DIRECTORIES.map(|directory| root.join(directory));
    for path in pages.iter().chain(&directories).chain([&"context".into()]) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    for directory in &directories {
        find(directory, "md", &mut pages)?;
    }
    pages.sort();
    let sources = sources(root)?;

    let mut modules = String::new();
    for page in &pages {
        let name = page.strip_prefix(root)?.display().to_string();
        let mut blocks = blocks(page)?;
        blocks.retain(|block| !block.is_excerpt(&sources));
        modules += &module(&name, &blocks, &out).context(name)?;
    }
    write(&out.join("pages.rs"), &modules)?;
    write(&out.join("interfaces.md"), &links(&root.join("docs/interfaces.md"))?)?;
    write(&out.join("readme_on_adapter.rs"), &readme_on_adapter(root)?)
}

fn find(directory: &Path, extension: &str, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("target") {
            find(&path, extension, found)?;
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    Ok(())
}

/// All of `crates/*/src`, [`unindented`].
fn sources(root: &Path) -> Result<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join("crates"))? {
        let source = entry?.path().join("src");
        if source.is_dir() {
            find(&source, "rs", &mut files)?;
        }
    }
    files.iter().map(|file| Ok(unindented(&fs::read_to_string(file)?))).collect()
}

/// The lines of `code`, trimmed, each between two line feeds.
fn unindented(code: &str) -> String {
    code.lines().fold(
        "
"
        .into(),
        |text, line| {
            text + line.trim()
                + "
"
        },
    )
}

fn blocks(page: &Path) -> Result<Vec<Block>> {
    let text = fs::read_to_string(page)?;
    let (mut blocks, mut open) = (Vec::new(), None);
    for (event, range) in Parser::new(&text).into_offset_iter() {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), _) => {
                let line = 1 + text[..range.start].matches('\n').count();
                open = Some(Block { info: info.to_string(), line, code: String::new() });
            }
            (Event::Text(code), Some(block)) => block.code += &code,
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(open.take()),
            _ => {}
        }
    }
    Ok(blocks)
}

impl Block {
    /// Only a program is run, so `no_run` says nothing new of any other block.
    fn is_rust(&self) -> bool {
        self.info == "rust" || self.info == "rust,no_run" && !matches!(self.form(), Form::Program)
    }

    /// Whether it may be Rust under a mark that would keep it from being tested.
    fn is_evasive(&self) -> bool {
        let language = self.info.split([',', ' ']).next().unwrap_or_default();
        !self.is_rust() && ["", "rs", "rust", "ignore", "no_run"].contains(&language)
    }

    fn is_excerpt(&self, sources: &str) -> bool {
        self.is_rust()
            && !matches!(self.form(), Form::Program)
            && sources.contains(&unindented(&self.code))
    }

    fn form(&self) -> Form {
        match syn::parse_file(&self.code) {
            Ok(file) if function(&file, "main").is_some() => Form::Program,
            Ok(_) => Form::Items,
            Err(_) => Form::Statements,
        }
    }
}

fn function<'a>(file: &'a syn::File, name: &str) -> Option<&'a syn::Signature> {
    file.items.iter().find_map(|item| match item {
        syn::Item::Fn(function) if function.sig.ident == name => Some(&function.sig),
        _ => None,
    })
}

/// The module of one page: its context, and a module for each block.
fn module(page: &str, blocks: &[Block], out: &Path) -> Result<String> {
    let name = page.trim_end_matches(".md").to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let mut text = format!("mod {name} {{\n");
    let mut given: syn::Signature =
        syn::parse_quote!(fn given() -> std::result::Result<(), Box<dyn std::error::Error>>);
    if let Ok(context) = fs::canonicalize(format!("context/{name}.rs")) {
        let file = syn::parse_file(&fs::read_to_string(&context)?).context("in its context")?;
        if let Some(theirs) = function(&file, "given").cloned() {
            given.inputs = theirs.inputs;
            if matches!(theirs.output, syn::ReturnType::Type(..)) {
                given.output = theirs.output;
            }
        }
        writeln!(text, "include!({context:?});")?;
    }

    for block @ Block { line, code, .. } in blocks {
        if block.is_evasive() {
            let fault = format!("{page}:{line}: mark a block as plain `rust`, or as what it is");
            writeln!(text, "#[test] fn line_{line}() {{ panic!({fault:?}) }}")?;
        }
        if !block.is_rust() {
            continue;
        }
        let (head, tail) = match block.form() {
            Form::Program => {
                (String::new(), "#[test] fn runs() -> impl std::process::Termination { main() }")
            }
            Form::Items => ("use super::*;".into(), ""),
            Form::Statements => {
                (format!("use super::*; async {} {{", given.to_token_stream()), "; Ok(()) }")
            }
        };
        let file = out.join(format!("{name}_{line}.rs"));
        write(&file, &format!("{head}{}{code}{tail}\n", "\n".repeat(*line)))?;
        writeln!(text, "#[path = {file:?}] mod line_{line};")?;
    }
    Ok(text + "}\n")
}

/// The README's first program, changed as the README says for an adapter, here a guest's.
fn readme_on_adapter(root: &Path) -> Result<String> {
    let mut blocks = blocks(&root.join("README.md"))?.into_iter();
    let program = blocks.find(|block| block.is_rust() && matches!(block.form(), Form::Program));
    let code = program.context("the README has no program")?.code;
    Ok(code.replace("Devices::embedded()", "Devices::system()").replace("127.0.0.1", "192.0.2.1"))
}

/// Each Rust path in `page` that starts at a crate or at `Provider`, as a link for rustdoc to resolve.
fn links(page: &Path) -> Result<String> {
    let text = fs::read_to_string(page)?;
    let paths = Parser::new(&text).filter_map(|event| match event {
        Event::Code(code) if code.contains("::") => Some(code.into_string()),
        _ => None,
    });
    let paths = paths.filter_map(|path| match path.starts_with("Provider::") {
        true => Some(format!("ib_provider::{path}")),
        false => path.starts_with(char::is_lowercase).then_some(path),
    });
    Ok(paths.map(|path| format!("- [`{path}`]\n")).collect())
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
