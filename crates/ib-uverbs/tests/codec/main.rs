//! The codec's refusals and edge cases. `compat-harness` compares its good bytes with C's.
//!
//! The errnos, and which wins when two rules are broken, are those of Linux 6.12's
//! `ib_uverbs_write`, `verify_hdr` and the handlers in `uverbs_cmd.c`.

mod encode;
mod headers;
mod tails;

use ib_uverbs::abi::*;
use ib_uverbs::codec::AbiVersion::{V1, V2, V3, V4, V5, V6};
use ib_uverbs::codec::*;
use zerocopy::{FromBytes, IntoBytes};

const EINVAL: i32 = 22;
const ENOSPC: i32 = 28;
const EOPNOTSUPP: i32 = 95;
const ADDR: u64 = 0x1000;

/// A plain command, with an honest `in_words`.
fn plain(cmd: Cmd, out_words: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let header = CmdHdr { command: cmd.0, in_words: 2 + body.len() as u16 / 4, out_words };
    [header.as_bytes(), &body].concat()
}

/// An extended command, with the core's and the driver's `out_words`.
fn extended(cmd: ExCmd, response: u64, out_words: [u16; 2], core: &[u8], driver: &[u8]) -> Vec<u8> {
    let header = CmdHdr {
        command: cmd.0 | 1 << 31,
        in_words: core.len() as u16 / 8,
        out_words: out_words[0],
    };
    let provider_in_words = driver.len() as u16 / 8;
    let second = ExCmdHdr {
        response,
        provider_in_words,
        provider_out_words: out_words[1],
        cmd_hdr_reserved: 0,
    };
    [header.as_bytes(), second.as_bytes(), core, driver].concat()
}

fn decode(bytes: &[u8]) -> Result<Request<'_>, Error> {
    Decoder::new(V6).decode(bytes)
}

/// The errno of a device that reads the whole of a command, or 0.
fn errno(bytes: &[u8]) -> i32 {
    decode(bytes).and_then(read_whole).err().map_or(0, |error| error.errno())
}

fn read_whole(request: Request<'_>) -> Result<usize, Error> {
    Ok(match request.opcode() {
        Opcode::PostSend => request.post_send()?.1.flat_map(|(_, sges)| sges).count(),
        Opcode::PostRecv => request.post_recv()?.1.flat_map(|(_, sges)| sges).count(),
        Opcode::PostSrqRecv => request.post_srq_recv()?.1.count(),
        Opcode::CreateFlow => request.create_flow()?.1.count(),
        Opcode::ExCreateRwqIndTable => request.create_rwq_ind_table()?.1.count(),
        Opcode::DeallocPd => request.command::<DeallocPd>().map(|_| 0)?,
        Opcode::DestroyCq => request.command::<DestroyCq>().map(|_| 0)?,
        Opcode::CreateCq => request.command::<CreateCq>().map(|_| 0)?,
        Opcode::ExCreateQp => request.command::<ExCreateQp>().map(|_| 0)?,
        _ => 0,
    })
}

fn to_response() -> Extras<'static> {
    Extras { response: ADDR, ..Extras::default() }
}

/// Every command number and length, with honest headers so as to get past them, and awkward words.
#[test]
fn no_input_makes_the_decoder_panic() {
    let mut state = 1_u64;
    let mut word = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        [0, 0, 0, 0, 1, 2, 16, 56, 1 << 28, 1 << 31, u32::MAX][(state >> 33) as usize % 11]
    };
    let mut accepted = 0;
    for (number, len) in (0..60).flat_map(|number| (0..400).map(move |round| (number, round % 40)))
    {
        let body: Vec<u32> = (0..len).map(|_| word()).collect();
        let (body, out) = (body.as_bytes(), word() as u16);
        for bytes in
            [plain(Cmd(number), out, &[body]), extended(ExCmd(number), ADDR, [out, 0], body, &[])]
        {
            for version in AbiVersion::ALL {
                accepted +=
                    usize::from(Decoder::new(*version).decode(&bytes).and_then(read_whole).is_ok());
            }
        }
    }
    assert!(accepted > 10_000, "only {accepted} got past the headers");
}

#[test]
fn unknown_numbers_and_bits_survive() {
    let wc = Wc::read_from_bytes(&[0x55; 48]).unwrap();
    assert_eq!(wc.as_bytes(), [0x55; 48]);
    assert_eq!(wc.status.to_string(), "unknown completion status 1431655765");
    assert_eq!(format!("{:?} {:?}", QpState::RTS, QpState(9)), "RTS QpState(9)");
    assert_eq!((Access::from_bits_retain(1 << 30) | Access::LOCAL_WRITE).bits(), 1 << 30 | 1);
    assert!(WcStatus::RNR_RETRY_EXC_ERR.to_string().contains("no receive posted"));
}
