//! The queue pair state table: which moves exist, and which attributes each one takes.
//!
//! It gives the same answers as the kernel's `ib_modify_qp_is_ok` for RC, UC and UD.

use core::fmt;

use crate::abi::{QpAttrMask as Mask, QpState, QpType};

/// Why a state change is not allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransitionError {
    /// There is no such move.
    Illegal {
        /// The state now.
        from: QpState,
        /// The state asked for.
        to: QpState,
    },
    /// The move needs these attributes too.
    Missing(Mask),
    /// The move does not take these attributes.
    Unexpected(Mask),
}

impl fmt::Display for TransitionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, mask) = match self {
            Self::Illegal { from, to } => {
                return write!(f, "a queue pair cannot move from {from:?} to {to:?}");
            }
            Self::Missing(mask) => ("this move also needs ", mask),
            Self::Unexpected(mask) => ("this move does not take ", mask),
        };
        f.write_str(text)?;
        bitflags::parser::to_writer(mask, f)
    }
}

impl core::error::Error for TransitionError {}

/// Checks that a queue pair of type `kind` may move between two states with the attributes in `mask`.
///
/// ```
/// use ib_uverbs::abi::{QpAttrMask, QpState, QpType};
/// use ib_uverbs::state::{TransitionError, check};
///
/// let start = |mask| check(QpType::UD, QpState::RTR, QpState::RTS, mask);
/// assert_eq!(start(QpAttrMask::STATE), Err(TransitionError::Missing(QpAttrMask::SQ_PSN)));
/// assert_eq!(start(QpAttrMask::STATE | QpAttrMask::SQ_PSN), Ok(()));
/// ```
///
/// # Errors
///
/// The first that applies of [`TransitionError::Illegal`], [`TransitionError::Missing`] and
/// [`TransitionError::Unexpected`]. Linux gives `EINVAL` for each.
#[doc(alias = "ib_modify_qp_is_ok")]
pub fn check(kind: QpType, from: QpState, to: QpState, mask: Mask) -> Result<(), TransitionError> {
    let (required, optional) = rule(kind, from, to).ok_or(TransitionError::Illegal { from, to })?;
    let missing = required.difference(mask);
    let unexpected = mask.difference(required | optional | Mask::STATE);
    if !missing.is_empty() {
        Err(TransitionError::Missing(missing))
    } else if !unexpected.is_empty() {
        Err(TransitionError::Unexpected(unexpected))
    } else {
        Ok(())
    }
}

/// The required and the optional attributes of a move, if it exists.
fn rule(kind: QpType, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    use QpState as S;

    let none = Mask::empty();
    let only = |applies: bool, mask: Mask| if applies { mask } else { none };
    let datagram = |mask| only(kind == QpType::UD, mask);
    let connected = |mask| only(kind != QpType::UD, mask);
    let reliable = |mask| only(kind == QpType::RC, mask);

    let rights = datagram(Mask::QKEY) | connected(Mask::ACCESS_FLAGS);
    let initial = Mask::PKEY_INDEX | Mask::PORT | rights;
    let responder = reliable(Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER);
    let requester =
        reliable(Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC);
    let migration = connected(Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let while_sending = Mask::CUR_STATE | rights | migration | reliable(Mask::MIN_RNR_TIMER);

    Some(match (from, to) {
        (S::RESET, S::ERR) => return None,
        (_, S::RESET | S::ERR) if from.0 <= S::ERR.0 => (none, none),
        (S::RESET, S::INIT) => (initial, none),
        (S::INIT, S::INIT) => (none, initial),
        (S::INIT, S::RTR) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN) | responder,
            Mask::PKEY_INDEX | rights | connected(Mask::ALT_PATH),
        ),
        (S::RTR, S::RTS) => (Mask::SQ_PSN | requester, while_sending),
        (S::RTS | S::SQD, S::RTS) => (none, while_sending),
        (S::RTS, S::SQD) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (S::SQD, S::SQD) => {
            let path = connected(Mask::AV) | reliable(Mask::PORT) | migration;
            (none, Mask::PKEY_INDEX | rights | path | responder | requester)
        }
        (S::SQE, S::RTS) => (none, only(kind != QpType::RC, Mask::CUR_STATE | rights)),
        _ => return None,
    })
}
