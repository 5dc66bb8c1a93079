//! How a case ends, and the comparisons that end it.

use std::fmt::{Debug, Display};
use std::panic::Location;
use std::thread;
use std::time::{Duration, Instant};

use ib_verbs::Error;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// The longest wait for something that must happen. It allows for a loaded or emulated machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// What a case, or a step of one, returns.
pub(crate) type Outcome<T = ()> = Result<T, Stop>;

/// Why a case did not pass.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stop {
    Failed(String),
    Skipped(String),
}

impl Stop {
    pub(crate) fn into_reason(self) -> String {
        let (Self::Failed(reason) | Self::Skipped(reason)) = self;
        reason
    }

    /// A failure at the caller's line.
    #[track_caller]
    pub(crate) fn mismatch(what: impl Display, expected: impl Display, seen: impl Display) -> Self {
        let at = Location::caller();
        Self::Failed(format!("{what}, at {at}\nexpected: {expected}\n    seen: {seen}"))
    }
}

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::mismatch("a call", "success", error)
    }
}

/// Fails unless the two values are equal.
#[track_caller]
pub(crate) fn same<T: PartialEq + Debug>(what: impl Display, seen: T, expected: T) -> Outcome {
    if seen == expected {
        return Ok(());
    }
    let (expected, seen) = (format!("{expected:?}"), format!("{seen:?}"));
    Err(Stop::mismatch(what, expected, seen))
}

/// Fails at the first byte that differs.
#[track_caller]
pub(crate) fn same_bytes(what: impl Display, seen: &[u8], expected: &[u8]) -> Outcome {
    if seen == expected {
        return Ok(());
    }
    same(format!("the length of {what}"), seen.len(), expected.len())?;
    let at = seen.iter().zip(expected).take_while(|(a, b)| a == b).count();
    same(format!("byte {at} of {what}"), seen[at], expected[at])
}

/// Fails unless the call ended with this errno, or succeeded where that is `None`.
#[track_caller]
pub(crate) fn gives<T>(
    what: impl Display,
    result: Result<T, impl Into<Error>>,
    expected: Option<Errno>,
) -> Outcome {
    let seen = result.err().map(Into::into);
    if seen.as_ref().map(Error::errno) == expected.map(|errno| Some(errno as i32)) {
        return Ok(());
    }
    let expected = expected.map_or("success".into(), |errno| format!("{errno:?}"));
    let seen = seen.map_or("success".into(), |error| {
        let errno = Errno::from_raw(error.errno().unwrap_or(0));
        format!("{errno:?} ({error})")
    });
    Err(Stop::mismatch(what, expected, seen))
}

/// Fails unless the call was refused with this errno.
#[track_caller]
pub(crate) fn refused<T>(
    what: impl Display,
    result: Result<T, impl Into<Error>>,
    errno: Errno,
) -> Outcome {
    gives(what, result, Some(errno))
}

/// Skips the case unless `met`.
pub(crate) fn needs(met: bool, otherwise: &str) -> Outcome {
    met.then_some(()).ok_or_else(|| Stop::Skipped(otherwise.into()))
}

/// Looks until `look` says that it is done or patience runs out, and returns what it saw last.
pub(crate) fn wait_for<T>(mut look: impl FnMut() -> Outcome<(bool, T)>) -> Outcome<T> {
    let start = Instant::now();
    loop {
        // Read before looking, so that a process that was held up still looks once more.
        let waited = start.elapsed();
        let (done, seen) = look()?;
        if done || waited > PATIENCE {
            return Ok(seen);
        }
        thread::sleep((waited / 4).min(Duration::from_millis(5)));
    }
}

/// Fails unless `look` comes to see `expected`.
#[track_caller]
pub(crate) fn eventually<T: PartialEq + Debug>(
    what: impl Display,
    expected: T,
    mut look: impl FnMut() -> Outcome<T>,
) -> Outcome {
    let seen = wait_for(|| look().map(|seen| (seen == expected, seen)))?;
    same(what, seen, expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(outcome: Outcome) -> String {
        outcome.unwrap_err().into_reason()
    }

    #[test]
    fn a_mismatch_shows_the_line_and_both_values() {
        let (line, text) = (line!(), text(same("the count", 3, 4)));
        assert!(text.starts_with(&format!("the count, at {}:{line}:", file!())));
        assert!(text.ends_with("\nexpected: 4\n    seen: 3"), "{text}");
    }

    #[test]
    fn bytes_differ_by_length_or_at_an_index() {
        assert!(text(same_bytes("it", b"ab", b"abc")).starts_with("the length of it"));
        assert!(text(same_bytes("it", b"abc", b"abd")).starts_with("byte 2 of it"));
    }

    #[test]
    fn only_the_right_errno_is_a_refusal() {
        let busy = || Err::<(), _>(Error::from_errno(Errno::EBUSY as i32));
        assert_eq!(refused("it", busy(), Errno::EBUSY), Ok(()));
        assert!(text(refused("it", busy(), Errno::EINVAL)).contains("seen: EBUSY"));
        assert!(text(gives("it", busy(), None)).contains("expected: success"));
        assert!(text(refused("it", Ok::<_, Error>(()), Errno::EBUSY)).contains("seen: success"));
    }
}
