//! The wire format, at version 1. `docs/streams.md` specifies it.

use ib_verbs::{Error, ErrorKind, Result};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 4] = *b"IBST";
const VERSION: u8 = 1;

/// The bounds on what an end may announce.
pub(crate) const WINDOWS: (u16, u16) = (4, 4096);
pub(crate) const FRAME_LENS: (u32, u32) = (64, 16 << 20);

/// How many frames that use no credit can be on their way to one end: two that only return
/// credits, since each returns at least half a window, a shutdown and a close.
pub(crate) const CONTROL_FRAMES: u32 = 4;

/// What a connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Bytes = 0,
    Messages = 1,
}

/// What an end takes from its peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) content: Content,
    pub(crate) allows_remote_access: bool,
    /// In frames.
    pub(crate) window: u16,
    /// Without the trailer.
    pub(crate) frame_len: u32,
    pub(crate) max_message: u32,
}

/// The private data of a request and of an acceptance.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Hello {
    magic: [u8; 4],
    version: u8,
    flags: u8,
    window: U16,
    frame_len: U32,
    max_message: U32,
}

impl Terms {
    /// The fewest credits that a frame returns if it does nothing else.
    pub(crate) fn threshold(self) -> u16 {
        self.window.div_ceil(2)
    }

    pub(crate) fn to_bytes(self) -> [u8; size_of::<Hello>()] {
        zerocopy::transmute!(Hello {
            magic: MAGIC,
            version: VERSION,
            flags: self.content as u8 | u8::from(self.allows_remote_access) << 1,
            window: self.window.into(),
            frame_len: self.frame_len.into(),
            max_message: self.max_message.into(),
        })
    }

    /// Reads the terms of a peer that must carry `content`.
    pub(crate) fn from_bytes(private_data: &[u8], content: Content) -> Result<Self, Refusal> {
        let (hello, _) = Hello::ref_from_prefix(private_data).map_err(|_| Refusal::Foreign)?;
        let (window, frame_len) = (hello.window.get(), hello.frame_len.get());
        if hello.magic != MAGIC {
            Err(Refusal::Foreign)
        } else if hello.version != VERSION {
            Err(Refusal::Version(hello.version))
        } else if hello.flags & 1 != content as u8 {
            Err(Refusal::Content)
        } else if !(WINDOWS.0..=WINDOWS.1).contains(&window)
            || !(FRAME_LENS.0..=FRAME_LENS.1).contains(&frame_len)
        {
            Err(Refusal::Terms)
        } else {
            let (allows_remote_access, max_message) =
                (hello.flags & 2 != 0, hello.max_message.get());
            Ok(Self { content, allows_remote_access, window, frame_len, max_message })
        }
    }
}

/// Why two ends do not connect. A listener's rejection carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Foreign,
    /// With the other end's version.
    Version(u8),
    Content,
    Terms,
    Full,
    Resources,
}

impl Refusal {
    fn all(version: u8) -> [Self; 6] {
        [
            Self::Foreign,
            Self::Version(version),
            Self::Content,
            Self::Terms,
            Self::Full,
            Self::Resources,
        ]
    }

    pub(crate) fn to_bytes(self) -> [u8; 6] {
        let reason = match self {
            Self::Foreign => 1,
            Self::Version(_) => 2,
            Self::Content => 3,
            Self::Terms => 4,
            Self::Full => 5,
            Self::Resources => 6,
        };
        [MAGIC[0], MAGIC[1], MAGIC[2], MAGIC[3], VERSION, reason]
    }

    pub(crate) fn from_bytes(private_data: &[u8]) -> Option<Self> {
        let &[version, reason, ..] = private_data.strip_prefix(&MAGIC)? else { return None };
        Self::all(version).into_iter().find(|it| it.to_bytes()[5] == reason)
    }

    pub(crate) fn error(self) -> Error {
        let text = match self {
            Self::Foreign => "the peer does not speak ib-stream's protocol".into(),
            Self::Version(other) => format!(
                "the peer speaks version {other} of ib-stream's protocol, and this end {VERSION}"
            ),
            Self::Content => "one end is a byte stream, and the other a message connection".into(),
            Self::Terms => "a window or a frame's length is out of the protocol's bounds".into(),
            Self::Full => "the listener has reached its `Options::max_connections`".into(),
            Self::Resources => "the listener cannot make the queues; its `accept` says why".into(),
        };
        let is_busy = matches!(self, Self::Full | Self::Resources);
        Error::new(if is_busy { ErrorKind::Rejected } else { ErrorKind::Protocol }, text)
    }
}

/// The error for a peer that has done `what` the protocol forbids.
pub(crate) fn breach(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("the peer has broken the protocol: {what}"))
}

/// What a frame does, apart from returning credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Credits = 0,
    /// Bytes of a stream, or a part of a message that is not its last.
    Data = 1,
    EndOfMessage = 2,
    /// The sender writes no more.
    Shutdown = 3,
    /// The sender neither writes nor reads any more, and waits to be disconnected.
    Close = 4,
}

/// The end of each frame. It follows the payload, so that the payload is aligned.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Trailer {
    credits: U16,
    kind: u8,
    reserved: u8,
}

impl Trailer {
    pub(crate) const LEN: usize = size_of::<Self>();

    pub(crate) fn to_bytes(kind: Kind, credits: u16) -> [u8; Self::LEN] {
        zerocopy::transmute!(Self { credits: credits.into(), kind: kind as u8, reserved: 0 })
    }

    /// A frame's kind, its credits and the length of its payload.
    pub(crate) fn parse(frame: &[u8]) -> Option<(Kind, u16, usize)> {
        use Kind::*;
        let (payload, trailer) = Self::ref_from_suffix(frame).ok()?;
        let kind =
            *[Credits, Data, EndOfMessage, Shutdown, Close].get(usize::from(trailer.kind))?;
        Some((kind, trailer.credits.get(), payload.len()))
    }
}
