//! The forms that requests had in old versions.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::AbiVersion::{self, V1, V2, V3, V5};
use super::{Command, Error, Extras, copy_prefix, read_padded};
use crate::abi::legacy::*;
use crate::abi::*;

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
