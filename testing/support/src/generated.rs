//! Parts of the docs that are generated from the code.
//!
//! A page marks each such part with two comments, which Markdown does not show:
//!
//! ```text
//! <!-- generated: limits -->
//! | Limit | Value |
//! |---|---|
//! | QPs | 16384 |
//! <!-- end generated -->
//! ```
//!
//! A test makes the text and calls [`check`]. `IBKIT_UPDATE=1 cargo test` rewrites the page.
//!
//! ```no_run
//! use ibkit_testing::generated;
//!
//! let table = generated::table(["Limit", "Value"], [["QPs".to_owned(), 16384.to_string()]]);
//! generated::check("docs/embedded.md", "limits", &table)?;
//! # anyhow::Ok(())
//! ```

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::process::workspace;

/// The environment variable that makes [`check`] rewrite the page, when set to `1`.
pub const UPDATE: &str = "IBKIT_UPDATE";

const END: &str = "<!-- end generated -->";

/// Checks that the part `name` of `page`, a path from the workspace's root, is `text`.
///
/// # Errors
///
/// If the page does not mark exactly one such part, or if it differs and [`UPDATE`] is not set.
pub fn check(page: impl AsRef<Path>, name: &str, text: &str) -> Result<()> {
    let page = page.as_ref();
    let update = env::var_os(UPDATE).is_some_and(|value| value == "1");
    reconcile(&workspace().join(page), name, text, update)
        .with_context(|| format!("the part `{name}` of {}", page.display()))
}

/// A Markdown table. A `|` in a cell is escaped.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [impl Display; N]>,
) -> String {
    fn line(cells: &[impl Display]) -> String {
        let cell = |cell| format!(" {} |", format!("{cell}").replace('|', "\\|"));
        format!("|{}\n", cells.iter().map(cell).collect::<String>())
    }
    let body: String = rows.into_iter().map(|row| line(&row)).collect();
    format!("{}|{}\n{body}", line(&head), "---|".repeat(N))
}

fn reconcile(path: &Path, name: &str, text: &str, update: bool) -> Result<()> {
    // Two tests may each rewrite a part of one page.
    let lock = File::open(path)?;
    lock.lock()?;
    let mut page = fs::read_to_string(path)?;
    let part = locate(&page, name)?;
    let text = format!("{}\n", text.trim_end_matches('\n'));
    let found = &page[part.clone()];
    if found == text {
        return Ok(());
    }
    if !update {
        let same = found.lines().zip(text.lines()).take_while(|(a, b)| a == b).count();
        let [found, text] = [found, &text].map(|t| t.lines().nth(same).unwrap_or("(nothing)"));
        bail!("out of date; {UPDATE}=1 rewrites it\nthe page: {found}\nthe code: {text}");
    }
    page.replace_range(part, &text);
    Ok(fs::write(path, page)?)
}

/// What lies between the marks.
fn locate(page: &str, name: &str) -> Result<Range<usize>> {
    let mark = format!("<!-- generated: {name} -->\n");
    ensure!(page.matches(&mark).count() == 1, "one line must read `{}`", mark.trim_end());
    let start = page.find(&mark).unwrap_or_default() + mark.len();
    let length = page[start..].find(END);
    let length = length.filter(|&length| !page[start..][..length].contains("<!-- generated: "));
    Ok(start..start + length.with_context(|| format!("no `{END}` closes it"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "a\n<!-- generated: one -->\nold\n<!-- end generated -->\n\
                        <!-- generated: two -->\n<!-- end generated -->\nz\n";

    /// The outcome, and the page afterwards.
    fn attempt(page: &str, name: &str, text: &str, update: bool) -> (Result<()>, String) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, page).unwrap();
        (reconcile(file.path(), name, text, update), fs::read_to_string(&file).unwrap())
    }

    #[test]
    fn a_stale_part_fails_and_is_left_alone() {
        attempt(PAGE, "one", "old", false).0.unwrap();
        let (outcome, page) = attempt(PAGE, "one", "old\nnew\n", false);
        assert!(outcome.unwrap_err().to_string().ends_with("(nothing)\nthe code: new"));
        assert_eq!(page, PAGE);
    }

    #[test]
    fn an_update_rewrites_only_its_part() {
        assert_eq!(attempt(PAGE, "one", "new", true).1, PAGE.replace("old", "new"));
        assert_eq!(attempt(PAGE, "two", "x\n", true).1, PAGE.replace("two -->\n", "two -->\nx\n"));
    }

    #[test]
    fn missing_repeated_and_unclosed_marks_fail() {
        let unclosed = PAGE.replacen(END, "", 1);
        for (page, name) in [(PAGE, "three"), (&PAGE.repeat(2), "one"), (&unclosed, "one")] {
            let (outcome, after) = attempt(page, name, "new", true);
            assert!(outcome.is_err() && after == page, "{page}");
        }
    }

    #[test]
    fn a_table_escapes_its_bars() {
        assert_eq!(table(["A", "B"], [["x|y", "z"]]), "| A | B |\n|---|---|\n| x\\|y | z |\n");
    }
}
