//! Whole commands, in every version: `ib_uverbs::codec` against C that frames them by hand.
//!
//! The facts here are stated apart from the codec's tables, so that each checks the other.

use core::fmt::{self, Display};

use ib_types::layout::Describe;
use ib_uverbs::abi::{legacy::*, *};
use ib_uverbs::codec::AbiVersion::{V1, V2, V3, V4, V5, V6};
use ib_uverbs::codec::{
    AbiVersion, Command, Decoder, Destination, Encoder, Extras, Opcode, Request,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::Abi;
use crate::abi::c_name;

/// The address of every response; C has it as a literal.
const RESPONSE: u64 = 0x1000;
const DRIVER_DATA: &[u8] = b"driver\0\0";
const SET_DRIVER_DATA: &str = r#"__builtin_memcpy(out.driver, "driver", 6);"#;
const DRIVER_RESPONSE_LEN: usize = 16;

pub(super) fn all(abi: &mut Abi<'_>, version: AbiVersion) {
    let mut list = List { abi, version };
    macro_rules! commands {
        ($method:ident: $($record:ident $name:ident),*) => {
            $(list.$method::<$record>(stringify!($name));)*
        };
    }
    commands! { plain:
        QueryDevice QUERY_DEVICE, QueryPort QUERY_PORT, DeallocPd DEALLOC_PD, DestroyAh DESTROY_AH,
        DeregMr DEREG_MR, DeallocMw DEALLOC_MW, DestroyCq DESTROY_CQ, ReqNotifyCq REQ_NOTIFY_CQ,
        QueryQp QUERY_QP, ModifyQp MODIFY_QP, DestroyQp DESTROY_QP, AttachMcast ATTACH_MCAST,
        DetachMcast DETACH_MCAST, QuerySrq QUERY_SRQ, DestroySrq DESTROY_SRQ
    }
    commands! { with_driver:
        GetContext GET_CONTEXT, AllocPd ALLOC_PD, CreateAh CREATE_AH, RegMr REG_MR,
        ReregMr REREG_MR, AllocMw ALLOC_MW, CreateCq CREATE_CQ, ResizeCq RESIZE_CQ,
        CreateQp CREATE_QP, CreateSrq CREATE_SRQ, ModifySrq MODIFY_SRQ
    }
    list.poll_cq();
    list.posts();
    if version <= V2 {
        commands!(plain: QueryParamsV2 QUERY_PARAMS, QueryGidV2 QUERY_GID, QueryPkeyV2 QUERY_PKEY);
    } else {
        commands!(plain: CreateCompChannel CREATE_COMP_CHANNEL);
    }
    if version == V6 {
        commands!(plain: CloseXrcd CLOSE_XRCD);
        commands!(with_driver: OpenXrcd OPEN_XRCD, CreateXsrq CREATE_XSRQ, OpenQp OPEN_QP);
        commands! { extended:
            ExQueryDevice QUERY_DEVICE, ExCreateCq CREATE_CQ, ExModifyCq MODIFY_CQ,
            ExCreateQp CREATE_QP, ExModifyQp MODIFY_QP, DestroyFlow DESTROY_FLOW,
            ExCreateWq CREATE_WQ, ExModifyWq MODIFY_WQ, ExDestroyWq DESTROY_WQ,
            ExDestroyRwqIndTable DESTROY_RWQ_IND_TBL
        }
        list.create_flow();
        list.create_rwq_ind_table();
    }
}

/// The C struct of a request that was different then, and the code that fills it.
fn old_request(opcode: Opcode, version: AbiVersion) -> Option<(&'static str, &'static str)> {
    Some(match (opcode, version) {
        (Opcode::DestroyCq, V1) => {
            ("ib_uverbs_destroy_cq_v1", "out.request.cq_handle = in.cq_handle;")
        }
        (Opcode::DestroyQp, V1) => {
            ("ib_uverbs_destroy_qp_v1", "out.request.qp_handle = in.qp_handle;")
        }
        (Opcode::DestroySrq, V1) => {
            ("ib_uverbs_destroy_srq_v1", "out.request.srq_handle = in.srq_handle;")
        }
        (Opcode::GetContext, V1 | V2) => {
            ("ib_uverbs_get_context_v2", "out.request.cq_fd_tab = 0x2000;")
        }
        (Opcode::CreateCq, V1 | V2) => (
            "ib_uverbs_create_cq_v2",
            "out.request.user_handle = in.user_handle; out.request.cqe = in.cqe;
             out.request.event_handler = in.comp_vector;",
        ),
        (Opcode::ModifySrq, V1 | V2 | V3) => (
            "ib_uverbs_modify_srq_v3",
            "out.request.srq_handle = in.srq_handle; out.request.attr_mask = in.attr_mask;
             out.request.max_wr = in.max_wr; out.request.srq_limit = in.srq_limit;",
        ),
        _ => return None,
    })
}

/// The same for a response.
fn old_response(opcode: Opcode, version: AbiVersion) -> Option<(&'static str, &'static str)> {
    Some(match (opcode, version) {
        (Opcode::CreateQp, V1 | V2 | V3) => (
            "ib_uverbs_create_qp_resp_v3",
            "out.response.qp_handle = in.qp_handle; out.response.qpn = in.qpn;",
        ),
        (Opcode::CreateQp, V4) => (
            "ib_uverbs_create_qp_resp_v4",
            "out.response = (struct ib_uverbs_create_qp_resp_v4){
                .qp_handle = in.qp_handle, .qpn = in.qpn, .max_inline_data = in.max_inline_data,
                .max_send_wr = in.max_send_wr, .max_recv_wr = in.max_recv_wr,
                .max_send_sge = in.max_send_sge, .max_recv_sge = in.max_recv_sge };",
        ),
        (Opcode::CreateSrq, V1 | V2 | V3 | V4 | V5) => {
            ("ib_uverbs_create_srq_resp_v5", "out.response.srq_handle = in.srq_handle;")
        }
        _ => return None,
    })
}

