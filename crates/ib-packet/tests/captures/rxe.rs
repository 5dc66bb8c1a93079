//! What stock programs send each other through Linux's Soft-RoCE, as dumpcap captures it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use ib_packet::cm::Message;
use ib_packet::{Capture, LinkType, Operation};
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use ibkit_testing::{built, needs, require};

use crate::tshark::agrees;

/// A pcapng file, with each frame three times: as Ethernet, and under both cooked headers.
fn capture(server: &Guest, client: &Guest) -> Result<Vec<u8>> {
    for (guest, address) in [(server, "2001:db8::1/64"), (client, "2001:db8::2/64")] {
        guest.command("ip").args(["address", "add", address, "dev", "eth0", "nodad"]).read()?;
    }
    let interfaces = "-i eth0 -i any -y LINUX_SLL -i any -y LINUX_SLL2".split(' ');
    let mut dumpcap = server
        .command("sh")
        .args(["-c", "echo $$ >/tmp/pid; exec dumpcap \"$@\" 2>&1", "sh"])
        .args(interfaces)
        .args(["-w", "/tmp/all"])
        .spawn()?;
    dumpcap.wait_for_text("File: ")?;

    let talk = |port, listen: &str, connect: &str| -> Result<()> {
        let mut listener = server.command("sh").args(["-c", listen]).spawn()?;
        listener.wait_for_port(port)?;
        client.command("sh").args(["-c", connect]).read()?;
        listener.read().map(drop)
    };
    talk(7174, "rping -s -C 2 -S 2501", "rping -c -C 2 -S 2501 -a 192.0.2.1")?;
    talk(7176, "rping -s -C 1 -p 7176 -a ::", "rping -c -C 1 -p 7176 -a 2001:db8::1")?;
    let unheard = client.command("rping").args(["-c", "-p", "7175", "-a", "192.0.2.1"]).output()?;
    ensure!(!unheard.status.success(), "somebody listens");

    // Frames reach the file late, but in order on each interface.
    client.command("bash").args(["-c", "echo last-of-all >/dev/udp/192.0.2.1/9"]).read()?;
    let stop = "until [ $(grep -ao last-of-all /tmp/all | wc -l) -ge 3 ]; do sleep 0.2; done
                kill -INT $(cat /tmp/pid)";
    server.command("sh").args(["-c", stop]).read()?;
    dumpcap.read()?;
    Ok(server.command("cat").arg("/tmp/all").output()?.stdout)
}

#[test]
fn connections_are_decoded_as_tshark_does() -> Result<()> {
    require!(guest::available(Kernel::V6_12), Ok(()));
    for program in ["tshark", "dumpcap", "rping"] {
        require!(needs::program(program), Ok(()));
    }
    let [server, client] = Guest::builder(Kernel::V6_12).boot_pair()?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, capture(&server, &client)?)?;
    agrees(file.path(), |_, _| false)?;

    // All that was meant to be compared is there.
    let (mut capture, mut seen, mut requests) =
        (Capture::open(&file)?, BTreeSet::new(), Vec::new());
    while let Some(frame) = capture.next_frame()? {
        let Some(packet) = frame.packet()? else { continue };
        let message = packet.mad()?.map(|mad| mad.cm()).transpose()?.flatten();
        let operation = packet.bth.opcode.operation().and_then(Operation::name);
        seen.insert((frame.link.0, message.map(|it| it.name()).or(operation).unwrap()));
        if let Some(message @ Message::Req(req)) = message {
            requests.push((req.local_qpn, req.starting_psn, message.ip_addresses().unwrap()));
        }
    }
    let expected = "REQ REP RTU REJ DREQ DREP SEND_ONLY ACKNOWLEDGE \
                    RDMA_READ_REQUEST RDMA_READ_RESPONSE_MIDDLE RDMA_WRITE_FIRST RDMA_WRITE_LAST";
    for link in [LinkType::ETHERNET, LinkType::LINUX_SLL, LinkType::LINUX_SLL2] {
        for name in expected.split(' ') {
            assert!(seen.contains(&(link.0, name)), "no {name} on {link:?}");
        }
    }
    let targets: BTreeSet<_> = requests.iter().map(|it| it.2.1.to_string()).collect();
    assert!(targets.iter().eq(["192.0.2.1:7174", "192.0.2.1:7175", "[2001:db8::1]:7176"]));

    let printed =
        Command::new(built::example("ib-packet", "handshakes")?).arg(file.path()).read()?;
    for (qpn, psn, (from, to)) in requests {
        let line = format!("QPN {:#08x} PSN {:#08x} MTU 1024 {from} to {to}", qpn.get(), psn.get());
        assert!(printed.contains(&line), "no {line} in {printed}");
    }
    assert!(printed.contains("INVALID_SERVICE_ID"), "{printed}");
    Ok(())
}
