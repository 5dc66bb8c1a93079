//! The numbers against Debian's headers, and the manual against the crate.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ib_types::layout::Named;
use ibkit_testing::process::Run;

use crate::rig::*;

#[test]
fn every_number_is_that_of_the_c_headers() -> Result<()> {
    ibkit_testing::require!(ibkit_testing::needs::file("/usr/include/dat2/udat.h"), Ok(()));
    let mut claims = Vec::new();
    for (names, before, after) in [
        (ReturnType::NAMES, "DAT_", ""),
        (ReturnSubtype::NAMES, "DAT_", ""),
        (EventNumber::NAMES, "DAT_", ""),
        (Status::NAMES, "DAT_DTO_", ""),
        (Operation::NAMES, "DAT_DTO_", ""),
        (EndpointState::NAMES, "DAT_EP_STATE_", ""),
        (CompletionFlags::NAMES, "DAT_COMPLETION_", "_FLAG"),
        (Privileges::NAMES, "DAT_MEM_PRIV_", "_FLAG"),
    ] {
        let in_c = |name| format!("{before}{name}{after}").replace("DTO_RMR", "RMR");
        claims.extend(names.iter().map(|&(name, number)| (in_c(name), number)));
    }
    let error = Rig::new()?.end()?.endpoint.abort().unwrap_err();
    let whole = "DAT_CLASS_ERROR | DAT_INVALID_STATE | DAT_INVALID_STATE_EP_UNCONNECTED";
    claims.extend([(whole.into(), error.code().into()), ("DAT_LMR_COOKIE_SIZE".into(), 40)]);

    let compile = |claims: &[(String, u64)]| {
        let mut source = String::from("#include <dat2/udat.h>\n");
        for (name, number) in claims {
            writeln!(source, "_Static_assert(({name}) == {number}u, \"{name}\");")?;
        }
        let file = tempfile::NamedTempFile::with_suffix(".c")?;
        fs::write(&file, source)?;
        Command::new("cc").arg("-fsyntax-only").arg(file.path()).read()
    };
    compile(&claims)?;
    assert!(claims.len() > 70 && compile(&[("DAT_ABORT".into(), 1)]).is_err());
    Ok(())
}

/// The text of every Rust file under `directory`.
fn sources(directory: &Path) -> Result<String> {
    fs::read_dir(directory)?.try_fold(String::new(), |all, entry| {
        let path = entry?.path();
        Ok(all + &if path.is_dir() { sources(&path)? } else { fs::read_to_string(path)? })
    })
}

/// Whether `source` has a public type, or a public method or field of one, such as `Zone::share`.
fn declares(source: &str, item: &str) -> bool {
    let Some((owner, member)) = item.split_once("::") else {
        let heads = ["struct {} ", "struct {}(", "struct {}<", "enum {} "];
        return heads.iter().any(|it| source.contains(&format!("pub {}", it.replace("{}", item))));
    };
    let heads = [format!("\nimpl {owner} {{"), format!("\npub struct {owner} {{")];
    let bodies = heads.iter().flat_map(|head| source.split(head).skip(1));
    let members =
        [format!("pub fn {member}("), format!("pub fn {member}<"), format!("pub {member}:")];
    bodies
        .flat_map(|rest| rest.split("\n}").next())
        .any(|it| members.iter().any(|m| it.contains(m)))
}

#[test]
fn the_table_names_62_entry_points_with_items_and_tests_that_exist() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (manual, source) =
        (fs::read_to_string(root.join("../../docs/dapl.md"))?, sources(&root.join("src"))?);
    let listed = Command::new(env::current_exe()?).arg("--list").read()?;
    assert!(!declares(&source, "Zone::check_owns") && !declares(&source, "Zone::abort"));

    let quoted = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let mut entry_points = Vec::new();
    for row in manual.lines().filter(|line| line.starts_with("| `dapl")) {
        let [_, names, here, tests, _] = row.split('|').collect::<Vec<_>>()[..] else {
            panic!("this row has not three cells: {row}");
        };
        let (items, tests) = (quoted(here), quoted(tests));
        assert!(
            here.starts_with(" Not needed: ") || !(items.is_empty() || tests.is_empty()),
            "{row}"
        );
        for item in items {
            assert!(declares(&source, &item), "there is no item {item}");
        }
        for test in tests {
            assert!(listed.contains(&format!("::{test}: test")), "there is no test {test}");
        }
        entry_points.extend(quoted(names));
    }
    assert_eq!((entry_points.len(), BTreeSet::from_iter(&entry_points).len()), (62, 62));
    Ok(())
}
