//! The codec's refusals and edge cases. `compat-harness` compares its good bytes with C's.
//!
//! The errnos, and which wins when two rules are broken, are those of Linux 6.12's
//! `ib_uverbs_write`, `verify_hdr` and the handlers in `uverbs_cmd.c`.

use ib_verbs::abi::*;
use ib_verbs::codec::AbiVersion::{V1, V2, V3, V4, V5, V6};
use ib_verbs::codec::*;
use zerocopy::{FromBytes, IntoBytes};

const EINVAL: i32 = 22;
const ENOSPC: i32 = 28;
const EOPNOTSUPP: i32 = 95;
const ADDR: u64 = 0x1000;

/// A plain command, with an honest `in_words`.
fn plain(cmd: Cmd, out_words: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let header = CmdHdr {
        command: cmd.0,
        in_words: 2 + body.len() as u16 / 4,
        out_words,
    };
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
    decode(bytes)
        .and_then(read_whole)
        .err()
        .map_or(0, |error| error.errno())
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
    Extras {
        response: ADDR,
        ..Extras::default()
    }
}

#[test]
fn plain_headers() {
    let pd = plain(Cmd::DEALLOC_PD, 0, &[&[0; 4]]);
    assert_eq!(errno(&pd), 0);
    assert_eq!(errno(&pd[..7]), EINVAL, "no whole header");
    assert_eq!(
        errno(&pd[..8]),
        EINVAL,
        "in_words is checked before the request's size"
    );
    assert_eq!(
        errno(&[&pd[..], &[0]].concat()),
        EINVAL,
        "longer than in_words"
    );
    assert_eq!(errno(&plain(Cmd::DEALLOC_PD, 0, &[])), ENOSPC);
    assert_eq!(
        errno(&plain(Cmd::DEALLOC_PD, 0, &[&[0; 12]])),
        0,
        "zeroes may follow"
    );
    assert_eq!(
        errno(&plain(Cmd::DEALLOC_PD, 0, &[&[0; 11], &[1]])),
        EOPNOTSUPP
    );
    assert_eq!(
        errno(&plain(Cmd::CREATE_CQ, 1, &[&[0; 32]])),
        ENOSPC,
        "the response takes 2 words"
    );
    assert_eq!(
        errno(&plain(Cmd(0x104), 0, &[&[0; 4]])),
        EINVAL,
        "a stray flag"
    );
    for no_handler in [Cmd::BIND_MW, Cmd::PEEK_CQ, Cmd(41), Cmd(255)] {
        let bytes = plain(no_handler, 0, &[&[0; 4]]);
        assert_eq!(
            errno(&bytes[..8]),
            EOPNOTSUPP,
            "the command is looked up before any length"
        );
    }
}

#[test]
fn an_error_carries_the_numbers() {
    let text = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
    let short = plain(Cmd::CREATE_CQ, 2, &[&[0; 24]]);
    assert_eq!(
        text(&short),
        "the request of CreateCq has 24 bytes, but takes 32"
    );
    assert_eq!(
        text(&short[..20]),
        "CreateCq has 20 bytes, but its header counts 32"
    );
}

#[test]
fn driver_parts_follow_the_records() {
    let create = CreateCq {
        response: ADDR,
        ..CreateCq::default()
    };
    let bytes = plain(Cmd::CREATE_CQ, 5, &[create.as_bytes(), b"abcd"]);
    let request = decode(&bytes).unwrap();
    assert_eq!(
        (request.command(), request.driver_data()),
        (Ok(create), &b"abcd"[..])
    );
    assert_eq!(request.response(), Destination { addr: ADDR, len: 8 });
    assert_eq!(
        request.driver_response(),
        Destination {
            addr: ADDR + 8,
            len: 12
        }
    );
    let wrong = Error::WrongCommand {
        opcode: Opcode::CreateCq,
        expected: Opcode::ResizeCq,
    };
    assert_eq!(request.command::<ResizeCq>(), Err(wrong));
}