/// Today's C struct of the response, if the command has one.
fn response_of<C: Command<Response: Describe>>() -> Option<&'static str> {
    (size_of::<C::Response>() > 0).then(c_name::<C::Response>)
}

fn extras(driver_in: bool, driver_out: bool) -> Extras<'static> {
    Extras {
        driver: if driver_in { DRIVER_DATA } else { &[] },
        response: RESPONSE,
        driver_response_len: if driver_out { DRIVER_RESPONSE_LEN } else { 0 },
        completion_fd: 0x2000,
        ..Extras::default()
    }
}

fn encode<C: Command>(
    version: AbiVersion,
    command: &C,
    extras: &Extras<'_>,
    buf: &mut [u8],
) -> Option<usize> {
    Some(Encoder::new(version).encode(buf, command, extras).ok()?.len())
}

/// Decodes a command, provided that everything around its record is as `extras` has it.
fn decode<'a>(version: AbiVersion, extras: &Extras<'_>, bytes: &'a [u8]) -> Option<Request<'a>> {
    let request = Decoder::new(version).decode(bytes).ok()?;
    let Destination { addr, len } = request.response();
    let sound = request.driver_data() == extras.driver
        && (len == 0 || addr == extras.response)
        && request.driver_response().len == extras.driver_response_len
        && request.completion_fd().is_none_or(|fd| fd.addr == extras.completion_fd);
    sound.then_some(request)
}

/// C's statements for the header of a plain command.
#[derive(Clone, Copy)]
struct PlainHeader<'a> {
    name: &'a str,
    version: AbiVersion,
    response: Option<&'a str>,
    after_response: usize,
}

impl Display for PlainHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.version <= V2 { "_V2" } else { "" };
        write!(f, "out.hdr.command = IB_USER_VERBS_CMD_{}{suffix};", self.name)?;
        write!(f, "out.hdr.in_words = sizeof out / 4;")?;
        if let Some(response) = self.response {
            write!(f, "out.request.response = {RESPONSE};")?;
            write!(
                f,
                "out.hdr.out_words = (sizeof(struct {response}) + {}) / 4;",
                self.after_response
            )?;
        }
        Ok(())
    }
}

/// C's statements for the headers and the driver data of an extended command.
struct ExtendedHeader<'a>(&'a str, Option<&'a str>);

const EXTENDED_HEADERS: &str = "struct ib_uverbs_cmd_hdr hdr; struct ib_uverbs_ex_cmd_hdr ex_hdr;";

impl Display for ExtendedHeader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "out.hdr.command = IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_{};
             out.hdr.in_words =
                 (sizeof out - sizeof out.hdr - sizeof out.ex_hdr - sizeof out.driver) / 8;
             out.ex_hdr.provider_in_words = sizeof out.driver / 8; {SET_DRIVER_DATA}",
            self.0
        )?;
        let Some(response) = self.1 else {
            return Ok(());
        };
        write!(
            f,
            "out.ex_hdr.response = {RESPONSE}; out.hdr.out_words = sizeof(struct {response}) / 8;
             out.ex_hdr.provider_out_words = {DRIVER_RESPONSE_LEN} / 8;"
        )
    }
}

