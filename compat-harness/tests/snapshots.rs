//! ibkit's bytes, as snapshots for a reviewer. Each one has just been found equal to C's.
//!
//! The bytes are those of a little-endian target. `INSTA_UPDATE=always cargo test` rewrites them.

#![cfg(target_endian = "little")]

use std::sync::LazyLock;

use compat_harness::{Check, Dump, Report};
use compat_probe::catalog;
use ib_verbs::codec::{AbiVersion, Opcode};

static REPORT: LazyLock<Report> = LazyLock::new(|| {
    let mut report = Check::new().run(catalog::kernel).unwrap_or_else(|error| panic!("{error}"));
    assert!(report.is_ok(), "{report}");
    // Whether these were compared depends on the age of the installed headers.
    let newer = ["service", "Service", "write_cm_event", "WriteCmEvent", "arg32", "clock_info"];
    report.dumps.retain(|dump| !newer.iter().any(|word| dump.name.contains(word)));
    report.dumps.retain(|dump| dump.name != "mlx5_ib_query_device_resp");
    report
});

/// The version and the name of a command's dump.
fn command(dump: &Dump) -> Option<(u32, &str)> {
    let (version, name) = dump.name.strip_prefix('v')?.split_once(' ')?;
    Some((version.parse().ok()?, name))
}

fn commands(version: u32) -> impl Iterator<Item = (&'static str, &'static Dump)> {
    REPORT
        .dumps
        .iter()
        .filter_map(move |dump| Some((command(dump).filter(|(of, _)| *of == version)?.1, dump)))
}

#[test]
fn records() {
    for dumps in REPORT.dumps.chunk_by(|a, b| a.header == b.header) {
        let text: String = dumps
            .iter()
            .filter(|dump| command(dump).is_none())
            .map(|dump| format!("{dump}\n"))
            .collect();
        let name = dumps[0].header.trim_start_matches("rdma/").trim_end_matches(".h");
        insta::assert_snapshot!(name, text, &dumps[0].header);
    }
}

/// An old version's snapshot spells out only what differs from the next version.
#[test]
fn commands_in_each_version() {
    for version in AbiVersion::ALL.iter().map(|version| version.get()) {
        let entry = |(name, dump): (&str, &Dump)| {
            let next =
                commands(version + 1).find(|(other, _)| *other == name).map(|(_, next)| next);
            let (number, rest) = dump.text.split_once('\n').unwrap();
            match next.and_then(|next| next.text.split_once('\n')) {
                Some(next) if next == (number, rest) => {
                    format!("{}: as in v{}\n", dump.name, version + 1)
                }
                Some((_, next)) if next == rest => {
                    format!("{}: as in v{}, but for\n{number}\n", dump.name, version + 1)
                }
                _ => format!("{dump}\n"),
            }
        };
        insta::assert_snapshot!(
            format!("commands-v{version}"),
            commands(version).map(entry).collect::<String>(),
            ""
        );
    }
}

#[test]
fn every_command_of_every_version_is_compared() {
    for (version, opcode) in
        AbiVersion::ALL.iter().flat_map(|v| Opcode::ALL.iter().map(move |opcode| (*v, *opcode)))
    {
        let compared = commands(version.get())
            .any(|(name, _)| name.split(' ').next() == Some(&format!("{opcode:?}")));
        assert_eq!(compared, opcode.code(version).is_some(), "{opcode:?} in version {version}");
    }
}
