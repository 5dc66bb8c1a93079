//! The table of commands, and how they differ between versions.

use core::fmt::Debug;
use core::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::AbiVersion::{self, V1, V2, V3, V4, V5, V6};
use super::{Error, Extras, copy_prefix, read_padded};
use crate::abi::legacy::*;
use crate::abi::*;

/// The request record of a command.
pub trait Command:
    Copy + Debug + Default + FromBytes + IntoBytes + Immutable + KnownLayout + Translate
{
    /// Which command it is.
    const OPCODE: Opcode;
    /// The core response, or `()` if there is none.
    type Response: Copy + Debug + Default + FromBytes + IntoBytes + Immutable + KnownLayout;
}

/// How a request differs from today's record in old versions. It also seals [`Command`].
#[allow(unreachable_pub, reason = "a public trait's bound must be public")]
pub trait Translate: FromBytes + IntoBytes + Immutable {
    /// Fills `out`, which has the length of the request in `version`.
    #[inline]
    fn write(
        &self,
        _version: AbiVersion,
        _extras: &Extras<'_>,
        out: &mut [u8],
    ) -> Result<(), Error> {
        copy_prefix(out, self.as_bytes());
        Ok(())
    }

    /// Reads the request as `version` has it.
    #[inline]
    fn read(_version: AbiVersion, bytes: &[u8]) -> Self
    where
        Self: Sized,
    {
        read_padded(bytes)
    }

    /// Supplies what the response lacks in `version`. Every old response is a prefix of today's.
    #[inline]
    fn complete(&self, _version: AbiVersion, _response: &mut <Self as Command>::Response)
    where
        Self: Command,
    {
    }

    /// The bytes that the device writes after the response record.
    #[inline]
    fn response_tail_len(&self) -> usize {
        0
    }
}

/// The lengths of a command in one version, as the kernel's table of handlers has them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lengths {
    pub request: usize,
    pub response: usize,
    /// An extended command may stop short of its record, as older clients do.
    pub min_request: usize,
    pub min_response: usize,
    /// Whether what follows the records is the driver's.
    pub driver_data: bool,
    /// The offset of the response's `response_length`, if it has one.
    pub length_field: Option<usize>,
}

impl Lengths {
    const fn plain(request: usize, response: usize, driver_data: bool) -> Self {
        Self {
            request,
            response,
            min_request: request,
            min_response: response,
            driver_data,
            length_field: None,
        }
    }
}

