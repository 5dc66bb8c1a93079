//! uverbs commands, in the version that the first byte picks.

use fastrand::Rng;
use ib_verbs::abi::*;
use ib_verbs::codec::*;
use zerocopy::{Immutable, IntoBytes};

use super::input::{Input, sparse};

/// Calls `$function` with the record of `$opcode`, which has no tail.
macro_rules! with_record {
    ($opcode:expr, $function:ident $arguments:tt) => {
        with_record!(@ $opcode, $function $arguments,
            GetContext QueryDevice QueryPort AllocPd DeallocPd CreateAh DestroyAh RegMr ReregMr
            DeregMr AllocMw DeallocMw CreateCompChannel CreateCq ResizeCq DestroyCq PollCq
            ReqNotifyCq CreateQp QueryQp ModifyQp DestroyQp AttachMcast DetachMcast CreateSrq
            ModifySrq QuerySrq DestroySrq OpenXrcd CloseXrcd CreateXsrq OpenQp QueryParamsV2
            QueryGidV2 QueryPkeyV2 ExQueryDevice ExCreateCq ExCreateQp ExModifyQp DestroyFlow
            ExCreateWq ExModifyWq ExDestroyWq ExDestroyRwqIndTable ExModifyCq)
    };
    (@ $opcode:expr, $function:ident $arguments:tt, $($name:ident)*) => {{
        use ib_verbs::abi::legacy::{QueryGidV2, QueryParamsV2, QueryPkeyV2};
        match $opcode {
            $(Opcode::$name => $function::<$name> $arguments,)*
            other => panic!("{other:?} is missing from the fuzz target"),
        }
    }};
}

/// A record and its tail.
type Parts<C> = Result<(C, Vec<u8>), Error>;

pub(super) fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let decoder = Decoder::new(input.pick(AbiVersion::ALL));
    // A copy of its own is aligned, as the short way needs.
    let bytes = input.0.to_vec();
    let request = decoder.decode(&bytes);
    if let Some((post, requests, sges)) = decoder.plain_post_send(&bytes) {
        let (same, all) = request.and_then(|it| it.post_send()).expect("the long way agrees");
        assert_eq!((*post, tail_of(all)), (same, [requests.as_bytes(), sges.as_bytes()].concat()));
    }
    let checked = request.and_then(|request| check(decoder.version(), &request));
    checked.inspect_err(|error| assert!(!error.to_string().is_empty())).is_ok()
}

fn check(version: AbiVersion, request: &Request<'_>) -> Result<(), Error> {
    // Padding and spare scatter entries are not kept.
    macro_rules! post {
        ($method:ident, $record:ident, $work:ty) => {
            encodes_back(version, request, |request| {
                let (post, all) = request.$method()?;
                assert_eq!(all.len(), post.wr_count as usize);
                let sge_count = all.clone().map(|(wr, _)| wr.num_sge).sum();
                let wqe_size = size_of::<$work>() as u32;
                Ok(($record { sge_count, wqe_size, ..post }, tail_of(all)))
            })
        };
    }
    match request.opcode() {
        Opcode::PostSend => post!(post_send, PostSend, SendWr),
        Opcode::PostRecv => post!(post_recv, PostRecv, RecvWr),
        Opcode::PostSrqRecv => post!(post_srq_recv, PostSrqRecv, RecvWr),
        Opcode::CreateFlow => encodes_back(version, request, |request| {
            let (create, specs) = request.create_flow()?;
            Ok((create, specs.flat_map(|(_, bytes)| bytes).copied().collect()))
        }),
        Opcode::ExCreateRwqIndTable => encodes_back(version, request, |request| {
            request.create_rwq_ind_table().map(|(create, all)| (create, all.as_bytes().into()))
        }),
        opcode => with_record!(opcode, check_plain(version, request)),
    }
}

fn check_plain<C: Command>(version: AbiVersion, request: &Request<'_>) -> Result<(), Error> {
    encodes_back::<C>(version, request, |request| Ok((request.command()?, Vec::new())))
}

fn tail_of<W: WorkRequest + IntoBytes + Immutable>(requests: WorkRequests<'_, W>) -> Vec<u8> {
    let (mut front, mut back) = (Vec::new(), Vec::new());
    for (request, sges) in requests {
        assert_eq!(sges.len(), request.num_sge() as usize);
        front.extend_from_slice(request.as_bytes());
        back.extend_from_slice(sges.as_bytes());
    }
    [front, back].concat()
}

