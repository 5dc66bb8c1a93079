//! `ibkit perf` beside perftest, on the ConnectX model.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ibkit_testing::{needs, require};

use crate::rig::over_tcp;
use crate::{matrix, quantities};

#[test]
fn the_same_flags_give_the_same_quantities() -> Result<()> {
    matrix::each(&["connectx ib debian"], &["ib_send_bw"], |setting| {
        let count = if needs::is_long() { usize::MAX } else { 4 };
        quantities::CASES.iter().take(count).try_for_each(|(test, flags)| {
            let compare = || {
                let program = format!("ib_{test} -F {flags}");
                let [server, client] = over_tcp(&setting.rig, ["", ""], &program)?;
                let output = client.prints("#bytes")?;
                server.prints("soft0")?;
                let ours = setting.rig.ibkit(&format!("perf -d soft0 --json {test} {flags}"))?;
                quantities::has_the_same_quantities(&ours.prints("results")?, &output)
            };
            compare().with_context(|| format!("{test} {flags}"))
        })
    })
}

#[test]
fn the_manual_has_each_of_perftests_flags() -> Result<()> {
    require!(needs::program("ib_send_bw"), Ok(()));
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/perf.md"))?;
    let mut flags = BTreeSet::new();
    for verb in ["send", "write", "read", "atomic"] {
        for kind in ["lat", "bw"] {
            let help = Command::new(format!("ib_{verb}_{kind}")).arg("--help").output()?.stdout;
            let first_word = |line: &str| {
                line.split([' ', ',', '=']).find(|it| !it.is_empty()).map(String::from)
            };
            let words = Vec::from_iter(String::from_utf8(help)?.lines().filter_map(first_word));
            flags.extend(words.into_iter().filter(|it| it.starts_with('-')));
        }
    }
    ensure!(flags.len() > 50, "{flags:?}");
    flags.retain(|flag| !manual.contains(&format!("`{flag}`")));
    ensure!(flags.is_empty(), "the manual lacks {flags:?}");
    Ok(())
}
