//! The frames between the host and the agent in a guest. Both compile this file, so it uses only std.

use std::io::{self, Read, Write};

/// What a frame says about a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// To the agent: start it. The body is NUL-terminated fields: the user id, the directory,
    /// each `NAME=VALUE`, an empty field, the program and its arguments.
    Start,
    /// To the agent: kill its process group.
    Kill,
    /// To the host, once and for no job: the agent is listening.
    Ready,
    /// To the host: output.
    Stdout,
    /// To the host: error output.
    Stderr,
    /// To the host, last: its wait status, as four little-endian bytes.
    Exited,
    /// To the host, last: the errno for which it did not start, likewise.
    NotStarted,
}

const KINDS: [Kind; 7] = [
    Kind::Start,
    Kind::Kill,
    Kind::Ready,
    Kind::Stdout,
    Kind::Stderr,
    Kind::Exited,
    Kind::NotStarted,
];

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) job: u32,
    pub(crate) kind: Kind,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn write(mut to: impl Write, job: u32, kind: Kind, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let header = [job, kind as u32, length].map(u32::to_le_bytes);
    to.write_all(&[header.as_flattened(), body].concat())
}

pub(crate) fn read(mut from: impl Read) -> io::Result<Frame> {
    let mut header = [[0; 4]; 3];
    from.read_exact(header.as_flattened_mut())?;
    let [job, kind, length] = header.map(u32::from_le_bytes);
    let kind = *KINDS.get(kind as usize).ok_or(io::ErrorKind::InvalidData)?;
    let mut body = vec![0; length as usize];
    from.read_exact(&mut body)?;
    Ok(Frame { job, kind, body })
}
