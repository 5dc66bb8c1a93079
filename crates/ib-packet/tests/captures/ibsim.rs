//! Path records between stock `saquery` and OpenSM, on the simulated subnet.
//!
//! The simulator has no wire: `saquery -dd` prints each bare MAD that it sends and receives. The
//! test supplies the ERF header, the LRH, the BTH, the DETH and the CRCs. In a reply it also
//! supplies what a kernel would: the number, flags and length of the one RMPP segment.

use anyhow::{Context, Result};
use ib_packet::sa::PathRecord;
use ib_packet::{LinkType, Mad};
use ibkit_testing::process::Run;
use ibkit_testing::subnet::{self, Subnet};
use ibkit_testing::{needs, require};

use crate::build::*;
use crate::tshark::agrees;

/// The bytes that libibmad's `xdump` prints under `title`.
fn dumped(text: &str, title: &str) -> Result<Vec<u8>> {
    let lines = text.split_once(title).with_context(|| format!("no {title} in {text}"))?.1.lines();
    let is_dump = |line: &&str| line.chars().all(|it| it == ' ' || it.is_ascii_hexdigit());
    let hex: String = lines.take_while(is_dump).flat_map(str::split_whitespace).collect();
    (0..hex.len()).step_by(2).map(|at| Ok(u8::from_str_radix(&hex[at..at + 2], 16)?)).collect()
}

#[test]
fn paths_are_decoded_as_tshark_does() -> Result<()> {
    require!(subnet::available(), Ok(()));
    require!(needs::program("tshark"), Ok(()));
    let subnet = Subnet::start()?;
    let saquery = |arguments: &[&str]| {
        subnet.stock("gamma", "saquery")?.args(["-t", "30000"]).args(arguments).read()
    };
    let mut frames = Vec::new();
    let mut lids = Vec::new();
    for host in ["alpha", "beta", "gamma", "manager"] {
        let text = subnet.stock(host, "ibaddr")?.arg("-L").read()?;
        lids.push(text.split_whitespace().nth(2).context("no LID")?.to_owned());
    }
    for (source, destination) in lids.iter().flat_map(|a| lids.iter().map(move |b| (a, b))) {
        let text = saquery(&["-dd", "PR", "--slid", source, "--dlid", destination])?;
        let (request, mut reply) = (dumped(&text, "SA Request:")?, dumped(&text, "SA Response:")?);
        let len = reply.len() as u32 - 36;
        reply[24..28].copy_from_slice(&[1, 1, 7, 0]);
        reply[28..36].copy_from_slice([1, len].map(u32::to_be_bytes).as_flattened());
        for mut mad in [request, reply] {
            mad.resize(256, 0);
            let message = Mad::parse(&mad)?.sa()?.context("it is of another class")?;
            let ends = |it: PathRecord| (it.slid.get().to_string(), it.dlid.get().to_string());
            let found: Vec<_> = message.records()?.map(ends).collect();
            assert_eq!(found, [(source.clone(), destination.clone())], "{text}");
            frames.push(erf(21, &[], &local(2, &datagram(&mad))));
        }
    }
    let equal = agrees(pcap(LinkType::ERF, &frames)?.path(), |_, _| false)?;
    let of_paths = equal.iter().filter(|it| it.0.contains("pathrecord")).map(|it| *it.1);
    assert_eq!(of_paths.collect::<Vec<_>>(), [32; 19]);
    Ok(())
}
