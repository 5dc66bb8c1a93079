//! Checking work requests before a provider sees them.

use ib_provider::{Error, Refusal};

/// Posts the requests before the first that `check` faults, and reports whichever stops first.
#[inline(always)]
pub(super) fn post_checked<R>(
    requests: &[R],
    check: impl Fn(&R) -> Result<(), Error>,
    post: impl FnOnce(&[R]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let (accepted, fault) = 'checks: {
        for (accepted, request) in requests.iter().enumerate() {
            if let Err(error) = check(request) {
                break 'checks (accepted, Some(error));
            }
        }
        (requests.len(), None)
    };
    if accepted > 0 {
        post(&requests[..accepted])?;
    }
    fault.map_or(Ok(()), |error| Err(Refusal { accepted, error }))
}

#[inline]
pub(crate) fn check_sge_count(count: usize, limit: u32) -> Result<(), Error> {
    if count > limit as usize {
        let text = "the request has {} segments, but the queue takes {}";
        return Err(Error::out_of_bounds(text, count, limit as usize));
    }
    Ok(())
}
