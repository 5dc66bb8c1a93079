//! One exchange, written once for every kind of connection.

use std::io::{self, Read, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ibkit::stream::RdmaStream;
use ibkit::stream::tokio::Messages;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The least that the server of a stream asks for in a read.
const READ: usize = 64 << 10;

pub(crate) trait Pipe: Send {
    fn put(&mut self, bytes: &Bytes) -> impl Future<Output = io::Result<()>> + Send;

    /// Copies the next bytes out, or the next message.
    fn get(&mut self, room: &mut [u8]) -> impl Future<Output = io::Result<usize>> + Send;
}

pub(crate) struct Async<S>(pub(crate) S);

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Pipe for Async<S> {
    async fn put(&mut self, bytes: &Bytes) -> io::Result<()> {
        self.0.write_all(bytes).await
    }

    async fn get(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.read(room).await
    }
}

/// Its futures are ready at their first poll.
pub(crate) struct Blocking<S>(pub(crate) S);

impl<S: Read + Write + Send> Pipe for Blocking<S> {
    async fn put(&mut self, bytes: &Bytes) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    async fn get(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.read(room)
    }
}

/// Sleeps on the descriptor whenever a call would block, as an event loop does.
pub(crate) struct Watched(pub(crate) RdmaStream);

impl Watched {
    fn retry(&self, mut call: impl FnMut(&RdmaStream) -> io::Result<usize>) -> io::Result<usize> {
        self.0.set_nonblocking(true)?;
        loop {
            match call(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            poll(&mut [PollFd::new(self.0.descriptor()?, PollFlags::POLLIN)], PollTimeout::NONE)?;
        }
    }
}

impl Pipe for Watched {
    async fn put(&mut self, bytes: &Bytes) -> io::Result<()> {
        let mut written = 0;
        while written < bytes.len() {
            written += self.retry(|mut stream| stream.write(&bytes[written..]))?;
        }
        Ok(())
    }

    async fn get(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.retry(|mut stream| stream.read(room))
    }
}

impl Pipe for Messages {
    async fn put(&mut self, bytes: &Bytes) -> io::Result<()> {
        self.send(bytes.clone()).await
    }

    async fn get(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let Some(message) = self.recv().await? else { return Ok(0) };
        room[..message.len()].copy_from_slice(&message);
        Ok(message.len())
    }
}

/// So many writes of one size, each of which is answered, or only the last.
#[derive(Clone, Copy)]
pub(crate) struct Exchange {
    pub(crate) is_round_trip: bool,
    pub(crate) size: usize,
    pub(crate) count: usize,
}

/// Reads `len` bytes, each read to the start of `room`.
async fn take(pipe: &mut impl Pipe, room: &mut [u8], mut len: usize) -> Result<()> {
    while len > 0 {
        let read = pipe.get(room).await?;
        ensure!(read > 0, "the peer has gone");
        len = len.checked_sub(read).context("the peer has sent too much")?;
    }
    Ok(())
}

impl Exchange {
    /// The client's part. It gives the nanoseconds for each write.
    pub(crate) async fn time(self, pipe: &mut impl Pipe) -> Result<f64> {
        let Self { is_round_trip, size, count } = self;
        let (bytes, mut room) = (Bytes::from(vec![1; size]), vec![1; size]);
        let header = [is_round_trip.into(), size, count].map(usize::to_ne_bytes).concat();
        pipe.put(&header.into()).await?;
        take(pipe, &mut room, 1).await?;
        let start = Instant::now();
        for _ in 0..count {
            pipe.put(&bytes).await?;
            take(pipe, &mut room, if is_round_trip { size } else { 0 }).await?;
        }
        take(pipe, &mut room, usize::from(!is_round_trip)).await?;
        Ok(start.elapsed().as_nanos() as f64 / count as f64)
    }
}

/// The server's part, until the client goes. While it waits for an exchange it holds no buffer.
pub(crate) async fn serve(mut pipe: impl Pipe) -> Result<()> {
    let mut header = [0usize; 3];
    while let len @ 1.. = pipe.get(zerocopy::IntoBytes::as_mut_bytes(&mut header)).await? {
        ensure!(len == size_of_val(&header), "the header came in pieces");
        let [is_round_trip, size, count] = header;
        let (bytes, mut room) = (Bytes::from(vec![1; size]), vec![1; size.max(READ)]);
        pipe.put(&bytes.slice(..1)).await?;
        if is_round_trip == 0 {
            take(&mut pipe, &mut room, size * count).await?;
            pipe.put(&bytes.slice(..1)).await?;
            continue;
        }
        for _ in 0..count {
            take(&mut pipe, &mut room, size).await?;
            pipe.put(&bytes).await?;
        }
    }
    Ok(())
}