struct List<'a, 'b> {
    abi: &'a mut Abi<'b>,
    version: AbiVersion,
}

impl List<'_, '_> {
    fn plain<C: Command<Response: Describe> + Describe>(&mut self, name: &str) {
        self.command::<C>(name, false);
    }

    fn with_driver<C: Command<Response: Describe> + Describe>(&mut self, name: &str) {
        self.command::<C>(name, true);
    }

    fn command<C: Command<Response: Describe> + Describe>(&mut self, name: &str, driver: bool) {
        let (opcode, version) = (C::OPCODE, self.version);
        let (request, fill) =
            old_request(opcode, version).unwrap_or((c_name::<C>(), "out.request = in;"));
        let response = match old_response(opcode, version) {
            Some((old, _)) => Some(old),
            None => response_of::<C>().filter(|_| !request.ends_with("_v1")),
        };
        let extras = extras(driver, driver && response.is_some());
        let header =
            PlainHeader { name, version, response, after_response: extras.driver_response_len };
        let (member, set) = if driver { ("__u8 driver[8];", SET_DRIVER_DATA) } else { ("", "") };
        self.abi.encoding(
            format_args!("v{version} {opcode:?}"),
            format_args!("struct ib_uverbs_cmd_hdr hdr; struct {request} request; {member}"),
            format_args!("{fill} {header} {set}"),
            |command: &C, buf| encode(version, command, &extras, buf),
            |bytes| decode(version, &extras, bytes)?.command().ok(),
        );
        if let Some((old, fill)) = old_response(opcode, version) {
            self.response::<C>(old, fill);
        }
    }

    fn extended<C: Command<Response: Describe> + Describe>(&mut self, name: &str) {
        let response = response_of::<C>();
        let extras = extras(true, response.is_some());
        self.abi.encoding(
            format_args!("v6 {:?}", C::OPCODE),
            format_args!("{EXTENDED_HEADERS} struct {} request; __u8 driver[8];", c_name::<C>()),
            format_args!("out.request = in; {}", ExtendedHeader(name, response)),
            |command: &C, buf| encode(V6, command, &extras, buf),
            |bytes| decode(V6, &extras, bytes)?.command().ok(),
        );
        if let Some(response) = response {
            self.response::<C>(
                response,
                "out.response = in; out.response.response_length = sizeof in;",
            );
        }
    }

    /// A response that is more than a copy of its record, as the device writes and the client reads
    /// it.
    fn response<C: Command<Response: Describe>>(&mut self, c_struct: &str, fill: &str) {
        let (version, command) = (self.version, C::default());
        let encoder = Encoder::new(version);
        self.abi.encoding(
            format_args!("v{version} {:?} response", C::OPCODE),
            format_args!("struct {c_struct} response;"),
            fill,
            |response: &C::Response, buf| {
                let mut bytes = [0; 256];
                let bytes = encoder.encode(&mut bytes, &command, &extras(false, false)).ok()?;
                let request = Decoder::new(version).decode(bytes).ok()?;
                request.encode_response::<C>(response, buf).ok()?;
                Some(request.response().len)
            },
            |bytes| Some(encoder.decode_response(&command, bytes).ok()?.0),
        );
    }

    fn poll_cq(&mut self) {
        let (version, extras) = (self.version, extras(false, false));
        let response = Some("{ struct ib_uverbs_poll_cq_resp resp; struct ib_uverbs_wc wc[3]; }");
        let header = PlainHeader { name: "POLL_CQ", version, response, after_response: 0 };
        self.abi.encoding(
            format_args!("v{version} PollCq"),
            "struct ib_uverbs_cmd_hdr hdr; struct ib_uverbs_poll_cq request;",
            format_args!("out.request = in; out.request.ne = 3; {header}"),
            |poll: &PollCq, buf| encode(version, &PollCq { ne: 3, ..*poll }, &extras, buf),
            |bytes| decode(version, &extras, bytes)?.command().ok(),
        );
    }

