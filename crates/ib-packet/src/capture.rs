//! Files of captured frames.

use std::fs::File;
use std::io::{self, Chain, Cursor, ErrorKind, Read};
use std::path::Path;
use std::time::Duration;
use std::{error, fmt};

use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::error::Result;
use crate::link::LinkType;
use crate::packet::Packet;

/// A reader of a pcap or pcapng file, such as `tcpdump`, `dumpcap` and `ibdump` write.
///
/// ```
/// use ib_packet::Capture;
///
/// let mut capture = Capture::open("examples/rping.pcap")?;
/// let mut written = 0;
/// while let Some(frame) = capture.next_frame()? {
///     let write = frame.packet()?.filter(|packet| packet.reth.is_some());
///     written += write.map_or(0, |packet| packet.payload_len);
/// }
/// assert_eq!(written, 64);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Capture<R: Read = File> {
    /// None after an error, which a reader would repeat for ever.
    format: Option<Format<Chain<Cursor<[u8; 4]>, R>>>,
    frames: u64,
    data: Vec<u8>,
}

enum Format<R: Read> {
    Pcap(PcapReader<R>),
    PcapNg(PcapNgReader<R>),
}

/// A frame of a [`Capture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Its place in the file, from 1.
    pub number: u64,
    /// When it was captured, since 1970. It is zero if the file does not say.
    pub time: Duration,
    /// What its bytes start with.
    pub link: LinkType,
    /// Its bytes.
    pub data: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The packet in it, or `None` if it holds something else.
    ///
    /// # Errors
    ///
    /// As [`Packet::parse`].
    pub fn packet(&self) -> Result<Option<Packet<'a>>> {
        Packet::parse(self.link, self.data)
    }
}

impl Capture {
    /// Opens a file.
    ///
    /// # Errors
    ///
    /// As [`File::open`] and [`new`](Self::new), with the path in the message.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let named = |it: io::Error| io::Error::new(it.kind(), format!("{}: {it}", path.display()));
        File::open(path).and_then(Self::new).map_err(named)
    }
}

impl<R: Read> Capture<R> {
    /// Reads from anything, such as a pipe, and tells the format from its first bytes.
    ///
    /// # Errors
    ///
    /// `InvalidData` if it is neither pcap nor pcapng, and otherwise as
    /// [`next_frame`](Self::next_frame).
    pub fn new(mut reader: R) -> io::Result<Self> {
        let unknown = || io::Error::new(ErrorKind::InvalidData, "this is no pcap or pcapng file");
        let mut magic = [0; 4];
        match reader.read_exact(&mut magic) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(unknown()),
            other => other?,
        }
        let reader = Cursor::new(magic).chain(reader);
        let format = match magic {
            [0x0a, 0x0d, 0x0d, 0x0a] => {
                Format::PcapNg(PcapNgReader::new(reader).map_err(io_error)?)
            }
            [0xa1, 0xb2, ..] | [.., 0xb2, 0xa1] => {
                Format::Pcap(PcapReader::new(reader).map_err(io_error)?)
            }
            _ => return Err(unknown()),
        };
        Ok(Self { format: Some(format), frames: 0, data: Vec::new() })
    }

    /// The next frame, or `None` at the end and after an error.
    ///
    /// # Errors
    ///
    /// `UnexpectedEof` if the file ends within a record, `InvalidData` if one is malformed, and
    /// those of the reader.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame<'_>>> {
        let Some(format) = &mut self.format else { return Ok(None) };
        let next = format.next(&mut self.data).inspect_err(|_| self.format = None)?;
        Ok(next.map(|(link, time)| {
            self.frames += 1;
            Frame { number: self.frames, time, link, data: &self.data }
        }))
    }
}

impl<R: Read> Format<R> {
    /// Puts the next frame in `data`.
    fn next(&mut self, data: &mut Vec<u8>) -> io::Result<Option<(LinkType, Duration)>> {
        data.clear();
        match self {
            Self::Pcap(reader) => {
                let header = reader.header();
                let Some(raw) = reader.next_raw_packet() else { return Ok(None) };
                let raw = raw.map_err(io_error)?;
                let tick = match header.ts_resolution {
                    PcapTsResolution::MicroSecond => Duration::from_micros(1),
                    PcapTsResolution::NanoSecond => Duration::from_nanos(1),
                };
                data.extend_from_slice(&raw.data);
                // The bits above these tell of a frame check sequence.
                let link = LinkType(u32::from(header.datalink) & 0xffff);
                Ok(Some((link, Duration::from_secs(raw.ts_sec.into()) + tick * raw.ts_frac)))
            }
            Self::PcapNg(reader) => loop {
                let Some(block) = reader.next_block() else { return Ok(None) };
                let (block, state) = block.map_err(io_error)?;
                let (interface, time, bytes) = match &block {
                    Block::EnhancedPacket(it) => (it.interface_id, it.timestamp, &it.data),
                    Block::Packet(it) => (it.interface_id.into(), it.timestamp, &it.data),
                    Block::SimplePacket(it) => (0, Duration::ZERO, &it.data),
                    _ => continue,
                };
                let interface = state.interfaces().get(interface as usize).ok_or_else(|| {
                    io::Error::new(ErrorKind::InvalidData, "a frame's interface is not described")
                })?;
                data.extend_from_slice(bytes);
                return Ok(Some((LinkType(interface.linktype.into()), time)));
            },
        }
    }
}

impl<R: Read> fmt::Debug for Capture<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("frames", &self.frames).finish_non_exhaustive()
    }
}

/// An error of `pcap-file`, by its first cause.
fn io_error(error: impl error::Error + 'static) -> io::Error {
    let mut cause: &dyn error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    match cause.downcast_ref().map_or(ErrorKind::InvalidData, io::Error::kind) {
        kind @ ErrorKind::UnexpectedEof => io::Error::new(kind, "the capture ends within a record"),
        kind => io::Error::new(kind, format!("the capture cannot be read: {cause}")),
    }
}
