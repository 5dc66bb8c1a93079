//! What a task has to say, and the forms in which it is said.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use compat_harness::{Acceptance, Finding};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use serde_json::{Value, json};

#[derive(Default)]
pub(crate) struct Outcome {
    pub text: String,
    pub json: Value,
    /// What was checked: each header, or the whole. It has passed unless a failure is of it.
    pub parts: Vec<String>,
    /// Each with its part.
    pub failures: Vec<(String, Finding)>,
    pub accepted: Acceptance,
}

impl Outcome {
    /// The outcome of a task that has one part.
    pub(crate) fn whole(part: &str, failures: &[Finding], text: String, json: Value) -> Self {
        let failures = failures.iter().map(|it| (part.into(), it.clone())).collect();
        Self { text, json, parts: vec![part.into()], failures, ..Self::default() }
    }
}

pub(crate) fn finding(Finding { subject, detail, .. }: &Finding) -> Value {
    json!({ "subject": subject, "detail": detail })
}

pub(crate) fn findings(findings: &[Finding]) -> Value {
    findings.iter().map(finding).collect()
}

pub(crate) fn paths(paths: &[PathBuf]) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}

pub(crate) fn accepted(acceptance: &Acceptance) -> Value {
    let one = |(it, reason): &(Finding, String)| json!({ "subject": it.subject, "detail": it.detail, "reason": reason });
    acceptance.findings.iter().map(one).collect()
}

/// GitHub's workflow commands for the failures, or for the error.
pub(crate) fn annotations(outcome: Result<&Outcome, &str>) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => return format!("::error title=compat-harness::{}\n", data(error)),
    };
    let root = env::var_os("GITHUB_WORKSPACE").unwrap_or_else(|| ".".into());
    let (root, mut lines) = (Path::new(&root).canonicalize().unwrap_or_default(), String::new());
    for (part, finding) in &outcome.failures {
        // GitHub shows only the files of the repository.
        let place = finding.location.as_ref().and_then(|at| {
            let file = at.file.strip_prefix(&root).ok()?.to_string_lossy();
            Some(format!("file={},line={},", property(&file), at.line))
        });
        let (place, message) = (place.unwrap_or_default(), data(&finding.to_string()));
        let _ = writeln!(lines, "::error {place}title={}::{message}", property(part));
    }
    for subject in &outcome.accepted.unused {
        let _ = writeln!(
            lines,
            "::warning title=compat-harness::{} is accepted, but no failure",
            data(subject)
        );
    }
    lines
}

/// A test case: its class, its name, and what else than a pass it is, with a message.
type Case<'a> = (&'a str, &'a str, Option<(&'static str, String)>);

/// Writes a suite with a case for each failure, each accepted difference and each part that passed.
pub(crate) fn write_junit(
    path: &Path,
    suite: &str,
    outcome: Result<&Outcome, &str>,
) -> io::Result<()> {
    let mut cases: Vec<Case<'_>> = Vec::new();
    match outcome {
        Err(error) => cases.push((suite, suite, Some(("error", error.into())))),
        Ok(Outcome { parts, failures, accepted, .. }) => {
            let passed = parts.iter().filter(|part| failures.iter().all(|it| it.0 != **part));
            cases.extend(passed.map(|part| (&**part, &**part, None)));
            for (part, it) in failures {
                cases.push((part, &it.subject, Some(("failure", it.to_string()))));
            }
            for (it, reason) in &accepted.findings {
                cases.push(("accepted", &it.subject, Some(("skipped", format!("{it}; {reason}")))));
            }
        }
    }
    let count =
        |kind| cases.iter().filter(|it| it.2.as_ref().is_some_and(|it| it.0 == kind)).count();
    let counts =
        [("failures", count("failure")), ("errors", count("error")), ("skipped", count("skipped"))];
    let counts: Vec<_> =
        [("tests", cases.len())].iter().chain(&counts).map(|it| (it.0, it.1.to_string())).collect();
    // XML has no way to write the other control characters.
    let clean = |text: &str| text.replace(|c: char| c.is_control() && c != '\n', " ");

    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").write_inner_content(|xml| {
        let element = xml.create_element("testsuite").with_attribute(("name", suite));
        element.with_attributes(counts.iter().map(|it| (it.0, &*it.1))).write_inner_content(
            |xml| {
                for (class, name, verdict) in &cases {
                    let case = xml.create_element("testcase");
                    let case = case
                        .with_attributes([("classname", &*clean(class)), ("name", &*clean(name))]);
                    match verdict.as_ref().map(|(kind, text)| (*kind, clean(text))) {
                        None => case.write_empty()?,
                        Some((kind, text)) => case.write_inner_content(|xml| {
                            let message = ("message", text.lines().next().unwrap_or_default());
                            let element = xml.create_element(kind).with_attribute(message);
                            element.write_text_content(BytesText::new(&text)).map(drop)
                        })?,
                    };
                }
                Ok(())
            },
        )?;
        Ok(())
    })?;
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::File::create(path)?.write_all(&[xml.into_inner(), b"\n".into()].concat())
}
