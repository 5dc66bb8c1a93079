//! The client's side.

use super::*;

#[test]
fn the_encoder_refuses_what_the_headers_cannot_say() {
    let (encoder, mut buf) = (Encoder::new(V6), vec![0; 1 << 20]);
    let mut text = |extras: Extras<'_>| {
        encoder.encode(&mut buf, &AllocPd::default(), &extras).unwrap_err().to_string()
    };
    assert_eq!(text(Extras::default()), "AllocPd cannot have response = 0");
    assert_eq!(
        text(Extras { tail: &[0; 4], ..to_response() }),
        "AllocPd cannot have tail length = 4"
    );
    assert_eq!(
        text(Extras { driver_response_len: 6, ..to_response() }),
        "AllocPd cannot have driver_response_len = 6"
    );
    let huge = Extras { driver: &[0; MAX_COMMAND_LEN - 15], ..to_response() };
    assert_eq!(text(huge), "the request of AllocPd has 262144 bytes, but at most 262140 fit");
    assert!(
        text(Extras { driver_response_len: usize::MAX - 3, ..to_response() })
            .starts_with("the response of")
    );

    assert!(
        encoder
            .encode(&mut buf, &DeallocPd::default(), &Extras { driver: &[1], ..to_response() })
            .is_err()
    );
    assert!(
        encoder
            .encode(&mut buf, &PollCq { ne: u32::MAX, ..PollCq::default() }, &to_response())
            .is_err()
    );
    let wrs = vec![SendWr::default(); 4681];
    assert!(matches!(encoder.post_send(&mut buf, 0, &wrs, &[], ADDR), Err(Error::TooLong { .. })));
    assert_eq!(errno(encoder.post_send(&mut buf, 0, &wrs[1..], &[], ADDR).unwrap()), 0);
}

#[test]
fn a_buffer_is_used_exactly_or_not_at_all() {
    let extras = Extras { driver: b"odd", ..to_response() };
    let (encoder, create) =
        (Encoder::new(V6), CreateCq { response: 1, cqe: 9, ..CreateCq::default() });
    let expected =
        plain(Cmd::CREATE_CQ, 2, &[CreateCq { response: ADDR, ..create }.as_bytes(), b"odd\0"]);
    for len in 0..50 {
        let mut buf = vec![0xa5; len];
        let written = encoder.encode(&mut buf, &create, &extras).map_or(0, |bytes| bytes.len());
        assert_eq!(buf[..written], expected[..if len < 44 { 0 } else { 44 }]);
        assert!(buf[written..].iter().all(|byte| *byte == 0xa5));
        assert_eq!(
            encoder.post_recv(&mut buf, 0, &[RecvWr::default()], &[], ADDR).is_ok(),
            len >= 48
        );
        assert_eq!(encoder.decode_response(&create, &buf).is_ok(), len >= 8);
    }
}

#[test]
fn each_version_has_its_own_commands() {
    let versions =
        |opcode: Opcode| AbiVersion::ALL.iter().copied().filter(move |v| opcode.code(*v).is_some());
    assert!(versions(Opcode::CreateCompChannel).eq([V3, V4, V5, V6]));
    assert!(versions(Opcode::QueryGidV2).eq([V1, V2]));
    assert!(versions(Opcode::OpenXrcd).eq([V6]) && versions(Opcode::ExCreateCq).eq([V6]));
    for (opcode, version) in
        Opcode::ALL.iter().flat_map(|opcode| versions(*opcode).map(|v| (*opcode, v)))
    {
        assert_eq!(Opcode::from_code(opcode.code(version).unwrap(), version), Some(opcode));
    }

    let refusal = Encoder::new(V2)
        .encode(&mut [0; 16], &CreateCompChannel::default(), &to_response())
        .unwrap_err();
    assert_eq!(refusal.to_string(), "uverbs ABI version 2 has no CreateCompChannel");
    let without_fd =
        Encoder::new(V2).encode(&mut [0; 24], &GetContext::default(), &to_response()).unwrap_err();
    assert_eq!(without_fd.to_string(), "GetContext cannot have completion_fd = 0");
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
    let qp = CreateQp { max_send_wr: 77, ..CreateQp::default() };
    for (version, max_send_wr, first_of_driver) in [(V3, 77, 3), (V4, 3, 8), (V5, 3, 9)] {
        let (response, driver) =
            Encoder::new(version).decode_response(&qp, words.as_bytes()).unwrap();
        assert_eq!((response.qpn.get(), response.max_send_wr), (2, max_send_wr));
        assert_eq!(u32::read_from_prefix(driver).unwrap().0, first_of_driver);
    }
    let srq = CreateSrq { max_wr: 77, ..CreateSrq::default() };
    let max_wr =
        |version| Encoder::new(version).decode_response(&srq, words.as_bytes()).unwrap().0.max_wr;
    assert_eq!([V5, V6].map(max_wr), [77, 2]);
    let (context, _) =
        Encoder::new(V2).decode_response(&GetContext::default(), words.as_bytes()).unwrap();
    assert_eq!(context, GetContextResp { async_fd: 1, num_comp_vectors: 1 });
    assert_eq!(
        Encoder::new(V1).decode_response(&DestroyQp::default(), &[]).unwrap().0.events_reported,
        0
    );
}
