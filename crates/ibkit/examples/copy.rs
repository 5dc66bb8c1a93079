//! Copies a file by RDMA write, with a progress bar and a checksum.
//!
//!     cargo run --example copy -- receive 127.0.0.1:7471 copy.bin &
//!     cargo run --example copy -- send 127.0.0.1:7471 original.bin
//!
//! The receiver offers a ring of slots in its acceptance. The sender writes a chunk to each slot
//! in turn, with the chunk's length as immediate data, and the receiver answers when the slot is
//! free again. The last message each way is the CRC-32 of the whole file.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ibkit::cm::{Connection, Manager, Options};
use ibkit::{Buffer, Devices, RemoteBuffer, Request, WcOpcode};
use indicatif::{ProgressBar, ProgressStyle};

const SLOTS: usize = 8;
const SLOT_LEN: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// Copies a file by RDMA write.
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    role: Role,
    /// Use the embedded device, even if the kernel has one
    #[arg(long, global = true)]
    embedded: bool,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Wait at HOST:PORT for one file, and store it as a new file
    Receive { address: String, file: PathBuf },
    /// Send a file to the receiver at HOST:PORT
    Send { address: String, file: PathBuf },
}

fn main() -> Result<()> {
    let args = Args::parse();
    let choose = if args.embedded { Devices::embedded } else { Devices::system_or_embedded };
    let manager = choose().manager()?;
    // One receive for each slot's message, and one for the checksum.
    let options = Options::new().receives(SLOTS as u32 + 1, 4);
    let (len, checksum) = match args.role {
        Role::Receive { address, file } => receive(&manager, &address, &file, options)?,
        Role::Send { address, file } => send(&manager, &address, &file, options)?,
    };
    println!("copied {len} bytes with CRC-32 {checksum:08x}");
    Ok(())
}

fn send(manager: &Manager, address: &str, path: &Path, options: Options) -> Result<(u64, u32)> {
    let mut file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let len = file.metadata()?.len();
    let mut connection = manager.connect(address, &options.private_data(&len.to_be_bytes()))?;
    let ring = RemoteBuffer::from_bytes(&connection.private_data()[..20])?;
    let mut idle = connection.pd().buffers(SLOTS, SLOT_LEN)?;
    let (bar, mut hasher) = (progress(len)?, crc32fast::Hasher::new());

    let mut in_flight = 0;
    for (index, start) in (0..len).step_by(SLOT_LEN).enumerate() {
        if in_flight == SLOTS {
            idle.push(await_slot(&mut connection)?);
            in_flight -= 1;
        }
        let mut chunk = idle.pop().context("every buffer is in flight")?;
        let chunk_len = (len - start).min(SLOT_LEN as u64);
        chunk.set_len(chunk_len as usize)?;
        file.read_exact(&mut chunk).context("cannot read the file to its end")?;
        hasher.update(&chunk);
        let slot = ring.slice((index % SLOTS * SLOT_LEN) as u64..)?;
        connection.send.post(Request::write(chunk, slot).immediate(chunk_len as u32))?;
        in_flight += 1;
        bar.inc(chunk_len);
    }
    for _ in 0..in_flight {
        await_slot(&mut connection)?;
    }
    bar.finish();

    let checksum = hasher.finalize();
    connection.send.post(connection.pd().register(checksum.to_be_bytes().into())?)?;
    let theirs = connection.recv.wait(PATIENCE)?.finish()?;
    ensure!(theirs[..] == checksum.to_be_bytes(), "the receiver has another checksum");
    Ok((len, checksum))
}

/// Waits until the receiver has emptied the oldest slot, and returns that write's buffer.
fn await_slot(connection: &mut Connection) -> Result<Buffer> {
    let answer = connection.recv.wait(PATIENCE)?.finish().context("the receiver has gone")?;
    connection.recv.post(answer)?;
    Ok(connection.send.wait(PATIENCE)?.finish()?)
}

fn receive(manager: &Manager, address: &str, path: &Path, options: Options) -> Result<(u64, u32)> {
    let mut listener = manager.listen(address, &options)?;
    let mut file =
        File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
    eprintln!("listening at {}", listener.local_addr());
    let request = listener.incoming(Duration::MAX)?;
    let len = u64::from_be_bytes(request.private_data()[..8].try_into()?);
    let ring = request.pd().buffer(SLOTS * SLOT_LEN)?.expose_writable()?;
    let mut connection = request.accept(&ring.remote().to_bytes())?;
    let (bar, mut hasher) = (progress(len)?, crc32fast::Hasher::new());

    let mut chunk = vec![0; SLOT_LEN];
    let mut slots = (0..SLOTS).cycle();
    let theirs = loop {
        let completion = connection.recv.wait(PATIENCE)?;
        let (opcode, chunk_len) = (completion.opcode(), completion.immediate().unwrap_or(0));
        let message = completion.finish().context("the sender has gone")?;
        if opcode == WcOpcode::RECV {
            break message;
        }
        let chunk = chunk.get_mut(..chunk_len as usize).context("a chunk is too long")?;
        ring.read_at(slots.next().unwrap_or(0) * SLOT_LEN, chunk)?;
        connection.recv.post(message)?;
        connection.send.post(Buffer::default())?;
        hasher.update(chunk);
        file.write_all(chunk)?;
        connection.send.wait(PATIENCE)?.finish()?;
        bar.inc(chunk_len.into());
    };
    bar.finish();
    file.sync_all()?;

    let checksum = hasher.finalize();
    connection.send.post(connection.pd().register(checksum.to_be_bytes().into())?)?;
    // The sender hangs up on this message, so it may complete as flushed.
    let _ = connection.send.wait(PATIENCE)?;
    ensure!(theirs[..] == checksum.to_be_bytes(), "the copy is damaged: the checksums differ");
    Ok((file.metadata()?.len(), checksum))
}

fn progress(len: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    Ok(ProgressBar::new(len).with_style(style))
}
