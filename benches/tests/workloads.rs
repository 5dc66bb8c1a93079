//! That the layers do the work which they are timed for. Nothing here depends on speed.

use std::process::Command;

use benches::{Case, Kind, Layer, STOCK};
use ibkit_testing::needs::Missing;
use ibkit_testing::require;
use serde_json::Value;

fn stock() -> Result<(), Missing> {
    cfg!(stock).then_some(()).ok_or_else(|| Missing::new(STOCK))
}

#[test]
fn every_layer_gives_the_result_of_c() {
    require!(stock());
    for case in Case::ALL {
        let mut c = Layer::C.workload(case).unwrap();
        let mut ours = Layer::RUST.map(|layer| layer.workload(case).unwrap());
        // Each round starts one slot earlier, so these wrap at every place in a batch.
        for _ in 0..if case == Case::Stream { 3 } else { 70 } {
            let (_, expected) = benches::time(&mut *c);
            let counts = (expected.sum, expected.ids.len(), expected.sges.len());
            match case {
                Case::PollEmpty => assert_eq!(counts, (0, 0, 0)),
                // Ids from 0 to 255, and four times the lengths from 1 to 64.
                Case::Poll { kind: Kind::Receives, .. } => {
                    assert_eq!(counts, (32640 + 4 * 2080, 0, 0))
                }
                Case::Poll { kind: Kind::Sends, .. } => {
                    assert_eq!(counts, (32640 + 256 * 64, 0, 0))
                }
                Case::Poll { .. } => {
                    assert!(
                        (32640 + 4 * 2080 + 1..32640 + 256 * 64).contains(&counts.0),
                        "{counts:?}"
                    );
                }
                Case::Stream => assert_eq!(counts, (16 * (32640 + 4 * 2080), 0, 0)),
                Case::Post { sges, .. } => assert_eq!(counts, (0, 256, 256 * usize::from(sges))),
            }
            for workload in &mut ours {
                assert_eq!(benches::time(&mut **workload).1, expected, "{case}");
            }
        }
    }
}

#[test]
fn ratios_prints_a_row_for_each_case_and_layer() {
    let output = Command::new(env!("CARGO_BIN_EXE_ratios"))
        .args(["--json", "--seconds", "0"])
        .output()
        .unwrap();
    if stock().is_err() {
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("libibverbs-dev"));
    }
    require!(stock());
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    // A stream has rows only for a placement of its threads that lasted.
    let on_one_core = rows.iter().filter(|row| row["cores"].is_null());
    assert_eq!(on_one_core.count(), 3 * (Case::ALL.len() - 1));
    let row = rows.iter().find(|row| row["case"] == "poll-16-of-1024" && row["layer"] == "safe");
    let row = row.unwrap();
    assert!(row["c_ns"].is_number() && row["rust_ns"].is_number(), "{row}");
    assert!([&row["spread"][0], &row["ratio"], &row["spread"][1]].map(Value::as_f64).is_sorted());
}
