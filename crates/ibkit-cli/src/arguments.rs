//! What the commands' arguments have in common.

use std::time::Duration;

/// Checks the form of an argument that names a host and a port.
pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        _ if text.parse::<ibkit::cm::Address>().is_ok() => Ok(text.into()),
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected HOST:PORT, such as 192.0.2.1:18515"),
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    time.filter(|it| !it.is_zero()).ok_or("expected a positive number of seconds")
}

/// Exits with status 2.
pub(crate) fn wrong_usage(kind: clap::error::ErrorKind, text: &str) -> ! {
    clap::Error::raw(kind, format!("{text}\n")).exit()
}
