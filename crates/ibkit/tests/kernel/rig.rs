//! Running a test's body in the guests, which all the tests of this binary share.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use ibkit::abi::Wc;
use ibkit::verbs::Connection;
use ibkit::{Context, CqOptions, Devices, Error, ErrorKind, ProtectionDomain, QpOptions, raw};
use ibkit_testing::guest::{self, Guest, Loopback};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::needs;
use ibkit_testing::process::Run;

/// Set in a guest.
const INSIDE: &str = "IBKIT_TEST_IN_GUEST";

/// Generous, since the guests are emulated and the host may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) const LIBIBVERBS: &str = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1";

/// Each kind of device with each of its providers.
pub(crate) const PAIRINGS: [(&str, &str); 6] = [
    ("rxe0", "rxe"),
    ("rxe0", "rdmacore"),
    ("rvt_qib", "ipath"),
    ("rvt_qib", "rdmacore"),
    ("rvt_hfi1_v1", "ipath"),
    ("rvt_hfi1_v1", "rdmacore"),
];

/// The providers of `rxe0`.
pub(crate) const ON_RXE: [&str; 2] = ["rxe", "rdmacore"];

/// Calls `test` on the host with each kernel's guest, which it has to itself meanwhile. Only a long
/// run has Linux 6.1 beside 6.12.
pub(crate) fn with_guests(test: impl Fn(&Guest) -> Result<()> + Sync) -> Result<()> {
    static GUESTS: [Mutex<Option<Guest>>; 2] = [const { Mutex::new(None) }; 2];

    let kernels: &[_] = if needs::is_long() { &Kernel::ALL } else { &[Kernel::V6_12] };
    for &kernel in kernels {
        ibkit_testing::require!(guest::available(kernel), Ok(()));
    }
    let run = |mut slot: MutexGuard<'_, Option<Guest>>, kernel| {
        let guest = match slot.take() {
            Some(guest) => guest,
            None => Guest::builder(kernel).loopback(Loopback::ALL).boot()?,
        };
        let guest = slot.insert(guest);
        test(guest).map_err(|error| error.context(format!("on Linux {kernel}")))?;
        let log = guest.kernel_log()?;
        ensure!(!log.contains("BUG:"), "Linux {kernel} has logged a bug:\n{log}");
        Ok(())
    };
    let lock = |slot: &'static Mutex<_>| slot.lock().unwrap_or_else(PoisonError::into_inner);
    thread::scope(|scope| {
        let start = |(slot, &kernel)| scope.spawn(move || run(lock(slot), kernel));
        let runs = Vec::from_iter(GUESTS.iter().zip(kernels).map(start));
        runs.into_iter().try_for_each(|run| run.join().expect("the test panicked"))
    })
}

/// Runs `body` as root on each kernel, with mounts of its own.
pub(crate) fn in_guests(body: impl FnOnce() -> Result<()>) -> Result<()> {
    in_guests_with(&[], body)
}

/// Likewise, with these environment variables.
pub(crate) fn in_guests_with(
    variables: &[(&str, &Path)],
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if is_inside() {
        return body();
    }
    let test = test_name();
    with_guests(|guest| rerun(guest, &test, variables))
}

/// Runs `body` in a guest that has no RDMA module.
pub(crate) fn in_bare_guest(body: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_inside() {
        return body();
    }
    let kernel = Kernel::V6_12;
    ibkit_testing::require!(guest::available(kernel), Ok(()));
    rerun(&Guest::builder(kernel).without_rdma().boot()?, &test_name(), &[])
}

/// Runs `body` in a guest of its own that has Soft-iWARP.
pub(crate) fn in_siw_guest(body: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_inside() {
        return body();
    }
    ibkit_testing::require!(guest::siw_available(), Ok(()));
    rerun(&Guest::builder(Kernel::V6_12).siw().boot()?, &test_name(), &[])
}

pub(crate) fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

fn test_name() -> String {
    thread::current().name().expect("libtest names its threads").into()
}

fn rerun(guest: &Guest, test: &str, variables: &[(&str, &Path)]) -> Result<()> {
    let command = guest.command("unshare").arg("--mount").arg(env::current_exe()?);
    let command = variables.iter().fold(command, |it, (name, value)| it.env(name, value));
    let output = command.args(["--exact", test]).env(INSIDE, "1").output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
    Ok(())
}

/// Runs a shell script in the guest that the caller is in.
pub(crate) fn shell(script: &str) -> Result<String> {
    assert!(is_inside(), "this changes the system, so it belongs in a guest");
    Command::new("sh").args(["-ec", script]).read()
}

pub(crate) fn open(device: &str, provider: &str) -> Result<Context> {
    // This shows if the test fails.
    println!("{device} through {provider}");
    Ok(Devices::system().named(device).through(provider).open()?)
}

pub(crate) fn connected(pd: &ProtectionDomain, options: &QpOptions) -> Result<[Connection; 2]> {
    let (a, b) = (pd.create_connection(options)?, pd.create_connection(options)?);
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)?;
    Ok([a, b])
}

/// A raw RC queue pair in INIT, with its domain and its CQ.
pub(crate) fn raw_qp(
    device: &str,
    provider: &str,
) -> Result<(ProtectionDomain, raw::CompletionQueue, raw::QueuePair)> {
    let pd = open(device, provider)?.create_pd()?;
    let cq = raw::CompletionQueue::new(pd.context(), &CqOptions::new(8))?;
    let qp = raw::QueuePair::new(&pd, &QpOptions::rc(), &cq, &cq, None)?;
    qp.start()?;
    Ok((pd, cq, qp))
}

/// Waits for `N` completions, and sorts them by id.
pub(crate) fn completions<const N: usize>(cq: &mut raw::CompletionQueue) -> Result<[Wc; N]> {
    let (mut wcs, mut count) = ([Wc::default(); N], 0);
    eventually(|| {
        count += cq.poll(&mut wcs[count..])?;
        Ok(count == N)
    })?;
    wcs.sort_by_key(|wc| wc.wr_id);
    Ok(wcs)
}

/// Sends a message and checks that it arrives.
pub(crate) fn transfer(from: &mut Connection, to: &mut Connection, message: &[u8]) -> Result<()> {
    to.recv.post(to.pd().buffer(message.len())?)?;
    from.send.post(from.pd().register(message.to_vec())?)?;
    from.send.wait(PATIENCE)?.finish()?;
    assert_eq!(&to.recv.wait(PATIENCE)?.finish()?[..], message);
    Ok(())
}

/// Checks that two queue pairs with the default options connect and carry a message.
pub(crate) fn works(context: &Context) -> Result<()> {
    let [mut a, mut b] = connected(&context.create_pd()?, &QpOptions::rc())?;
    transfer(&mut a, &mut b, b"hello")
}

/// Checks that `outcome` is an error of this kind whose text has all of `words`.
#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome.map_err(Into::into) else {
        panic!("expected {kind:?}, but it succeeded");
    };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

/// Waits for something that a kernel thread does.
pub(crate) fn eventually(mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !ready()? {
        ensure!(start.elapsed() < PATIENCE, "the kernel never caught up");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
