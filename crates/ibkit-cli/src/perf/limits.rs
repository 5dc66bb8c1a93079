//! What one side can do. Every run is held to this before the first of them starts.

use std::fs;

use anyhow::{Context as _, Result, bail, ensure};
use ibkit::abi::AtomicCap;
use ibkit::{ProtectionDomain, QpOptions};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::options::{MOST_QPS, MOST_THREADS, Options, Test, Transport, Verb};
use super::run::{Length, PAGES, Queues, Role, Run};
use super::size::{Bytes, MIB};

/// The default for latency, as in perftest's writes.
const USUAL_INLINE: u32 = 220;
const CACHES: &str = "/sys/devices/system/cpu/cpu0/cache";
const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB";
/// The options that decide the memory of a test with its own queues.
const QUEUES: &str = "--size, --qps or --tx-depth";
pub(super) const MOST_ITERS: u64 = 1 << 32;
pub(super) const MOST_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Limits {
    /// What errors call the adapter.
    pub(super) name: String,
    pub(super) has_atomics: bool,
    pub(super) mtu: u32,
    /// As much as was wanted, or else the most that it grants.
    pub(super) inline: u32,
    pub(super) queue_depth: u32,
    /// What this process may use.
    pub(super) memory: u64,
    /// `ulimit -l`, where that binds.
    pub(super) locked_memory: Option<u64>,
    /// The bytes of the largest cache, or 0 if that is not known.
    pub(super) cache: u64,
    /// How many adapters a transfer uses.
    pub(super) rails: u64,
    message: u32,
    qps: u32,
    cq_entries: u32,
    srq_depth: u32,
    read_depth: u32,
    region: u64,
    free_huge_pages: u64,
}

impl Limits {
    /// Asks the adapter, and tries a queue pair that is made with `qp`.
    pub(super) fn find(
        pd: &ProtectionDomain,
        (qp, port, mtu): (&QpOptions, u8, u32),
        (options, rails): (&Options, usize),
        max_memory: Option<Bytes>,
    ) -> Result<Self> {
        let (context, device) = (pd.context(), pd.context().attributes()?);
        let (name, is_kernels) = (context.device().name(), context.device().kernel().is_some());
        let mut cq = context.create_cq(4)?;
        let qp = qp.clone().send_depth(1).recv_depth(1);
        let mut grant = |bytes| {
            pd.create_qp(&qp.clone().max_inline(bytes), &mut cq).map(|it| it.capacity().max_inline)
        };
        let transport = format!("{:?}", options.connection).to_uppercase();
        grant(0).with_context(|| format!("{name} cannot make this {transport} queue pair"))?;

        // No attribute tells the limit on inline data.
        let wanted = options.inline_size.unwrap_or(USUAL_INLINE);
        let (mut granted, mut refused, mut next) = (0, u64::from(wanted) + 1, wanted);
        while next > granted {
            match grant(next) {
                Ok(bytes) if bytes >= next => granted = next,
                _ => refused = next.into(),
            }
            next = refused.midpoint(granted.into()) as u32;
        }

        // A local peer takes the other half.
        let half = nix::sys::sysinfo::sysinfo()?.ram_total() / 2;
        let (locked, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
        let binds = is_kernels && locked != RLIM_INFINITY && !geteuid().is_root();
        let free = fs::read_to_string(format!("{HUGE_PAGES}/free_hugepages"));
        Ok(Self {
            name: name.into(),
            has_atomics: device.atomics != AtomicCap::NONE,
            mtu,
            inline: granted,
            queue_depth: device.max_qp_wr,
            memory: max_memory.map_or(half, |it| it.0),
            #[allow(clippy::useless_conversion, reason = "it has 32 bits on some targets")]
            locked_memory: binds.then_some(locked.into()),
            cache: largest_cache(),
            rails: rails as u64,
            message: context.port(port)?.max_message,
            qps: device.max_qp,
            cq_entries: device.max_cqe,
            srq_depth: if device.max_srq == 0 { 0 } else { device.max_srq_wr },
            read_depth: device.max_initiator_depth.min(device.max_responder_resources),
            region: device.max_mr_size,
            free_huge_pages: free.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0),
        })
    }

    /// The longest message with these options.
    pub(super) fn longest(&self, options: &Options) -> u32 {
        match options.connection {
            Transport::Ud => self.mtu.min(options.mtu.unwrap_or(u32::MAX)),
            _ => self.message,
        }
    }