#[test]
fn extended_headers() {
    let qp = |response, out_words, core: &[u8]| {
        extended(ExCmd::CREATE_QP, response, out_words, core, &[7; 8])
    };
    let good = qp(ADDR, [5, 1], &[0; 64]);
    assert_eq!(errno(&good), 0);
    assert_eq!(errno(&good[..23]), EINVAL, "no whole second header");
    assert_eq!(errno(&good[..88]), EINVAL, "the driver's words count too");
    assert_eq!(
        errno(&qp(ADDR, [5, 0], &[0; 56])),
        0,
        "it may end after comp_mask"
    );
    assert_eq!(errno(&qp(ADDR, [5, 0], &[0; 48])), ENOSPC);
    assert_eq!(errno(&qp(ADDR, [5, 0], &[0; 72])), 0);
    assert_eq!(
        errno(&qp(ADDR, [5, 0], &[1; 72])),
        EOPNOTSUPP,
        "a newer client's fields"
    );
    assert_eq!(errno(&qp(ADDR, [4, 9], &[0; 64])), ENOSPC);
    assert_eq!(
        errno(&qp(ADDR, [0, 0], &[0; 64])),
        EINVAL,
        "an address without a length"
    );
    assert_eq!(
        errno(&qp(0, [0, 1], &[0; 64])),
        EINVAL,
        "a length without an address"
    );
    assert_eq!(errno(&qp(0, [0, 0], &[0; 64])), 0);
    assert_eq!(errno(&extended(ExCmd(3), 0, [0, 0], &[], &[])), EOPNOTSUPP);

    let reserved = |mut bytes: Vec<u8>| {
        bytes[20] = 1;
        errno(&bytes)
    };
    assert_eq!(
        reserved(qp(ADDR, [4, 0], &[0; 64])),
        EINVAL,
        "before the response's size"
    );
    assert_eq!(
        reserved(qp(ADDR, [5, 0], &[0; 48])),
        ENOSPC,
        "after the request's size"
    );
}

#[test]
fn a_short_extended_request_is_padded_with_zeroes() {
    let bytes = extended(ExCmd::CREATE_QP, ADDR, [5, 0], &[0xff; 56], &[0xee; 8]);
    let create: ExCreateQp = decode(&bytes).unwrap().command().unwrap();
    assert_eq!(
        (create.create_flags, create.rwq_ind_tbl_handle),
        (u32::MAX, 0)
    );
}

#[test]
fn a_response_is_cut_or_cleared_to_the_clients_length() {
    let response = ExQueryDeviceResp {
        max_dm_size: u64::MAX,
        ..ExQueryDeviceResp::default()
    };
    for (words, filled) in [(23, 184), (38, 304), (40, 304)] {
        let bytes = extended(ExCmd::QUERY_DEVICE, ADDR, [words, 1], &[0; 8], &[]);
        let (request, len, mut out) =
            (decode(&bytes).unwrap(), 8 * usize::from(words), [0xa5; 400]);
        request
            .encode_response::<ExQueryDevice>(&response, &mut out)
            .unwrap();
        let expected = ExQueryDeviceResp {
            response_length: filled as u32,
            ..response
        };
        assert_eq!(out[..filled], expected.as_bytes()[..filled]);
        assert!(out[filled..len].iter().all(|byte| *byte == 0));
        assert!(out[len..].iter().all(|byte| *byte == 0xa5));
        assert!(
            request
                .encode_response::<ExQueryDevice>(&response, &mut out[..len - 1])
                .is_err()
        );
    }
}

#[test]
fn polling_leaves_room_for_completions() {
    let (encoder, poll, mut buf) = (
        Encoder::new(V6),
        PollCq {
            ne: 2,
            ..PollCq::default()
        },
        [0; 24],
    );
    let request = decode(encoder.encode(&mut buf, &poll, &to_response()).unwrap()).unwrap();
    assert_eq!(
        (encoder.response_len(&poll), request.response().len),
        (104, 104)
    );

    let (wc, mut out) = (
        Wc {
            wr_id: 9,
            ..Wc::default()
        },
        [0; 104],
    );
    wc.write_to_prefix(&mut out[8..]).unwrap();
    request
        .encode_response::<PollCq>(
            &PollCqResp {
                count: 1,
                reserved: 0,
            },
            &mut out,
        )
        .unwrap();
    let (response, rest) = encoder.decode_response(&poll, &out).unwrap();
    assert!(
        Array::<Wc>::new(rest)
            .take(response.count as usize)
            .eq([wc])
    );
}

fn post(cmd: Cmd, [wr_count, wqe_size, sge_count]: [u32; 3], tail: &[&[u8]]) -> Vec<u8> {
    let post = PostSend {
        response: ADDR,
        qp_handle: 1,
        wr_count,
        sge_count,
        wqe_size,
    };
    plain(cmd, 1, &[post.as_bytes(), &tail.concat()])
}

