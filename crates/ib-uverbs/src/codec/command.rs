//! The table of commands, with their lengths in each version.

use core::fmt::Debug;
use core::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::AbiVersion::{self, V1, V2, V3, V4, V6};
use super::translate::Translate;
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
