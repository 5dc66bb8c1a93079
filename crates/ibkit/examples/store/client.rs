//! The store's protocol.
//!
//! A record is a header word and a value. The header holds a version, above the id of the client
//! that has locked the record, or 0. A writer locks it, swaps the value, and unlocks it with the next
//! version. A reader reads the header before and after the value, and takes no lock.
//!
//! A request that fails may have been carried out, wholly or in part. So each step is one that can
//! be repeated on a new connection.

use std::time::Duration;

use anyhow::{Result, bail};
use ibkit::verbs::Connection;
use ibkit::{Buffer, ProtectionDomain, QpOptions, RemoteBuffer, Request, WcStatus};

/// It takes two packets.
const VALUE_LEN: usize = 6000;
pub(crate) const RECORD_LEN: usize = 8 + VALUE_LEN;
/// The header's bits for the lock's holder.
const HOLDER: u64 = 0xff;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Bug {
    /// Repeat a compare-and-swap as if the one that failed had done nothing
    BlindRetry,
    /// Read a value without looking at its header
    NoVersionCheck,
    /// Write the new value without a fence after the read of the old
    MissingFence,
}

pub(crate) struct Client {
    /// Its own end, and the server's, which a real store would get from the connection manager.
    ends: [Connection; 2],
    header: RemoteBuffer,
    value: RemoteBuffer,
    id: u64,
    /// The header as it last saw it, without the holder.
    version: u64,
    /// The number that a swap is storing.
    storing: u64,
    bug: Option<Bug>,
    pub(crate) reconnections: u32,
}

fn connect(pd: &ProtectionDomain) -> Result<[Connection; 2]> {
    let end = || pd.create_connection(&QpOptions::rc());
    let (client, server) = (end()?, end()?);
    client.connect(&server.address()?)?;
    server.connect(&client.address()?)?;
    Ok([client, server])
}

fn word(buffer: &Buffer) -> Result<u64> {
    Ok(u64::from_ne_bytes(buffer[..].try_into()?))
}

impl Client {
    pub(crate) fn new(
        pd: &ProtectionDomain,
        record: RemoteBuffer,
        id: u8,
        bug: Option<Bug>,
    ) -> Result<Self> {
        let (ends, header, value) = (connect(pd)?, record.slice(..8)?, record.slice(8..)?);
        Ok(Self {
            ends,
            header,
            value,
            id: id.into(),
            version: 0,
            storing: 0,
            bug,
            reconnections: 0,
        })
    }

    pub(crate) fn lock(&mut self) -> Result<()> {
        for _ in 0..100 {
            let (free, mine) = (self.version, self.version | self.id);
            let found = self.compare_swap(free, mine)?;
            // If it finds its own id, an attempt that seemed to fail has taken the lock.
            if found == free || (found == mine && self.bug != Some(Bug::BlindRetry)) {
                return Ok(());
            }
            self.version = found & !HOLDER;
        }
        bail!("the record stays locked")
    }

    /// A repeat finds some other header, and changes nothing.
    pub(crate) fn unlock(&mut self) -> Result<()> {
        let next = self.version + HOLDER + 1;
        self.compare_swap(self.version | self.id, next)?;
        self.version = next;
        Ok(())
    }

    /// Starts to fill the locked value with `number`.
    pub(crate) fn start_swap(&mut self, number: u64) -> Result<()> {
        self.storing = number;
        let (read, write) = (self.read(self.value)?, self.write()?);
        // Otherwise the read may fetch what the write has stored.
        let write = if self.bug == Some(Bug::MissingFence) { write } else { write.fenced() };
        self.post(vec![read, write])
    }

    /// Returns the old value.
    pub(crate) fn finish_swap(&mut self) -> Result<Buffer> {
        let (old, mut written) = loop {
            match self.collect()? {
                [Some(old), written] => break (old, written),
                // The fence has held the write back, so the old value is still there.
                [None, _] => self.start_swap(self.storing)?,
            }
        };
        while written.is_none() {
            self.post(vec![self.write()?])?;
            [written] = self.collect()?;
        }
        Ok(old)
    }

    pub(crate) fn start_get(&mut self) -> Result<()> {
        self.post(vec![self.read(self.header)?, self.read(self.value)?, self.read(self.header)?])
    }

    /// `None` if a writer got in the way.
    pub(crate) fn finish_get(&mut self) -> Result<Option<Buffer>> {
        loop {
            if let [Some(before), Some(value), Some(after)] = self.collect()? {
                let is_whole = word(&before)? & HOLDER == 0 && word(&before)? == word(&after)?;
                return Ok((is_whole || self.bug == Some(Bug::NoVersionCheck)).then_some(value));
            }
            self.start_get()?;
        }
    }

    /// Repeats it until it gets an answer, and returns what that found.
    fn compare_swap(&mut self, expected: u64, new: u64) -> Result<u64> {
        loop {
            let old = self.ends[0].pd().buffer(8)?;
            self.post(vec![Request::compare_swap(old, self.header, expected, new)])?;
            if let [Some(old)] = self.collect()? {
                return word(&old);
            }
        }
    }

    fn read(&self, source: RemoteBuffer) -> Result<Request<'static>> {
        Ok(Request::read(self.ends[0].pd().buffer(source.len as usize)?, source))
    }

    fn write(&self) -> Result<Request<'static>> {
        let bytes = self.storing.to_ne_bytes().repeat(VALUE_LEN / 8);
        Ok(Request::write(self.ends[0].pd().register(bytes)?, self.value))
    }

    fn post(&mut self, mut requests: Vec<Request<'_>>) -> Result<()> {
        self.ends[0].send.post_batch(&mut requests)?;
        Ok(())
    }

    /// The buffers of the requests that have succeeded. If any has not, it connects anew.
    fn collect<const N: usize>(&mut self) -> Result<[Option<Buffer>; N]> {
        let mut buffers = [const { None }; N];
        for buffer in &mut buffers {
            let completion = self.ends[0].send.wait(PATIENCE)?;
            if ![WcStatus::RETRY_EXC_ERR, WcStatus::WR_FLUSH_ERR].contains(&completion.status()) {
                *buffer = Some(completion.finish()?);
            }
        }
        if buffers.iter().any(Option::is_none) {
            // Dropping the server's end shuts out any packet that is still on its way.
            self.ends = connect(self.ends[0].pd())?;
            self.reconnections += 1;
        }
        Ok(buffers)
    }
}