#[test]
fn the_tails_of_posts() {
    let wr = SendWr {
        num_sge: 1,
        ..SendWr::default()
    };
    let send = |counts, tail: &[&[u8]]| errno(&post(Cmd::POST_SEND, counts, tail));
    assert_eq!(send([0, 56, 0], &[]), 0, "rxe's doorbell");
    assert_eq!(send([0, 0, 0], &[]), EINVAL);
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 16]]), 0);
    assert_eq!(
        send([1, 56, 2], &[wr.as_bytes(), &[1; 32]]),
        0,
        "an SGE that nobody claims"
    );
    assert_eq!(
        send([1, 56, 0], &[wr.as_bytes()]),
        EINVAL,
        "a claim of an SGE that is not there"
    );
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 12]]), ENOSPC);
    assert_eq!(send([1, 56, 1], &[wr.as_bytes(), &[1; 20]]), EOPNOTSUPP);
    assert_eq!(
        send([1 << 16, 1 << 16, 0], &[]),
        ENOSPC,
        "a product that wraps in 32 bits"
    );
    assert_eq!(send([0, 56, 1 << 28], &[]), ENOSPC);
    assert_eq!(send([u32::MAX; 3], &[]), ENOSPC);

    assert_eq!(
        send([1, 8, 0], &[]),
        ENOSPC,
        "a send's lengths come before its stride"
    );
    assert_eq!(
        errno(&post(Cmd::POST_RECV, [1, 8, 0], &[])),
        EINVAL,
        "and a receive's after"
    );
    assert_eq!(errno(&post(Cmd::POST_SRQ_RECV, [1, 16, 0], &[])), ENOSPC);
}

#[test]
fn requests_get_their_own_sges_at_any_stride_and_alignment() {
    let wrs = [2, 0, 1].map(|num_sge| RecvWr {
        wr_id: num_sge.into(),
        num_sge,
        reserved: 0,
    });
    let sges = [1, 2, 3].map(|lkey| Sge {
        lkey,
        ..Sge::default()
    });
    let wide = wrs.map(|wr| [wr.as_bytes(), &[0xff; 4]].concat()).concat();
    let bytes = post(Cmd::POST_RECV, [3, 20, 3], &[&wide, sges.as_bytes()]);
    for shift in 0..8 {
        let shifted = [&vec![0; shift], &bytes[..]].concat();
        let (_, requests) = decode(&shifted[shift..]).unwrap().post_recv().unwrap();
        assert_eq!(requests.len(), 3);
        let seen: Vec<(_, Vec<_>)> = requests
            .map(|(wr, sges)| (wr, sges.map(|sge| sge.lkey).collect()))
            .collect();
        assert_eq!(
            seen,
            [(wrs[0], vec![1, 2]), (wrs[1], vec![]), (wrs[2], vec![3])]
        );
    }
}

#[test]
fn the_tails_of_flows_and_tables() {
    let flow = |num_of_specs, size, sizes: &[u16]| {
        let flow_attr = FlowAttr {
            num_of_specs,
            size,
            ..FlowAttr::default()
        };
        let specs: Vec<_> = sizes
            .iter()
            .map(|size| FlowSpecHdr {
                size: *size,
                ..FlowSpecHdr::default()
            })
            .collect();
        let core = [
            CreateFlow {
                flow_attr,
                ..CreateFlow::default()
            }
            .as_bytes(),
            specs.as_bytes(),
        ]
        .concat();
        errno(&extended(ExCmd::CREATE_FLOW, ADDR, [1, 0], &core, &[]))
    };
    assert_eq!(
        [
            flow(0, 0, &[]),
            flow(2, 16, &[8, 8]),
            flow(10, 80, &[8; 10])
        ],
        [0; 3]
    );
    assert_eq!(flow(11, 88, &[8; 11]), EINVAL);
    assert_eq!(flow(1, 96, &[]), EINVAL, "more than the largest spec");
    assert_eq!(flow(1, 16, &[8]), ENOSPC);
    assert_eq!(flow(1, 8, &[8, 8]), EOPNOTSUPP);
    assert_eq!(
        [
            flow(1, 16, &[8, 8]),
            flow(2, 16, &[16, 0]),
            flow(1, 8, &[16]),
            flow(1, 8, &[0])
        ],
        [EINVAL; 4]
    );

    let table = |log: u32, handles: &[u32]| {
        let core = [[0, log].as_bytes(), handles.as_bytes()].concat();
        errno(&extended(
            ExCmd::CREATE_RWQ_IND_TBL,
            ADDR,
            [2, 0],
            &core,
            &[],
        ))
    };
    assert_eq!([table(0, &[5, 0]), table(13, &[5; 8192])], [0; 2]);
    assert_eq!(
        [table(0, &[5, 6]), table(2, &[5, 6]), table(14, &[])],
        [EOPNOTSUPP, ENOSPC, EINVAL]
    );
}

