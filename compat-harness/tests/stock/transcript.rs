//! What the recorder printed, as one line for each command, with nothing in it that differs by chance.

use std::fmt::Debug;

use ib_types::Qpn;
use ib_verbs::abi::*;
use ib_verbs::codec::{Decoder, Opcode, Request};
use zerocopy::IntoBytes;

/// Datagrams have this id. Their requests look like any other send's but for the union.
const DATAGRAM: u64 = 100;

pub(crate) fn read(output: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for sent in output.lines().filter_map(|line| line.strip_prefix("sent ")) {
        let bytes = as_write(&sent.split(' ').collect::<Vec<_>>());
        let Some(bytes) = bytes else { continue };
        let request =
            Decoder::default().decode(&bytes).unwrap_or_else(|error| panic!("{error}: {sent}"));
        lines.extend(describe(&request));
    }
    // A wait polls as often as it takes.
    lines.dedup_by(|a, b| a == b && a.starts_with("PollCq"));

    // What the kernel chose is replaced by its name.
    let mut text = lines.join("\n");
    for (name, value) in
        output.lines().filter_map(|line| line.strip_prefix("chosen ")?.split_once(' '))
    {
        text = match name {
            "rc" | "ud" => text
                .replace(&format!("{:?}", Qpn::new(value.parse().unwrap())), &name.to_uppercase()),
            _ => [",", " "].iter().fold(text, |text, end| {
                text.replace(
                    &format!("{name}: {value}{end}"),
                    &format!("{name}: {}{end}", name.to_uppercase()),
                )
            }),
        };
    }
    text.lines().map(Into::into).collect()
}

/// The bytes of a `write()`, or of the one that an ioctl stands for.
fn as_write(words: &[&str]) -> Option<Vec<u8>> {
    let bytes = |hex: &str| -> Vec<u8> {
        (1..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    };
    match *words {
        ["write", hex] => Some(bytes(hex)),
        ["tunnel", command, core, driver, core_out, driver_out] => {
            let command = command.parse().unwrap();
            // Both the probe for the tunnel, which has no request, and the extended query.
            if command & CMD_COMMAND_MASK == Cmd::QUERY_DEVICE.0 {
                return None;
            }
            let body = [bytes(core), bytes(driver)].concat();
            let out_words =
                (core_out.parse::<u16>().unwrap() + driver_out.parse::<u16>().unwrap()) / 4;
            let header = CmdHdr { command, in_words: 2 + body.len() as u16 / 4, out_words };
            Some([header.as_bytes(), &body].concat())
        }
        _ => panic!("the recorder printed {words:?}"),
    }
}

fn describe(request: &Request<'_>) -> Option<String> {
    /// The record, with the named fields cleared: addresses, and each side's names for its objects.
    macro_rules! without {
        ($record:ident $(, $field:ident)*) => {{
            let record = request.command::<$record>().unwrap();
            format!("{:?}", $record { $($field: 0,)* ..record })
        }};
    }
    let record = match request.opcode() {
        // Each library asks when it wants to know.
        Opcode::QueryDevice | Opcode::ExQueryDevice | Opcode::QueryPort | Opcode::QueryQp => {
            return None;
        }
        Opcode::GetContext | Opcode::AllocPd | Opcode::CreateCompChannel => {
            format!("{:?}", request.opcode())
        }
        Opcode::DeallocPd => without!(DeallocPd),
        Opcode::RegMr => without!(RegMr, response),
        Opcode::DeregMr => without!(DeregMr),
        Opcode::CreateCq => {
            let has_channel = request.command::<CreateCq>().unwrap().comp_channel >= 0;
            format!(
                "{}, channel {has_channel}",
                without!(CreateCq, response, user_handle, comp_channel)
            )
        }
        Opcode::ResizeCq => without!(ResizeCq, response),
        Opcode::ReqNotifyCq => without!(ReqNotifyCq),
        Opcode::PollCq => without!(PollCq, response),
        Opcode::DestroyCq => without!(DestroyCq, response),
        Opcode::CreateQp => without!(CreateQp, response, user_handle),
        Opcode::ModifyQp => without!(ModifyQp),
        Opcode::DestroyQp => without!(DestroyQp, response),
        Opcode::CreateSrq => without!(CreateSrq, response, user_handle),
        // Only a resize uses the driver's data. rdmavt does without it otherwise, and rxe refuses.
        Opcode::ModifySrq if request.command::<ModifySrq>().unwrap().max_wr == 0 => {
            return Some(without!(ModifySrq));
        }
        Opcode::ModifySrq => without!(ModifySrq),
        Opcode::QuerySrq => without!(QuerySrq, response),
        Opcode::DestroySrq => without!(DestroySrq, response),
        Opcode::CreateAh => without!(CreateAh, response, user_handle),
        Opcode::DestroyAh => without!(DestroyAh),
        Opcode::AttachMcast => without!(AttachMcast),
        Opcode::DetachMcast => without!(DetachMcast),
        Opcode::PostSend => {
            let (mut post, wrs) = request.post_send().unwrap();
            // A doorbell has no requests, so any stride that is large enough will do.
            post.wqe_size = if post.wr_count == 0 { 0 } else { post.wqe_size };
            posted(PostSend { response: 0, ..post }, wrs.map(|(wr, sges)| (meaning(&wr), sges)))
        }
        Opcode::PostRecv => {
            let (post, wrs) = request.post_recv().unwrap();
            posted(
                PostRecv { response: 0, ..post },
                wrs.map(|(wr, sges)| (wr.wr_id.to_string(), sges)),
            )
        }
        Opcode::PostSrqRecv => {
            let (post, wrs) = request.post_srq_recv().unwrap();
            posted(
                PostSrqRecv { response: 0, ..post },
                wrs.map(|(wr, sges)| (wr.wr_id.to_string(), sges)),
            )
        }
        other => panic!("the scenario has no use for {other:?}"),
    };
    // The only driver data in the scenario is an address.
    let (driver, response) = (request.driver_data().len(), request.response().len);
    Some(format!(
        "{record}; driver {driver}; response {response} + {}",
        request.driver_response().len
    ))
}

fn posted(
    post: impl Debug,
    wrs: impl Iterator<Item = (String, impl Iterator<Item = Sge>)>,
) -> String {
    let wrs: String =
        wrs.map(|(wr, sges)| format!("\n    {wr} {:?}", sges.collect::<Vec<_>>())).collect();
    format!("{post:?}{wrs}")
}

/// The fields of a send that its opcode gives a meaning. libibverbs leaves the rest uninitialised.
fn meaning(wr: &SendWr) -> String {
    let operands = match wr.opcode {
        WrOpcode::SEND if wr.wr_id == DATAGRAM => format!("{:?}", UdWr { reserved: 0, ..wr.ud() }),
        WrOpcode::SEND_WITH_IMM => format!("{:#x}", wr.imm_data()),
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_READ => {
            format!("{:?}", RdmaWr { reserved: 0, ..wr.rdma() })
        }
        _ => format!("{:?}", AtomicWr { reserved: 0, ..wr.atomic() }),
    };
    format!("{} {:?} {:?} {operands}", wr.wr_id, wr.opcode, wr.send_flags)
}
