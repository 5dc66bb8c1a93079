//! `--trace=FIFO`.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use ibkit_testing::require;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::job::Job;
use crate::rig::Rig;

/// A shell command that gives the device so many commands, each of which makes a line of some 100 bytes.
fn commands(count: u32) -> String {
    let each = "printf 12345 >&3 2>&- || :";
    format!("sh -c 'exec 3<>/dev/infiniband/uverbs0; for i in $(seq {count}); do {each}; done'")
}

/// Runs a script for bash, and opens the FIFO that its trace goes to.
fn traced(rig: &Rig, script: &str) -> Result<(Job, File)> {
    let fifo = rig.path("fifo");
    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU)?;
    fs::set_permissions(&fifo, Permissions::from_mode(0o666))?;
    let job = rig.start(["run", "--trace=fifo", "bash", "-c", script])?;
    Ok((job, File::open(fifo)?))
}

#[test]
fn a_slow_reader_gets_every_line_and_then_the_end() -> Result<()> {
    require!(ibkit_testing::needs::program("bash"), Ok(()));
    let rig = Rig::new()?;
    // The second half comes after the job has closed what it inherited.
    let half = commands(1000);
    let script = format!("{half}; exec 100>&-; sleep 0.1; {half}; echo done");
    let ((job, mut fifo), mut trace) = (traced(&rig, &script)?, String::new());
    std::thread::sleep(Duration::from_millis(500));
    fifo.read_to_string(&mut trace)?;
    assert_eq!(trace.matches("(5 bytes) = -1 EINVAL").count(), 2000);
    job.prints("done").map(drop)
}

#[test]
fn a_program_outlives_the_reader() -> Result<()> {
    require!(ibkit_testing::needs::program("bash"), Ok(()));
    let rig = Rig::new()?;
    let (job, mut fifo) = traced(&rig, &format!("{} && echo done", commands(3000)))?;
    fifo.read_exact(&mut [0])?;
    // By then it is most likely in the middle of a write.
    std::thread::sleep(Duration::from_millis(500));
    drop(fifo);
    job.prints("done").map(drop)
}

#[test]
fn a_program_that_waits_for_the_reader_takes_its_signals() -> Result<()> {
    require!(ibkit_testing::needs::program("bash"), Ok(()));
    let rig = Rig::new()?;
    let (job, fifo) = traced(&rig, &format!("exec {}", commands(3000)))?;
    let writer = File::options().write(true).open(rig.path("fifo"))?;
    let has_room =
        || poll(&mut [PollFd::new(std::os::fd::AsFd::as_fd(&writer), PollFlags::POLLOUT)], 0_u8);
    let job = job.waiting_until(|| has_room() == Ok(0))?;
    // The last page of the pipe has yet to fill.
    std::thread::sleep(Duration::from_millis(300));
    job.signal(Signal::SIGTERM)?;
    ensure!(job.ended()?.0.signal() == Some(Signal::SIGTERM as i32));
    drop(fifo);
    Ok(())
}
