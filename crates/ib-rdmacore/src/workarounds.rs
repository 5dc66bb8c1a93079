//! How the drivers in rdma-core differ in what they take and in what they report.

use ib_provider::{Error, ErrorKind, Result};
use ib_provider::{Operation, SendRequest};
use ib_uverbs::abi::{DriverId, SendFlags, Sge};

/// What an empty scatter list points at. irdma and erdma read its first entry regardless.
static NO_BYTES: Sge = Sge { addr: 0, length: 0, lkey: 0 };

#[derive(Clone, Copy)]
pub(crate) struct Workarounds {
    pub(crate) driver: DriverId,
    pub(crate) iwarp: bool,
    pub(crate) atomics: bool,
    /// The most scatter entries in a read. siw and erdma would ignore the rest, and succeed.
    pub(crate) read_sges: usize,
}

impl Workarounds {
    /// A request's `sg_list` and `num_sge`. The kernel's scatter entries lie as the library's do,
    /// and no driver writes to them.
    #[inline]
    pub(crate) fn list(self, sges: &[Sge]) -> (usize, i32) {
        if sges.is_empty() {
            // siw refuses a receive with no entry, and gives such a read the entry that its slot
            // last held. Others take an entry of no bytes for one of 2 GiB.
            let count = self.driver == DriverId::SIW;
            return ((&raw const NO_BYTES).expose_provenance(), count.into());
        }
        (sges.as_ptr().expose_provenance(), sges.len() as i32)
    }

    /// The flags of a read. siw stalls for good at a fenced one. It has no atomics and its reads
    /// are answered in order, so the fence adds nothing there.
    #[inline]
    pub(crate) fn read_flags(self, flags: SendFlags) -> SendFlags {
        if self.driver == DriverId::SIW { flags.difference(SendFlags::FENCE) } else { flags }
    }

    /// Whether a post can succeed and yet blame a request: siw returns its doorbell's result.
    #[inline]
    pub(crate) fn hides_refusals(self) -> bool {
        self.driver == DriverId::SIW
    }

    /// Whether the driver can be trusted with `request`.
    #[inline]
    pub(crate) fn takes(self, request: &SendRequest<'_>) -> bool {
        match request.operation {
            Operation::Read(_) => request.sges.len() <= self.read_sges,
            // libmlx5's `set_data_ptr_seg_atomic` has 8 bytes written, whatever the entry's length.
            Operation::FetchAdd { .. } | Operation::CompareSwap { .. } => {
                self.driver != DriverId::MLX5
                    || request.sges.first().is_some_and(|it| it.length >= 8)
            }
            _ => true,
        }
    }

    /// Whether it can, needs no call of its own for `request`, and will need no [explanation](Self::explain).
    #[inline(always)]
    pub(crate) fn is_plain(self, request: &SendRequest<'_>) -> bool {
        let is_extension = request.immediate.is_some()
            || matches!(
                request.operation,
                Operation::FetchAdd { .. } | Operation::CompareSwap { .. }
            );
        self.takes(request)
            && !matches!(request.operation, Operation::Bind(_))
            && !(is_extension && self.iwarp)
    }

    /// Fails unless it [can](Self::takes).
    #[inline]
    pub(crate) fn check(self, request: &SendRequest<'_>) -> Result<()> {
        if !self.takes(request) {
            if !matches!(request.operation, Operation::Read(_)) {
                return Err(Error::invalid("an atomic's first segment must hold 8 bytes"));
            }
            let text = "the read has {} segments, but the device takes {}; post a read for each";
            let numbers = [request.sges.len() as u64, self.read_sges as u64];
            return Err(Error::with_numbers(ErrorKind::InvalidInput, text, numbers));
        }
        Ok(())
    }

    /// Whether an iWARP driver is known to refuse `request`. The protocol has atomics and writes
    /// with immediate data only as extensions, and sends with it not at all.
    pub(crate) fn lacks(self, request: &SendRequest<'_>) -> bool {
        self.iwarp
            && match request.operation {
                Operation::FetchAdd { .. } | Operation::CompareSwap { .. } => !self.atomics,
                _ if request.immediate.is_none() => false,
                Operation::Write(_) => self.driver == DriverId::SIW,
                _ => matches!(self.driver, DriverId::SIW | DriverId::CXGB4 | DriverId::IRDMA),
            }
    }

    /// Names what an iWARP driver has most likely refused `request` for.
    #[cold]
    pub(crate) fn explain(self, request: &SendRequest<'_>, error: Error) -> Error {
        let text = match (error.errno(), request.operation) {
            (Some(errno), _)
                if !self.iwarp || ![libc::EINVAL, libc::EOPNOTSUPP].contains(&errno) =>
            {
                return error;
            }
            (_, Operation::FetchAdd { .. } | Operation::CompareSwap { .. }) => {
                "this iWARP device has no atomics"
            }
            _ if request.immediate.is_some() => {
                "this iWARP device has no immediate data on such a request; put the number in a send"
            }
            _ => return error,
        };
        let errno = error.errno().unwrap_or(libc::EOPNOTSUPP);
        Error::new(ErrorKind::Unsupported, text).with_errno(errno).during("post the request")
    }

    /// How many completions a CQ surely holds. bnxt_re reports twice that, because it frees entries
    /// late. Only rxe's rounding is known to be all room.
    pub(crate) fn cq_entries(self, asked: u32, reported: i32) -> u32 {
        let reported = u32::try_from(reported).unwrap_or(0);
        if self.driver == DriverId::RXE { reported } else { reported.min(asked) }
    }
}