    /// Fails with the first limit that the side in this `role` would pass.
    pub(super) fn check(&self, run: &Run, role: Role) -> Result<()> {
        check_form(run)?;
        let (Self { name, .. }, options) = (self, &run.options);
        self.check_counts([
            ("bytes of MTU (--mtu)", options.mtu.unwrap_or(0).into(), self.mtu),
            ("reads on the wire (--outs)", options.outs.unwrap_or(0).into(), self.read_depth),
        ])?;
        // A transfer keeps to the adapter's other limits by itself.
        let (region, remedy) = match run.test {
            Test::Transfer => (run.region(), "--region, --size or --tx-depth"),
            _ => (self.check_queues(run, role)?, QUEUES),
        };
        self.check_bytes("--max-memory", (run.memory(role), self.memory), remedy)?;
        let (pages, free) =
            (region.div_ceil(2 * MIB as u64) * u64::from(options.threads), self.free_huge_pages);
        ensure!(
            pages <= free || !options.huge_pages,
            "it needs {pages} huge pages of 2 MiB for {name}, but {free} are free; reserve more in \
             {HUGE_PAGES}/nr_hugepages"
        );
        Ok(())
    }

    /// For a test that makes its own queues. Returns the bytes of a thread's region.
    fn check_queues(&self, run: &Run, role: Role) -> Result<u64> {
        let (Self { name, .. }, options) = (self, &run.options);
        let needs_atomics = run.test.verb() == Verb::Atomic;
        ensure!(self.has_atomics || !needs_atomics, "{name} has no atomics");
        ensure!(self.srq_depth > 0 || !options.srq, "{name} has no shared receive queues");

        let on_thread = u64::from(options.qps().div_ceil(options.threads));
        let [sends, receives] = run.depths(role).map(u64::from);
        let (shared, own) = if options.srq { (on_thread * receives, 0) } else { (0, receives) };
        let message = match options.connection {
            Transport::Ud => "bytes in a datagram, which is one MTU",
            _ => "bytes in a message",
        };
        self.check_counts([
            (message, run.size.bytes() as u64, self.longest(options)),
            ("bytes of inline data (-I)", options.inline_size.unwrap_or(0).into(), self.inline),
            ("queue pairs (--qps)", options.qps().into(), self.qps),
            ("requests in a send queue (--tx-depth)", sends, self.queue_depth),
            ("requests in a receive queue (--rx-depth)", own, self.queue_depth),
            ("requests in an SRQ (--rx-depth for each queue pair)", shared, self.srq_depth),
            ("entries in a thread's CQ", on_thread * sends.max(receives), self.cq_entries),
        ])?;
        let region = on_thread.saturating_mul(run.registered(role));
        self.check_bytes("one memory region", (region, self.region), QUEUES)?;
        Ok(region)
    }

    /// Each says what is counted, how many are needed, and the most that the adapter takes.
    fn check_counts<const N: usize>(&self, counts: [(&str, u64, u32); N]) -> Result<()> {
        let name = &self.name;
        for (what, needed, most) in counts {
            ensure!(needed <= most.into(), "it needs {needed} {what}, but {name} takes {most}");
        }
        Ok(())
    }

    fn check_bytes(&self, limit: &str, (needed, most): (u64, u64), remedy: &str) -> Result<()> {
        let (mib, limit_mib, name) = (needed.div_ceil(MIB as u64), most / MIB as u64, &self.name);
        ensure!(
            needed <= most,
            "it needs {mib} MiB for {name}, but the limit of {limit} is {limit_mib} MiB; lower {remedy}"
        );
        Ok(())
    }
}

fn largest_cache() -> u64 {
    let size =
        |cache: fs::DirEntry| fs::read_to_string(cache.path().join("size")).ok()?.parse().ok();
    let sizes = fs::read_dir(CACHES).into_iter().flatten().flatten().filter_map(size);
    sizes.max().map_or(0, |Bytes(bytes)| bytes)
}

/// Holds a run from the network to what the command line allows.
fn check_form(run: &Run) -> Result<()> {
    let Run { test, size, length, options, queues, pages, .. } = run;
    let Queues { tx_depth, rx_depth, post_list, cq_mod, inline } = *queues;
    if let Some(conflict) = options.conflict(*test) {
        bail!(conflict);
    }
    let is_sound = (1..=MOST_THREADS).contains(&options.threads)
        && options.qps() <= MOST_QPS
        && if *test == Test::Transfer {
            PAGES.contains(pages) && (1..=*pages).contains(&tx_depth)
        } else {
            [post_list, cq_mod].iter().all(|it| (1..=tx_depth).contains(it))
                && rx_depth > u32::from(*test == Test::SendLat)
        }
        && !(inline && test.fetches())
        && (test.verb() != Verb::Atomic || size.bytes() == 8)
        && match *length {
            Length::Iters(count) => (1..=MOST_ITERS).contains(&count),
            Length::Time(time) => time.as_secs() <= MOST_SECONDS,
        };
    ensure!(is_sound, "its options contradict each other");
    Ok(())
}