/// What decodes must encode to something that decodes the same, and be answered within its room.
fn encodes_back<C: Command>(
    version: AbiVersion,
    request: &Request<'_>,
    read: fn(&Request<'_>) -> Parts<C>,
) -> Result<(), Error> {
    let (command, tail) = read(request)?;
    let mut out = vec![0xaa; request.response().len + 1];
    request.encode_response::<C>(&Default::default(), &mut out).expect("there is room");
    assert_eq!(out.pop(), Some(0xaa), "the response overran");

    let extras = Extras {
        tail: &tail,
        driver: request.driver_data(),
        response: request.response().addr,
        driver_response_len: request.driver_response().len,
        completion_fd: request.completion_fd().map_or(0, |it| it.addr),
    };
    let mut buf = vec![0xaa; 256 + tail.len() + extras.driver.len()];
    match Encoder::new(version).encode(&mut buf, &command, &extras) {
        Ok(bytes) => {
            let again = Decoder::new(version).decode(bytes).expect("our own encoding");
            let (same, same_tail) = read(&again).expect("our own record");
            assert_eq!((same.as_bytes(), &same_tail), (command.as_bytes(), &tail), "{command:?}");
            assert_eq!(again.driver_data(), extras.driver);
            assert_eq!(again.driver_response().len, extras.driver_response_len);
        }
        // A client may not give a null address, or poll for more than a header can count.
        Err(Error::InvalidField { field: "response" | "completion_fd", .. }) => {}
        Err(Error::TooLong { opcode: Opcode::PollCq, .. }) => {}
        Err(error) => panic!("{command:?} decodes, but: {error}"),
    }
    Ok(())
}

pub(super) fn sample(rng: &mut Rng) -> Vec<u8> {
    let index = rng.usize(..2 * AbiVersion::ALL.len()).min(AbiVersion::ALL.len() - 1);
    [vec![index as u8], sample_in(rng, AbiVersion::ALL[index])].concat()
}

pub(super) fn sample_in(rng: &mut Rng, version: AbiVersion) -> Vec<u8> {
    let (count, response) = (rng.u32(..4), rng.u64(..));
    macro_rules! post {
        ($record:ident, $work:ident) => {{
            let request = $work { num_sge: rng.u32(..3), ..random(rng) };
            let (wr_count, sge_count) = (count, count * request.num_sge);
            let sges = sparse(rng, sge_count as usize * size_of::<Sge>(), 2);
            let tail = [request.as_bytes().repeat(count as usize), sges].concat();
            let wqe_size = size_of::<$work>() as u32;
            let post = $record { wr_count, sge_count, wqe_size, ..random(rng) };
            encode(version, response, &post, &tail)
        }};
    }
    match Opcode::ALL[rng.usize(..Opcode::ALL.len())] {
        Opcode::PostSend => post!(PostSend, SendWr),
        Opcode::PostRecv => post!(PostRecv, RecvWr),
        Opcode::PostSrqRecv => post!(PostSrqRecv, RecvWr),
        Opcode::CreateFlow => {
            let spec = FlowSpecHdr { size: size_of::<FlowSpecHdr>() as u16, ..random(rng) };
            let (mut create, tail) =
                (CreateFlow::default(), spec.as_bytes().repeat(count as usize));
            (create.flow_attr.num_of_specs, create.flow_attr.size) =
                (count as u8, tail.len() as u16);
            encode(version, response, &create, &tail)
        }
        Opcode::ExCreateRwqIndTable => {
            let create = ExCreateRwqIndTable { log_ind_tbl_size: count, ..random(rng) };
            encode(version, response, &create, &sparse(rng, 4 << count, 2))
        }
        opcode => with_record!(opcode, sample_plain(rng, version)),
    }
}

fn sample_plain<C: Command>(rng: &mut Rng, version: AbiVersion) -> Vec<u8> {
    encode(version, rng.u64(..), &random::<C>(rng), &[])
}

fn random<T: zerocopy::FromBytes + IntoBytes>(rng: &mut Rng) -> T {
    Input(&sparse(rng, size_of::<T>(), 3)).record()
}

/// It gives nothing for a command that the version lacks.
fn encode<C: Command>(version: AbiVersion, response: u64, command: &C, tail: &[u8]) -> Vec<u8> {
    let extras = Extras { tail, response, completion_fd: response, ..Extras::default() };
    Encoder::new(version).encode(&mut [0; 1024], command, &extras).unwrap_or_default().into()
}
