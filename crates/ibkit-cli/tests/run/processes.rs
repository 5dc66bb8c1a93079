//! What `/proc` says of a job's processes.

use std::fs;
use std::process::Command;

use ibkit_testing::needs;
use ibkit_testing::process::Run;

fn numbers_in(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The fields of a `stat` after the name: the state, the parent, and so on.
fn status(directory: &str) -> Vec<String> {
    let line = fs::read_to_string(format!("{directory}/stat")).unwrap_or_default();
    line.rsplit_once(')').map_or("", |it| it.1).split_whitespace().map(Into::into).collect()
}

/// A child of this process, and its descendants. None, if it has been reaped.
pub(crate) fn family(child: u32) -> Vec<u32> {
    let parent = |pid| status(&format!("/proc/{pid}")).get(1)?.parse().ok();
    let all = Vec::from_iter(numbers_in("/proc").into_iter().map(|pid| (pid, parent(pid))));
    let mut found = Vec::from_iter((parent(child) == Some(std::process::id())).then_some(child));
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(all.iter().filter(|it| it.1 == Some(pid)).map(|it| it.0));
        next += 1;
    }
    found
}

/// Whether this is an `rping` that has done all its work, and then lost a race of its own.
///
/// The newest has an eventfd to stop its event thread, which polls and then blocks in
/// `rdma_get_cm_event`. If the main thread destroys the id between the two, the event is gone, and
/// the main thread joins the other for ever. A kernel allows that too. The device waits for the
/// reader, but only for a bounded time, which a machine that stalls can outlast.
///
/// `rping` writes that eventfd only after it has destroyed everything but its channel. So a hang in
/// any earlier call, or of its completion thread, does not look like this.
pub(crate) fn is_rping_stuck_in_its_own_race(pid: u32) -> bool {
    /// The device's own descriptors start here.
    const FLOOR: u32 = 256;
    let read = |file: String| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let is_set = |fd: u32| {
        let info = read(format!("fdinfo/{fd}"));
        info.lines().any(|line| line.split_whitespace().eq(["eventfd-count:", "1"]))
    };
    let threads = numbers_in(&format!("/proc/{pid}/task")).into_iter();
    let own = threads.filter(|thread| read(format!("task/{thread}/comm")) == "rping\n");
    let state = |thread| status(&format!("/proc/{pid}/task/{thread}")).into_iter().next();
    own.filter_map(state).eq(["S", "S"])
        && numbers_in(&format!("/proc/{pid}/fdinfo"))
            .into_iter()
            .filter(|&fd| fd < FLOOR)
            .any(is_set)
}

/// A line for each thread: its state, its time on a processor, and where in the kernel it waits.
/// Their stacks follow, if gdb is installed and may attach.
pub(crate) fn threads(pid: u32) -> String {
    let describe = |thread| {
        let directory = format!("/proc/{pid}/task/{thread}");
        let [name, place, call] = ["comm", "wchan", "syscall"].map(|file| {
            fs::read_to_string(format!("{directory}/{file}")).unwrap_or_default().trim().to_owned()
        });
        let status = status(&directory);
        let [state, user, system] = [0, 11, 12].map(|at| status.get(at).map_or("?", |it| it));
        let call = Vec::from_iter(call.split(' ').take(4)).join(" ");
        format!(
            "  thread {pid}/{thread} {name}: {state}, {user}+{system} ticks, in {place}, \
             system call {call}\n"
        )
    };
    let lines = numbers_in(&format!("/proc/{pid}/task")).into_iter().map(describe);
    lines.chain(stacks(pid)).collect()
}

fn stacks(pid: u32) -> Option<String> {
    let mut gdb = Command::new("timeout");
    gdb.arg("30").arg(needs::program("gdb").ok()?).args(["-nx", "-batch", "-p", &pid.to_string()]);
    gdb.args(["-ex", "set print frame-arguments none", "-ex", "thread apply all backtrace 16"]);
    let shown = gdb.read().ok()?;
    let frames = shown.lines().filter(|it| it.starts_with('#') || it.starts_with("Thread"));
    Some(frames.map(|line| format!("  {line:.160}\n")).collect())
}
