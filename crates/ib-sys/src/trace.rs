//! Events of the control path, for the `tracing` crate.

/// Records an event for a `tracing` subscriber, if this crate's `tracing` feature is on.
///
/// It takes a level, fields and a message. A field is `name = value`, `name = %value` for
/// `Display`, or `name = ?value` for `Debug`. The target is the caller's module. The values are
/// evaluated only if a subscriber wants the event, and the caller needs no feature of its own.
///
/// ```
/// let (peer, reason) = ("192.0.2.1:7471", std::io::ErrorKind::TimedOut);
/// ib_sys::trace!(INFO, peer = %peer, reason = ?reason, attempts = 3, "gave up");
/// ```
///
/// | Level | For |
/// |---|---|
/// | `WARN` | a failure that no call returns, or returns only later |
/// | `INFO` | devices and connections |
/// | `DEBUG` | other objects, and their states |
/// | `TRACE` | what may come once for each request, such as a flush |
///
/// Keep it out of a post or a poll that succeeds. Keep it out of a forked child's use of inherited
/// objects too, since another thread may have held the subscriber's lock at the fork.
#[cfg(feature = "tracing")]
#[macro_export]
macro_rules! trace {
    ($level:ident, $($event:tt)+) => {
        $crate::tracing::event!($crate::tracing::Level::$level, $($event)+)
    };
}

/// Records an event for a `tracing` subscriber, if this crate's `tracing` feature is on. It is off,
/// so the values are checked and never evaluated.
#[cfg(not(feature = "tracing"))]
#[macro_export]
macro_rules! trace {
    ($level:ident, $($name:ident = $(%)? $(?)? $value:expr,)* $message:literal) => {
        if false {
            $(let _ = &$value;)*
        }
    };
}