    /// Each posting command with one request of one SGE, which has a path of its own, and with two.
    fn posts(&mut self) {
        let (version, extras) = (self.version, extras(false, false));
        let sges =
            [1, 2].map(|n| Sge { addr: 0xadd0 + u64::from(n), length: 64 * n, lkey: 0x100 + n });
        macro_rules! post {
            ($record:ident $name:literal, $method:ident, $handle:ident, $wr:ident) => {
                for count in [1, 2] {
                    let response = response_of::<$record>();
                    let header = PlainHeader { name: $name, version, response, after_response: 0 };
                    self.abi.encoding(
                        format_args!("v{version} {:?} of {count}", $record::OPCODE),
                        format_args!(
                            "struct ib_uverbs_cmd_hdr hdr; struct {} request; struct {} wr[{count}];
                             struct ib_uverbs_sge sge[{count}];",
                            c_name::<$record>(),
                            c_name::<$wr>()
                        ),
                        format_args!(
                            "{header} out.request.{} = 7; out.request.wqe_size = sizeof in;
                             out.request.wr_count = out.request.sge_count = {count};
                             for (int n = 1; n <= {count}; n++) {{
                                 out.wr[n - 1] = in; out.wr[n - 1].num_sge = 1;
                                 out.sge[n - 1] = (struct ib_uverbs_sge){{
                                     .addr = 0xadd0 + n, .length = 64 * n, .lkey = 0x100 + n }};
                             }}",
                            stringify!($handle)
                        ),
                        |wr: &$wr, buf| {
                            let wrs = &[$wr { num_sge: 1, ..*wr }; 2][..count];
                            let (encoder, sges) = (Encoder::new(version), &sges[..count]);
                            Some(encoder.$method(buf, 7, wrs, sges, RESPONSE).ok()?.len())
                        },
                        |bytes| {
                            let (post, wrs) = decode(version, &extras, bytes)?.$method().ok()?;
                            let seen = wrs.clone().flat_map(|(_, sges)| sges);
                            let sound = post.$handle == 7 && seen.eq(sges.into_iter().take(count));
                            wrs.last().map(|(wr, _)| wr).filter(|_| sound)
                        },
                    );
                }
            };
        }
        post!(PostSend "POST_SEND", post_send, qp_handle, SendWr);
        post!(PostRecv "POST_RECV", post_recv, qp_handle, RecvWr);
        post!(PostSrqRecv "POST_SRQ_RECV", post_srq_recv, srq_handle, RecvWr);
    }

    fn create_flow(&mut self) {
        let extras = extras(true, true);
        let size = size_of::<FlowSpecIpv4>() as u16;
        self.abi.encoding(
            "v6 CreateFlow",
            format_args!(
                "{EXTENDED_HEADERS} struct ib_uverbs_create_flow request;
                 struct ib_uverbs_flow_spec_ipv4 spec; __u8 driver[8];"
            ),
            format_args!(
                "out.spec = in; out.spec.size = out.request.flow_attr.size = sizeof in;
                 out.request.flow_attr.num_of_specs = 1; {}",
                ExtendedHeader("CREATE_FLOW", response_of::<CreateFlow>())
            ),
            |spec: &FlowSpecIpv4, buf| {
                let spec = FlowSpecIpv4 { hdr: FlowSpecHdr { size, ..spec.hdr }, ..*spec };
                let flow_attr = FlowAttr { size, num_of_specs: 1, ..FlowAttr::default() };
                let create = CreateFlow { flow_attr, ..CreateFlow::default() };
                encode(V6, &create, &Extras { tail: spec.as_bytes(), ..extras }, buf)
            },
            |bytes| {
                let (_, mut specs) = decode(V6, &extras, bytes)?.create_flow().ok()?;
                FlowSpecIpv4::read_from_bytes(specs.next()?.1).ok()
            },
        );
    }

    /// A table of one handle, which must be padded to a word.
    fn create_rwq_ind_table(&mut self) {
        let extras = extras(true, true);
        self.abi.encoding(
            "v6 ExCreateRwqIndTable",
            format_args!(
                "{EXTENDED_HEADERS} struct ib_uverbs_ex_create_rwq_ind_table request;
                 __u32 wq_handle, pad; __u8 driver[8];"
            ),
            format_args!(
                "out.wq_handle = in; {}",
                ExtendedHeader("CREATE_RWQ_IND_TBL", response_of::<ExCreateRwqIndTable>())
            ),
            |handle: &u32, buf| {
                let extras = Extras { tail: handle.as_bytes(), ..extras };
                encode(V6, &ExCreateRwqIndTable::default(), &extras, buf)
            },
            |bytes| decode(V6, &extras, bytes)?.create_rwq_ind_table().ok()?.1.next(),
        );
    }
}
