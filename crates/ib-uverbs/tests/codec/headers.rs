//! The device's side: headers and responses.

use super::*;

#[test]
fn plain_headers() {
    let pd = plain(Cmd::DEALLOC_PD, 0, &[&[0; 4]]);
    assert_eq!(errno(&pd), 0);
    assert_eq!(errno(&pd[..7]), EINVAL, "no whole header");
    assert_eq!(errno(&pd[..8]), EINVAL, "in_words is checked before the request's size");
    assert_eq!(errno(&[&pd[..], &[0]].concat()), EINVAL, "longer than in_words");
    assert_eq!(errno(&plain(Cmd::DEALLOC_PD, 0, &[])), ENOSPC);
    assert_eq!(errno(&plain(Cmd::DEALLOC_PD, 0, &[&[0; 12]])), 0, "zeroes may follow");
    assert_eq!(errno(&plain(Cmd::DEALLOC_PD, 0, &[&[0; 11], &[1]])), EOPNOTSUPP);
    assert_eq!(errno(&plain(Cmd::CREATE_CQ, 1, &[&[0; 32]])), ENOSPC, "the response takes 2 words");
    assert_eq!(errno(&plain(Cmd(0x104), 0, &[&[0; 4]])), EINVAL, "a stray flag");
    for no_handler in [Cmd::BIND_MW, Cmd::PEEK_CQ, Cmd(41), Cmd(255)] {
        let bytes = plain(no_handler, 0, &[&[0; 4]]);
        assert_eq!(errno(&bytes[..8]), EOPNOTSUPP, "the command is looked up before any length");
    }
}

#[test]
fn an_error_carries_the_numbers() {
    let text = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
    let short = plain(Cmd::CREATE_CQ, 2, &[&[0; 24]]);
    assert_eq!(text(&short), "the request of CreateCq has 24 bytes, but takes 32");
    assert_eq!(text(&short[..20]), "CreateCq has 20 bytes, but its header counts 32");
}

#[test]
fn driver_parts_follow_the_records() {
    let create = CreateCq { response: ADDR, ..CreateCq::default() };
    let bytes = plain(Cmd::CREATE_CQ, 5, &[create.as_bytes(), b"abcd"]);
    let request = decode(&bytes).unwrap();
    assert_eq!((request.command(), request.driver_data()), (Ok(create), &b"abcd"[..]));
    assert_eq!(request.response(), Destination { addr: ADDR, len: 8 });
    assert_eq!(request.driver_response(), Destination { addr: ADDR + 8, len: 12 });
    let wrong = Error::WrongCommand { opcode: Opcode::CreateCq, expected: Opcode::ResizeCq };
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
    assert_eq!(errno(&qp(ADDR, [5, 0], &[0; 56])), 0, "it may end after comp_mask");
    assert_eq!(errno(&qp(ADDR, [5, 0], &[0; 48])), ENOSPC);
    assert_eq!(errno(&qp(ADDR, [5, 0], &[0; 72])), 0);
    assert_eq!(errno(&qp(ADDR, [5, 0], &[1; 72])), EOPNOTSUPP, "a newer client's fields");
    assert_eq!(errno(&qp(ADDR, [4, 9], &[0; 64])), ENOSPC);
    assert_eq!(errno(&qp(ADDR, [0, 0], &[0; 64])), EINVAL, "an address without a length");
    assert_eq!(errno(&qp(0, [0, 1], &[0; 64])), EINVAL, "a length without an address");
    assert_eq!(errno(&qp(0, [0, 0], &[0; 64])), 0);
    assert_eq!(errno(&extended(ExCmd(3), 0, [0, 0], &[], &[])), EOPNOTSUPP);

    let reserved = |mut bytes: Vec<u8>| {
        bytes[20] = 1;
        errno(&bytes)
    };
    assert_eq!(reserved(qp(ADDR, [4, 0], &[0; 64])), EINVAL, "before the response's size");
    assert_eq!(reserved(qp(ADDR, [5, 0], &[0; 48])), ENOSPC, "after the request's size");
}

#[test]
fn a_short_extended_request_is_padded_with_zeroes() {
    let bytes = extended(ExCmd::CREATE_QP, ADDR, [5, 0], &[0xff; 56], &[0xee; 8]);
    let create: ExCreateQp = decode(&bytes).unwrap().command().unwrap();
    assert_eq!((create.create_flags, create.rwq_ind_tbl_handle), (u32::MAX, 0));
}

#[test]
fn a_response_is_cut_or_cleared_to_the_clients_length() {
    let response = ExQueryDeviceResp { max_dm_size: u64::MAX, ..ExQueryDeviceResp::default() };
    for (words, filled) in [(23, 184), (38, 304), (40, 304)] {
        let bytes = extended(ExCmd::QUERY_DEVICE, ADDR, [words, 1], &[0; 8], &[]);
        let (request, len, mut out) =
            (decode(&bytes).unwrap(), 8 * usize::from(words), [0xa5; 400]);
        request.encode_response::<ExQueryDevice>(&response, &mut out).unwrap();
        let expected = ExQueryDeviceResp { response_length: filled as u32, ..response };
        assert_eq!(out[..filled], expected.as_bytes()[..filled]);
        assert!(out[filled..len].iter().all(|byte| *byte == 0));
        assert!(out[len..].iter().all(|byte| *byte == 0xa5));
        assert!(request.encode_response::<ExQueryDevice>(&response, &mut out[..len - 1]).is_err());
    }
}

#[test]
fn polling_leaves_room_for_completions() {
    let (encoder, poll, mut buf) =
        (Encoder::new(V6), PollCq { ne: 2, ..PollCq::default() }, [0; 24]);
    let request = decode(encoder.encode(&mut buf, &poll, &to_response()).unwrap()).unwrap();
    assert_eq!((encoder.response_len(&poll), request.response().len), (104, 104));

    let (wc, mut out) = (Wc { wr_id: 9, ..Wc::default() }, [0; 104]);
    wc.write_to_prefix(&mut out[8..]).unwrap();
    request.encode_response::<PollCq>(&PollCqResp { count: 1, reserved: 0 }, &mut out).unwrap();
    let (response, rest) = encoder.decode_response(&poll, &out).unwrap();
    assert!(Array::<Wc>::new(rest).take(response.count as usize).eq([wc]));
}