#[test]
fn the_encoder_refuses_what_the_headers_cannot_say() {
    let (encoder, mut buf) = (Encoder::new(V6), vec![0; 1 << 20]);
    let mut text = |extras: Extras<'_>| {
        encoder
            .encode(&mut buf, &AllocPd::default(), &extras)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(text(Extras::default()), "AllocPd cannot have response = 0");
    assert_eq!(
        text(Extras {
            tail: &[0; 4],
            ..to_response()
        }),
        "AllocPd cannot have tail length = 4"
    );
    assert_eq!(
        text(Extras {
            driver_response_len: 6,
            ..to_response()
        }),
        "AllocPd cannot have driver_response_len = 6"
    );
    let huge = Extras {
        driver: &[0; MAX_COMMAND_LEN - 15],
        ..to_response()
    };
    assert_eq!(
        text(huge),
        "the request of AllocPd has 262144 bytes, but at most 262140 fit"
    );
    assert!(
        text(Extras {
            driver_response_len: usize::MAX - 3,
            ..to_response()
        })
        .starts_with("the response of")
    );

    assert!(
        encoder
            .encode(
                &mut buf,
                &DeallocPd::default(),
                &Extras {
                    driver: &[1],
                    ..to_response()
                }
            )
            .is_err()
    );
    assert!(
        encoder
            .encode(
                &mut buf,
                &PollCq {
                    ne: u32::MAX,
                    ..PollCq::default()
                },
                &to_response()
            )
            .is_err()
    );
    let wrs = vec![SendWr::default(); 4681];
    assert!(matches!(
        encoder.post_send(&mut buf, 0, &wrs, &[], ADDR),
        Err(Error::TooLong { .. })
    ));
    assert_eq!(
        errno(
            encoder
                .post_send(&mut buf, 0, &wrs[1..], &[], ADDR)
                .unwrap()
        ),
        0
    );
}

#[test]
fn a_buffer_is_used_exactly_or_not_at_all() {
    let extras = Extras {
        driver: b"odd",
        ..to_response()
    };
    let (encoder, create) = (
        Encoder::new(V6),
        CreateCq {
            response: 1,
            cqe: 9,
            ..CreateCq::default()
        },
    );
    let expected = plain(
        Cmd::CREATE_CQ,
        2,
        &[
            CreateCq {
                response: ADDR,
                ..create
            }
            .as_bytes(),
            b"odd\0",
        ],
    );
    for len in 0..50 {
        let mut buf = vec![0xa5; len];
        let written = encoder
            .encode(&mut buf, &create, &extras)
            .map_or(0, |bytes| bytes.len());
        assert_eq!(buf[..written], expected[..if len < 44 { 0 } else { 44 }]);
        assert!(buf[written..].iter().all(|byte| *byte == 0xa5));
        assert_eq!(
            encoder
                .post_recv(&mut buf, 0, &[RecvWr::default()], &[], ADDR)
                .is_ok(),
            len >= 48
        );
        assert_eq!(encoder.decode_response(&create, &buf).is_ok(), len >= 8);
    }
}