/// Each row gives a command's record, its response and its number: in `plain`, from version 3 on
/// and then before it. There a last `driver` says that driver data may follow. In `extended` it
/// always may, and the row ends with the shortest request and response that Linux takes.
macro_rules! commands {
    (
        plain {$(
            $plain:ident -> $plain_resp:ty = $($cmd:ident)?, $($old:ident)? $(, $driver:ident)?;
        )*}
        extended {$(
            $ex:ident -> $ex_resp:ty =
                $ex_cmd:ident, $min_req:expr, $min_resp:expr $(, $field:ident)?;
        )*}
    ) => {
        /// A command that Linux has a handler for, named as its request record is, whatever its
        /// number in a version.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Opcode {
            $(#[doc = concat!("The plain command [`", stringify!($plain), "`].")] $plain,)*
            $(#[doc = concat!("The extended command [`", stringify!($ex), "`].")] $ex,)*
        }

        impl Opcode {
            /// Every command.
            pub const ALL: &[Self] = &[$(Self::$plain,)* $(Self::$ex,)*];

            /// Whether it has the second header and counts in 8-byte words.
            #[inline]
            pub const fn is_extended(self) -> bool {
                matches!(self, $(Self::$ex)|*)
            }

            /// The header's `command` field for it in `version`, if that version has it.
            #[inline]
            pub const fn code(self, version: AbiVersion) -> Option<u32> {
                if !self.is_old_enough_for(version) {
                    return None;
                }
                match (self, version.has_completion_channels()) {
                    $($((Self::$plain, true) => Some(Cmd::$cmd.0),)?)*
                    $($((Self::$plain, false) => Some(CmdV2::$old.0),)?)*
                    $((Self::$ex, true) => Some(ExCmd::$ex_cmd.0 | CMD_FLAG_EXTENDED),)*
                    _ => None,
                }
            }

            /// The command that a header's `command` field names in `version`.
            #[inline]
            pub const fn from_code(code: u32, version: AbiVersion) -> Option<Self> {
                let opcode = if code & CMD_FLAG_EXTENDED != 0 {
                    match ExCmd(code & !CMD_FLAG_EXTENDED) {
                        $(ExCmd::$ex_cmd => Self::$ex,)*
                        _ => return None,
                    }
                } else if version.has_completion_channels() {
                    match Cmd(code) {
                        $($(Cmd::$cmd => Self::$plain,)?)*
                        _ => return None,
                    }
                } else {
                    match CmdV2(code) {
                        $($(CmdV2::$old => Self::$plain,)?)*
                        _ => return None,
                    }
                };
                if opcode.is_old_enough_for(version) { Some(opcode) } else { None }
            }
        }

        /// The lengths in version 6, by opcode.
        const LENGTHS: &[Lengths] = &[
            $(Lengths::plain(
                size_of::<$plain>(),
                size_of::<$plain_resp>(),
                commands!(@present $($driver)?),
            ),)*
            $(Lengths {
                request: size_of::<$ex>(),
                response: size_of::<$ex_resp>(),
                min_request: $min_req,
                min_response: $min_resp,
                driver_data: true,
                length_field: commands!(@offset $ex_resp $(, $field)?),
            },)*
        ];

        $(commands!(@impl $plain, $plain_resp);)*
        $(commands!(@impl $ex, $ex_resp);)*
    };
    (@impl $request:ident, $response:ty) => {
        impl Command for $request {
            const OPCODE: Opcode = Opcode::$request;
            type Response = $response;
        }
    };
    (@present) => { false };
    (@present driver) => { true };
    (@offset $record:ty) => { None };
    (@offset $record:ty, $field:ident) => { Some(offset_of!($record, $field)) };
}

commands! {
    plain {
        GetContext -> GetContextResp = GET_CONTEXT, GET_CONTEXT, driver;
        QueryDevice -> QueryDeviceResp = QUERY_DEVICE, QUERY_DEVICE;
        QueryPort -> QueryPortResp = QUERY_PORT, QUERY_PORT;
        AllocPd -> AllocPdResp = ALLOC_PD, ALLOC_PD, driver;
        DeallocPd -> () = DEALLOC_PD, DEALLOC_PD;
        CreateAh -> CreateAhResp = CREATE_AH, CREATE_AH, driver;
        DestroyAh -> () = DESTROY_AH, DESTROY_AH;
        RegMr -> RegMrResp = REG_MR, REG_MR, driver;
        ReregMr -> ReregMrResp = REREG_MR, REREG_MR, driver;
        DeregMr -> () = DEREG_MR, DEREG_MR;
        AllocMw -> AllocMwResp = ALLOC_MW, ALLOC_MW, driver;
        DeallocMw -> () = DEALLOC_MW, DEALLOC_MW;
        CreateCompChannel -> CreateCompChannelResp = CREATE_COMP_CHANNEL, ;
        CreateCq -> CreateCqResp = CREATE_CQ, CREATE_CQ, driver;
        ResizeCq -> ResizeCqResp = RESIZE_CQ, RESIZE_CQ, driver;
        DestroyCq -> DestroyCqResp = DESTROY_CQ, DESTROY_CQ;
        PollCq -> PollCqResp = POLL_CQ, POLL_CQ;
        ReqNotifyCq -> () = REQ_NOTIFY_CQ, REQ_NOTIFY_CQ;
        CreateQp -> CreateQpResp = CREATE_QP, CREATE_QP, driver;
        QueryQp -> QueryQpResp = QUERY_QP, QUERY_QP;
        ModifyQp -> () = MODIFY_QP, MODIFY_QP;
        DestroyQp -> DestroyQpResp = DESTROY_QP, DESTROY_QP;
        PostSend -> PostSendResp = POST_SEND, POST_SEND;
        PostRecv -> PostRecvResp = POST_RECV, POST_RECV;
        AttachMcast -> () = ATTACH_MCAST, ATTACH_MCAST;
        DetachMcast -> () = DETACH_MCAST, DETACH_MCAST;
        CreateSrq -> CreateSrqResp = CREATE_SRQ, CREATE_SRQ, driver;
        ModifySrq -> () = MODIFY_SRQ, MODIFY_SRQ, driver;
        QuerySrq -> QuerySrqResp = QUERY_SRQ, QUERY_SRQ;
        DestroySrq -> DestroySrqResp = DESTROY_SRQ, DESTROY_SRQ;
        PostSrqRecv -> PostSrqRecvResp = POST_SRQ_RECV, POST_SRQ_RECV;
        OpenXrcd -> OpenXrcdResp = OPEN_XRCD, , driver;
        CloseXrcd -> () = CLOSE_XRCD, ;
        CreateXsrq -> CreateSrqResp = CREATE_XSRQ, , driver;
        OpenQp -> CreateQpResp = OPEN_QP, , driver;
        QueryParamsV2 -> QueryParamsRespV2 = , QUERY_PARAMS;
        QueryGidV2 -> QueryGidRespV2 = , QUERY_GID;
        QueryPkeyV2 -> QueryPkeyRespV2 = , QUERY_PKEY;
    }
    extended {
        ExQueryDevice -> ExQueryDeviceResp = QUERY_DEVICE, 8, 184, response_length;
        ExCreateCq -> ExCreateCqResp = CREATE_CQ, 32, 16, response_length;
        ExCreateQp -> ExCreateQpResp = CREATE_QP, 52, 40, response_length;
        ExModifyQp -> ExModifyQpResp = MODIFY_QP, 112, 8, response_length;
        CreateFlow -> CreateFlowResp = CREATE_FLOW, 24, 8;
        DestroyFlow -> () = DESTROY_FLOW, 8, 0;
        ExCreateWq -> ExCreateWqResp = CREATE_WQ, 32, 24, response_length;
        ExModifyWq -> () = MODIFY_WQ, 16, 0;
        ExDestroyWq -> ExDestroyWqResp = DESTROY_WQ, 8, 16, response_length;
        ExCreateRwqIndTable -> ExCreateRwqIndTableResp = CREATE_RWQ_IND_TBL, 8, 16, response_length;
        ExDestroyRwqIndTable -> () = DESTROY_RWQ_IND_TBL, 8, 0;
        ExModifyCq -> () = MODIFY_CQ, 16, 0;
    }
}

impl Opcode {
    #[inline]
    const fn is_old_enough_for(self, version: AbiVersion) -> bool {
        let xrc =
            matches!(self, Self::OpenXrcd | Self::CloseXrcd | Self::CreateXsrq | Self::OpenQp);
        matches!(version, V6) || !(xrc || self.is_extended())
    }

    #[inline]
    pub(super) const fn lengths(self, version: AbiVersion) -> Lengths {
        let today = LENGTHS[self as usize];
        let (request, response) = match (version, self) {
            (V6, _) => return today,
            (V1, Self::DestroyCq) => (size_of::<DestroyCqV1>(), 0),
            (V1, Self::DestroyQp) => (size_of::<DestroyQpV1>(), 0),
            (V1, Self::DestroySrq) => (size_of::<DestroySrqV1>(), 0),
            (V1 | V2, Self::GetContext) => (size_of::<GetContextV2>(), today.response),
            (V1 | V2, Self::CreateCq) => (size_of::<CreateCqV2>(), today.response),
            (V1 | V2 | V3, Self::ModifySrq) => (size_of::<ModifySrqV3>(), 0),
            (V1 | V2 | V3, Self::CreateQp) => (today.request, size_of::<CreateQpRespV3>()),
            (V4, Self::CreateQp) => (today.request, size_of::<CreateQpRespV4>()),
            (_, Self::CreateSrq) => (today.request, size_of::<CreateSrqRespV5>()),
            _ => return today,
        };
        Lengths::plain(request, response, today.driver_data)
    }
}

macro_rules! unchanged {
    ($($request:ty),*) => { $(impl Translate for $request {})* };
}

unchanged! {
    QueryDevice, QueryPort, AllocPd, DeallocPd, CreateAh, DestroyAh, RegMr, ReregMr, DeregMr,
    AllocMw, DeallocMw, CreateCompChannel, ResizeCq, ReqNotifyCq, QueryQp, ModifyQp, PostSend,
    PostRecv, AttachMcast, DetachMcast, QuerySrq, PostSrqRecv, OpenXrcd, CloseXrcd, CreateXsrq,
    OpenQp, QueryParamsV2, QueryGidV2, QueryPkeyV2, ExQueryDevice, ExCreateCq, ExCreateQp,
    ExModifyQp, CreateFlow, DestroyFlow, ExCreateWq, ExModifyWq, ExDestroyWq, ExCreateRwqIndTable,
    ExDestroyRwqIndTable, ExModifyCq
}

macro_rules! destroy {
    ($($request:ident, $old:ident, $handle:ident;)*) => {$(
        impl Translate for $request {
            fn write(
                &self,
                version: AbiVersion,
                _: &Extras<'_>,
                out: &mut [u8],
            ) -> Result<(), Error> {
                let old = $old { $handle: self.$handle };
                copy_prefix(out, if version == V1 { old.as_bytes() } else { self.as_bytes() });
                Ok(())
            }

            fn read(version: AbiVersion, bytes: &[u8]) -> Self {
                match version {
                    V1 => Self { $handle: read_padded::<$old>(bytes).$handle, ..Self::default() },
                    _ => read_padded(bytes),
                }
            }
        }
    )*};
}

destroy! {
    DestroyCq, DestroyCqV1, cq_handle;
    DestroyQp, DestroyQpV1, qp_handle;
    DestroySrq, DestroySrqV1, srq_handle;
}

impl Translate for GetContext {
    fn write(&self, version: AbiVersion, extras: &Extras<'_>, out: &mut [u8]) -> Result<(), Error> {
        if version <= V2 && extras.completion_fd == 0 {
            return Err(Error::InvalidField {
                opcode: Self::OPCODE,
                field: "completion_fd",
                value: 0,
            });
        }
        // Today's record is the start of the old one.
        copy_prefix(
            out,
            GetContextV2 { response: self.response, cq_fd_tab: extras.completion_fd }.as_bytes(),
        );
        Ok(())
    }

    fn complete(&self, version: AbiVersion, response: &mut GetContextResp) {
        if version <= V2 {
            response.num_comp_vectors = 1;
        }
    }
}

impl Translate for CreateCq {
    fn write(&self, version: AbiVersion, _: &Extras<'_>, out: &mut [u8]) -> Result<(), Error> {
        let Self { response, user_handle, cqe, .. } = *self;
        let old = CreateCqV2 { response, user_handle, cqe, event_handler: self.comp_vector };
        copy_prefix(out, if version <= V2 { old.as_bytes() } else { self.as_bytes() });
        Ok(())
    }

    fn read(version: AbiVersion, bytes: &[u8]) -> Self {
        if version > V2 {
            return read_padded(bytes);
        }
        let CreateCqV2 { response, user_handle, cqe, event_handler } = read_padded(bytes);
        Self {
            response,
            user_handle,
            cqe,
            comp_vector: event_handler,
            comp_channel: -1,
            reserved: 0,
        }
    }
}

impl Translate for ModifySrq {
    fn write(&self, version: AbiVersion, _: &Extras<'_>, out: &mut [u8]) -> Result<(), Error> {
        let Self { srq_handle, attr_mask, max_wr, srq_limit } = *self;
        let old =
            ModifySrqV3 { srq_handle, attr_mask, max_wr, srq_limit, ..ModifySrqV3::default() };
        copy_prefix(out, if version <= V3 { old.as_bytes() } else { self.as_bytes() });
        Ok(())
    }

    fn read(version: AbiVersion, bytes: &[u8]) -> Self {
        if version > V3 {
            return read_padded(bytes);
        }
        let ModifySrqV3 { srq_handle, attr_mask, max_wr, srq_limit, .. } = read_padded(bytes);
        Self { srq_handle, attr_mask, max_wr, srq_limit }
    }
}

impl Translate for CreateQp {
    fn complete(&self, version: AbiVersion, response: &mut CreateQpResp) {
        if version <= V3 {
            let Self {
                max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data, ..
            } = *self;
            *response = CreateQpResp {
                max_send_wr,
                max_recv_wr,
                max_send_sge,
                max_recv_sge,
                max_inline_data,
                ..*response
            };
        }
    }
}

impl Translate for CreateSrq {
    fn complete(&self, version: AbiVersion, response: &mut CreateSrqResp) {
        if version <= V5 {
            (response.max_wr, response.max_sge) = (self.max_wr, self.max_sge);
        }
    }
}

impl Translate for PollCq {
    #[inline]
    fn response_tail_len(&self) -> usize {
        (self.ne as usize).saturating_mul(size_of::<Wc>())
    }
}
