//! That the layers do the work which they are timed for. Nothing here depends on speed.

use std::process::Command;

use benches::{Case, Kind, Peer, Queue, STOCK};
use ibkit_testing::needs::{self, Missing};
use ibkit_testing::require;
use serde_json::Value;

connectx_stand_in::interpose!();

fn stock() -> Result<(), Missing> {
    cfg!(stock).then_some(()).ok_or_else(|| Missing::new(STOCK))?;
    needs::file("/etc/libibverbs.d/mlx5.driver").map(drop)
}

fn every_layer_gives_the_result_of_c(peer: Peer) {
    require!(stock());
    for case in peer.cases() {
        let layers = [peer.stock(false), peer.stock(true), peer.ours().into()].concat();
        let mut all =
            Vec::from_iter(layers.iter().map(|&layer| peer.workload(case, layer).unwrap()));
        // In an ipath ring each round starts one slot earlier, so these wrap at every place in a batch.
        for _ in 0..if case == Case::Stream || peer == Peer::Mlx5 { 3 } else { 70 } {
            let (_, expected) = benches::time(&mut *all[0]);
            // Ids from 0 to 255, and four times the lengths from 1 to 64, or the odd ones of them.
            let right = match case {
                Case::PollEmpty => (0, 0, 0),
                Case::Poll { kind: Kind::Receives, .. } => (32640 + 4 * 2080, 0, 0),
                Case::Poll { kind: Kind::Mixed, .. } => (32640 + 4 * 1024, 0, 0),
                Case::Poll { .. } => (32640, 0, 0),
                Case::Stream => (16 * (32640 + 4 * 2080), 0, 0),
                Case::Post { queue: Queue::Inline, .. } => (0, 256, 0),
                Case::Post { sges, .. } => (0, 256, 256 * usize::from(sges)),
            };
            assert_eq!((expected.sum, expected.ids.len(), expected.sges.len()), right, "{case}");
            for (workload, layer) in all.iter_mut().zip(&layers).skip(1) {
                assert_eq!(benches::time(&mut **workload).1, expected, "{case} on {layer}");
            }
        }
    }
}

#[test]
fn every_layer_gives_the_result_of_libmlx5() {
    every_layer_gives_the_result_of_c(Peer::Mlx5);
}

#[test]
fn every_layer_gives_the_result_of_the_ipath_provider() {
    every_layer_gives_the_result_of_c(Peer::Ipath);
}

#[test]
fn ratios_prints_a_row_for_each_case_and_layer() {
    let output = Command::new(env!("CARGO_BIN_EXE_ratios"))
        .args(["--json", "--seconds", "0", "send-1x1", "inline-1x1", "poll-16-of-4"])
        .output()
        .unwrap();
    if !cfg!(stock) {
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("libibverbs-dev"));
    }
    require!(stock());
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    // ipath has no inline data.
    assert_eq!(rows.len(), 3 * (3 + 2));
    let is_it = |row: &&Value| {
        row["peer"] == "mlx5" && row["case"] == "poll-16-of-4" && row["layer"] == "rdmacore"
    };
    let row = rows.iter().find(is_it).unwrap();
    assert!(row["single_threaded_ratio"].is_number(), "{row}");
    assert!(row["c_ns"].is_number() && row["rust_ns"].is_number(), "{row}");
    assert!([&row["spread"][0], &row["ratio"], &row["spread"][1]].map(Value::as_f64).is_sorted());
}
