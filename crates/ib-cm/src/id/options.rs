//! An id's options.

use std::sync::atomic::Ordering::Relaxed;

use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::IntoBytes;

use super::handle::{Id, out_of_order};
use crate::abi::{IdOption, OptionLevel};

impl Id {
    /// Sets the type of service, before the route is resolved or it listens. RoCE puts it in the
    /// IP header, and InfiniBand asks for a path of that class.
    ///
    /// # Errors
    ///
    /// Only what [any call](Self#errors) can give.
    #[doc(alias = "rdma_set_option")]
    #[doc(alias = "RDMA_OPTION_ID_TOS")]
    pub fn set_tos(&self, tos: u8) -> Result<()> {
        self.set(IdOption::TOS, &[tos], "").inspect(|()| self.has_tos.store(true, Relaxed))
    }

    /// Lets it share its port with other ids that say the same, while none of them listens.
    ///
    /// # Errors
    ///
    /// `InvalidState` if it listens, or to turn this off once it is bound.
    #[doc(alias = "RDMA_OPTION_ID_REUSEADDR")]
    pub fn set_reuse_address(&self, reuse: bool) -> Result<()> {
        self.set(IdOption::REUSEADDR, i32::from(reuse).as_bytes(), "that comes before the bind")
    }

    /// Says whether, on the IPv6 wildcard, it takes only IPv6.
    ///
    /// # Errors
    ///
    /// `InvalidState` once it listens or has resolved an address.
    #[doc(alias = "RDMA_OPTION_ID_AFONLY")]
    pub fn set_only_v6(&self, only: bool) -> Result<()> {
        self.set(IdOption::AFONLY, i32::from(only).as_bytes(), "that comes before listening")
    }

    /// Sets its queue pair's wait for an acknowledgement: 4.096 µs × 2<sup>`exponent`</sup>.
    ///
    /// # Errors
    ///
    /// `InvalidInput` above 31, and `InvalidState` for an id that is not for reliable connections.
    #[doc(alias = "RDMA_OPTION_ID_ACK_TIMEOUT")]
    pub fn set_ack_timeout(&self, exponent: u8) -> Result<()> {
        if exponent > 31 {
            let text = "the ACK timeout's exponent is {}, but at most {}";
            return Err(Error::with_numbers(ErrorKind::InvalidInput, text, [exponent.into(), 31]));
        }
        self.set(
            IdOption::ACK_TIMEOUT,
            &[exponent],
            "only a reliable connection has an ACK timeout",
        )
    }

    fn set(&self, option: IdOption, value: &[u8], order: &'static str) -> Result<()> {
        let set = self.channel.set_option(self.handle, OptionLevel::ID, option.0, value);
        set.map_err(|error| out_of_order(error, "set the option", order))
    }
}
