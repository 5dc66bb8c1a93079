//! Prints how the connections in a capture were set up and ended.
//!
//! ```console
//! $ cargo run -p ib-packet --example handshakes -- capture.pcap
//! $ tcpdump -i eth0 -w - udp port 4791 | cargo run -p ib-packet --example handshakes -- -
//! ```
//!
//! With no argument it reads `rping.pcap`, of stock `rping` between two hosts with Soft-RoCE.

use std::io::{self, ErrorKind, Read, Write};
use std::process::ExitCode;

use ib_packet::cm::Message;
use ib_packet::{Capture, Error, Frame, Network, Psn, Qpn};

fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1) {
        None => Capture::new(&include_bytes!("rping.pcap")[..]).and_then(print),
        Some(path) if path == "-" => Capture::new(io::stdin()).and_then(print),
        Some(path) => Capture::open(path).and_then(print),
    };
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            eprintln!("handshakes: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn print(mut capture: Capture<impl Read>) -> io::Result<()> {
    let (mut out, mut start) = (io::stdout().lock(), None);
    while let Some(frame) = capture.next_frame()? {
        let seconds = frame.time.saturating_sub(*start.get_or_insert(frame.time)).as_secs_f64();
        match describe(&frame) {
            Ok(Some(line)) => writeln!(out, "{:>4} {seconds:.6} {line}", frame.number)?,
            Ok(None) => {}
            Err(error @ Error::UnknownLink(_)) => return Err(io::Error::other(error)),
            Err(error) => eprintln!("frame {}: {error}", frame.number),
        }
    }
    Ok(())
}

/// A line for a frame that holds a message of the connection manager.
fn describe(frame: &Frame) -> ib_packet::Result<Option<String>> {
    let Some(packet) = frame.packet()? else { return Ok(None) };
    let Some(mad) = packet.mad()? else { return Ok(None) };
    let Some(message) = mad.cm()? else { return Ok(None) };
    let ends = match packet.network {
        Network::InfiniBand { lrh, .. } => format!("LID {} > LID {}", lrh.slid, lrh.dlid),
        Network::RoceV1 { grh } => format!("{} > {}", grh.sgid.to_ip(), grh.dgid.to_ip()),
        Network::RoceV2 { source, destination, .. } => {
            format!("{} > {}", source.ip(), destination.ip())
        }
    };
    Ok(Some(format!("{ends} {:<4} {}", message.name(), details(&message))))
}

/// The sender's ID for the connection, the receiver's, and what the message settles.
fn details(message: &Message) -> String {
    let service = |id| match message.ip_addresses() {
        Some((source, destination)) => format!("{source} to {destination}"),
        None => format!("service {id}"),
    };
    let queue_pair = |qpn: Qpn, psn: Psn| format!("QPN {:#08x} PSN {:#08x}", qpn.get(), psn.get());
    let (local, remote, rest) = match *message {
        Message::Req(it) => {
            let own = queue_pair(it.local_qpn, it.starting_psn);
            (it.local_comm_id, 0, format!("{own} MTU {} {}", it.path_mtu, service(it.service_id)))
        }
        Message::Rep(it) => {
            (it.local_comm_id, it.remote_comm_id, queue_pair(it.local_qpn, it.starting_psn))
        }
        Message::Rej(it) => (it.local_comm_id, it.remote_comm_id, format!("{:?}", it.reason)),
        Message::Dreq(it) => {
            (it.local_comm_id, it.remote_comm_id, format!("for QPN {:#08x}", it.remote_qpn.get()))
        }
        Message::Rtu(it) => (it.local_comm_id, it.remote_comm_id, String::new()),
        Message::Drep(it) => (it.local_comm_id, it.remote_comm_id, String::new()),
        Message::Mra(it) => (it.local_comm_id, it.remote_comm_id, String::new()),
        Message::Lap(it) => {
            let path = format!("LID {} to {}", it.local_lid, it.remote_lid);
            (it.local_comm_id, it.remote_comm_id, path)
        }
        Message::Apr(it) => (it.local_comm_id, it.remote_comm_id, format!("{:?}", it.status)),
        Message::SidrReq(it) => (it.request_id, 0, service(it.service_id)),
        Message::SidrRep(it) => {
            let answer = format!("{:?} QPN {:#08x} Q_Key {}", it.status, it.qpn.get(), it.qkey);
            (0, it.request_id, answer)
        }
        _ => return String::new(),
    };
    format!("{local:08x}>{remote:08x} {rest}").trim_end().into()
}