#[test]
fn each_version_has_its_own_commands() {
    let versions = |opcode: Opcode| {
        AbiVersion::ALL
            .iter()
            .copied()
            .filter(move |v| opcode.code(*v).is_some())
    };
    assert!(versions(Opcode::CreateCompChannel).eq([V3, V4, V5, V6]));
    assert!(versions(Opcode::QueryGidV2).eq([V1, V2]));
    assert!(versions(Opcode::OpenXrcd).eq([V6]) && versions(Opcode::ExCreateCq).eq([V6]));
    for (opcode, version) in Opcode::ALL
        .iter()
        .flat_map(|opcode| versions(*opcode).map(|v| (*opcode, v)))
    {
        assert_eq!(
            Opcode::from_code(opcode.code(version).unwrap(), version),
            Some(opcode)
        );
    }

    let refusal = Encoder::new(V2)
        .encode(&mut [0; 16], &CreateCompChannel::default(), &to_response())
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "uverbs ABI version 2 has no CreateCompChannel"
    );
    let without_fd = Encoder::new(V2)
        .encode(&mut [0; 24], &GetContext::default(), &to_response())
        .unwrap_err();
    assert_eq!(
        without_fd.to_string(),
        "GetContext cannot have completion_fd = 0"
    );
    assert_eq!(
        Decoder::new(V5)
            .decode(&extended(ExCmd::CREATE_CQ, 0, [0, 0], &[0; 32], &[]))
            .unwrap_err()
            .errno(),
        EOPNOTSUPP
    );
    assert_eq!(
        [0, 1, 6, 7].map(|number| AbiVersion::new(number).ok()),
        [None, Some(V1), Some(V6), None]
    );
}

#[test]
fn old_responses_are_completed_and_the_drivers_bytes_found() {
    let words: [u32; 10] = std::array::from_fn(|index| index as u32 + 1);
    let qp = CreateQp {
        max_send_wr: 77,
        ..CreateQp::default()
    };
    for (version, max_send_wr, first_of_driver) in [(V3, 77, 3), (V4, 3, 8), (V5, 3, 9)] {
        let (response, driver) = Encoder::new(version)
            .decode_response(&qp, words.as_bytes())
            .unwrap();
        assert_eq!((response.qpn.get(), response.max_send_wr), (2, max_send_wr));
        assert_eq!(u32::read_from_prefix(driver).unwrap().0, first_of_driver);
    }
    let srq = CreateSrq {
        max_wr: 77,
        ..CreateSrq::default()
    };
    let max_wr = |version| {
        Encoder::new(version)
            .decode_response(&srq, words.as_bytes())
            .unwrap()
            .0
            .max_wr
    };
    assert_eq!([V5, V6].map(max_wr), [77, 2]);
    let (context, _) = Encoder::new(V2)
        .decode_response(&GetContext::default(), words.as_bytes())
        .unwrap();
    assert_eq!(
        context,
        GetContextResp {
            async_fd: 1,
            num_comp_vectors: 1
        }
    );
    assert_eq!(
        Encoder::new(V1)
            .decode_response(&DestroyQp::default(), &[])
            .unwrap()
            .0
            .events_reported,
        0
    );
}

/// Every command number and length, with honest headers so as to get past them, and awkward words.
#[test]
fn no_input_makes_the_decoder_panic() {
    let mut state = 1_u64;
    let mut word = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        [0, 0, 0, 0, 1, 2, 16, 56, 1 << 28, 1 << 31, u32::MAX][(state >> 33) as usize % 11]
    };
    let mut accepted = 0;
    for (number, len) in (0..60).flat_map(|number| (0..400).map(move |round| (number, round % 40)))
    {
        let body: Vec<u32> = (0..len).map(|_| word()).collect();
        let (body, out) = (body.as_bytes(), word() as u16);
        for bytes in [
            plain(Cmd(number), out, &[body]),
            extended(ExCmd(number), ADDR, [out, 0], body, &[]),
        ] {
            for version in AbiVersion::ALL {
                accepted += usize::from(
                    Decoder::new(*version)
                        .decode(&bytes)
                        .and_then(read_whole)
                        .is_ok(),
                );
            }
        }
    }
    assert!(accepted > 10_000, "only {accepted} got past the headers");
}

#[test]
fn unknown_numbers_and_bits_survive() {
    let wc = Wc::read_from_bytes(&[0x55; 48]).unwrap();
    assert_eq!(wc.as_bytes(), [0x55; 48]);
    assert_eq!(
        wc.status.to_string(),
        "unknown completion status 1431655765"
    );
    assert_eq!(
        format!("{:?} {:?}", QpState::RTS, QpState(9)),
        "RTS QpState(9)"
    );
    assert_eq!(
        (Access::from_bits_retain(1 << 30) | Access::LOCAL_WRITE).bits(),
        1 << 30 | 1
    );
    assert!(
        WcStatus::RNR_RETRY_EXC_ERR
            .to_string()
            .contains("no receive posted")
    );
}
