//! The comparison with tshark.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ib_packet::{Capture, Packet};
use ibkit_testing::process::Run;

use crate::fields::{self, Fields, Value};

/// Compares each frame of `file`, and tells how many values were equal under each field's name.
///
/// A field that one frame has must be absent for tshark wherever it is for us. `excuse` says which
/// fields of a packet tshark is known to get wrong.
pub(crate) fn agrees(
    file: &Path,
    excuse: impl Fn(&Packet, &str) -> bool,
) -> Result<BTreeMap<String, usize>> {
    let (mut capture, mut frames) = (Capture::open(file)?, Vec::new());
    while let Some(frame) = capture.next_frame()? {
        frames.push((frame.link, frame.data.to_vec(), fields::of(&frame)?));
    }
    let names: BTreeSet<_> = frames.iter().flat_map(|it| it.2.keys()).collect();

    // No names are resolved, and no settings of the user's are read.
    let home = tempfile::tempdir()?;
    let mut tshark = Command::new("tshark");
    tshark.env("WIRESHARK_CONFIG_DIR", home.path()).arg("-nr").arg(file);
    // Otherwise it guesses at the protocols in a payload.
    for guess in GUESSES {
        tshark.args(["--disable-protocol", guess]);
    }
    tshark.args(["-T", "fields", "-E", "occurrence=f"]);
    let output = tshark.args(names.iter().flat_map(|name| ["-e", name])).read()?;
    ensure!(output.lines().count() == frames.len(), "tshark has another number of frames");

    let (mut equal, mut differences) = (BTreeMap::new(), Vec::new());
    for (index, (line, (link, data, ours))) in output.lines().zip(&frames).enumerate() {
        let (packet, ours): (_, &Fields) = (Packet::parse(*link, data)?, ours);
        for (&name, theirs) in names.iter().zip(line.split('\t')) {
            match ours.get(name) {
                _ if packet.is_some_and(|it| excuse(&it, name)) => {}
                None if theirs.is_empty() || !name.starts_with("infiniband.") => {}
                Some(value) if is_same(value, theirs) => {
                    *equal.entry(name.clone()).or_default() += 1
                }
                value => differences.push(format!(
                    "frame {} ({:?}): {name} is {value:x?}, but {theirs:?} for tshark",
                    index + 1,
                    packet.map(|it| it.bth.opcode.to_string()),
                )),
            }
        }
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    let values: usize = equal.values().sum();
    println!("{} frames: {values} values of {} fields are equal", frames.len(), equal.len());
    Ok(equal)
}

const GUESSES: [&str; 7] =
    ["infiniband_sdp", "iser", "nvme-rdma", "rpcordma", "smb_direct", "smc", "fcoib"];

fn is_same(ours: &Value, theirs: &str) -> bool {
    match ours {
        Value::Number(number) => {
            let hex = theirs.strip_prefix("0x").map(|hex| u64::from_str_radix(hex, 16));
            hex.unwrap_or_else(|| theirs.parse()) == Ok(*number)
        }
        Value::Bytes(bytes) => {
            bytes.iter().map(|it| format!("{it:02x}")).collect::<String>() == theirs
        }
        Value::Address(ip) => theirs.parse::<IpAddr>() == Ok(*ip),
        Value::Text(text) => text == theirs,
    }
}
