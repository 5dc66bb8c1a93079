//! The values behind the options.

use std::time::Duration;

use ib_verbs::{Error, ErrorKind, Result};

use crate::wire::{Content, FRAME_LENS, Terms, WINDOWS};

/// Each is documented at its setter in [`Options`](crate::Options).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) frame_len: usize,
    pub(crate) window: usize,
    pub(crate) max_message: usize,
    pub(crate) threads: Option<usize>,
    pub(crate) shared_receives: usize,
    pub(crate) max_connections: usize,
    pub(crate) backlog: usize,
    pub(crate) linger: Duration,
    pub(crate) remote_access: bool,
}

impl Settings {
    pub(crate) const DEFAULT: Self = Self {
        frame_len: 32 << 10,
        window: 8,
        max_message: 16 << 20,
        threads: None,
        shared_receives: 128,
        max_connections: 16_384,
        backlog: 128,
        linger: Duration::from_secs(10),
        remote_access: false,
    };

    /// What an end with these settings announces. It fails if any of them is out of bounds.
    pub(crate) fn terms(&self, content: Content) -> Result<Terms> {
        let within = |name, value: usize, (least, most): (u32, u32)| {
            u32::try_from(value).ok().filter(|it| (least..=most).contains(it)).ok_or_else(|| {
                let text =
                    format!("`Options::{name}` is {value}, but must be from {least} to {most}");
                Error::new(ErrorKind::InvalidInput, text)
            })
        };
        within("shared", self.threads.unwrap_or(1), (1, 1024))?;
        within("shared_receives", self.shared_receives, (2, 1 << 20))?;
        within("max_connections", self.max_connections, (1, 1 << 20))?;
        within("backlog", self.backlog, (1, 1 << 20))?;
        Ok(Terms {
            content,
            allows_remote_access: self.remote_access,
            window: within("window", self.window, (WINDOWS.0.into(), WINDOWS.1.into()))? as u16,
            frame_len: within("frame_len", self.frame_len, FRAME_LENS)?,
            max_message: within("max_message", self.max_message, (0, u32::MAX))?,
        })
    }
}
