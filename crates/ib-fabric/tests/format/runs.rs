//! Posts of many writes or reads to another process's own memory, which share system calls.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;
use std::{env, ptr, slice};

use ib_fabric::Posts;
use ib_provider::Result;
use ib_sys::Deadline;
use ib_types::Qpn;
use ib_uverbs::abi::{Access, ModifyQp, QpAttrMask as Mask, QpDest, QpState, QpType, RegMr};
use ib_uverbs::abi::{SendFlags, SendWr, WcStatus, WrOpcode};

use crate::{Endpoint, LID, MTU, name, rings};

/// The test that runs itself again as the target, with the QPN and the fabric in `TARGET`.
const TEST: &str = "runs::requests_that_share_a_call_keep_their_order_and_their_keys";
const TARGET: &str = "TARGET_OF_RUNS";
/// The target's region has twice this, which is a multiple of any page. The second half faults.
const HALF: usize = 64 << 10;
const REMOTE: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

fn connect(end: &Endpoint, dest_qp_num: Qpn) -> Result<()> {
    let to_receive = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
    let to_send = Mask::SQ_PSN | Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    for (qp_state, mask) in [
        (QpState::INIT, Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS),
        (QpState::RTR, to_receive | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER),
        (QpState::RTS, to_send | Mask::MAX_QP_RD_ATOMIC),
    ] {
        let change = ModifyQp {
            qp_state,
            attr_mask: Mask::STATE | mask,
            qp_access_flags: REMOTE,
            dest: QpDest { dlid: LID, ..QpDest::default() },
            dest_qp_num,
            path_mtu: MTU,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            timeout: 20,
            ..ModifyQp::default()
        };
        end.qp.modify(&change, || Ok(()))?;
    }
    Ok(())
}

/// Prints its QPN and two keys for a region at address 0, of which the second is only for reads.
/// Once its input ends, it prints the region's first half.
fn be_the_target(orders: &str) -> Result<()> {
    let (qpn, fabric) = orders.split_once(' ').unwrap();
    let end = Endpoint::unconnected(fabric, QpType::RC)?;
    connect(&end, qpn.parse().unwrap())?;
    let (open, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: it makes a new mapping.
    let start = unsafe { libc::mmap(ptr::null_mut(), 2 * HALF, open, private, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    let register = |access_flags| {
        let (start, length) = (start as u64, 2 * HALF as u64);
        let region = RegMr { start, length, pd_handle: 5, access_flags, ..RegMr::default() };
        // SAFETY: the mapping is never freed, and only the kernel touches it for another process.
        unsafe { end.node.register(&region) }
    };
    let keys = [register(REMOTE | Access::LOCAL_WRITE)?, register(Access::REMOTE_READ)?];
    // SAFETY: the range lies in the mapping, and nothing refers to it.
    assert_eq!(unsafe { libc::mprotect(start.byte_add(HALF), HALF, libc::PROT_NONE) }, 0);
    writeln!(io::stderr(), "{} {} {}", end.qp.number().get(), keys[0].key(), keys[1].key())?;
    io::stdin().read_to_end(&mut Vec::new())?;
    // SAFETY: the first half is still readable, and the requester has finished.
    Ok(io::stderr().write_all(unsafe { slice::from_raw_parts(start.cast(), HALF) })?)
}

/// Its opcode, its offset here, its address there, its length and its remote key.
type Request = (WrOpcode, usize, usize, u32, u32);

/// A requester, whose page starts with the bytes 1 to 251 over and over, and its target.
struct Pair {
    end: Endpoint,
    target: Child,
    output: BufReader<ChildStderr>,
    keys: [u32; 2],
}

impl Pair {
    fn new(case: &str) -> Result<Self> {
        let end = Endpoint::unconnected(&name(case), QpType::RC)?;
        let mut target = Command::new(env::current_exe()?);
        target.args(["--exact", TEST]).env(TARGET, format!("{} {}", end.qp.number(), name(case)));
        target.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut target, mut line) = (target.spawn()?, String::new());
        let mut output = BufReader::new(target.stderr.take().unwrap());
        output.read_line(&mut line)?;
        let words = Vec::from_iter(line.split_whitespace().map(|it| it.parse().expect(&line)));
        connect(&end, Qpn::new(words[0]))?;
        let mut pair = Self { end, target, output, keys: [words[1], words[2]] };
        pair.page().iter_mut().zip((1..=251).cycle()).for_each(|(byte, value)| *byte = value);
        Ok(pair)
    }

    fn page(&mut self) -> &mut [u8] {
        // SAFETY: the page is never freed, and `post` returns only once its requests have ended.
        unsafe { slice::from_raw_parts_mut(self.end.page.start().as_ptr(), 4096) }
    }

    /// Posts them at once and signals the last. Returns each completion's number and status.
    fn post(&mut self, list: &[Request]) -> Result<Vec<(u64, WcStatus)>> {
        let (mut requests, mut sges) = (Vec::new(), Vec::new());
        for (wr_id, &(opcode, here, there, len, key)) in (0..).zip(list) {
            let mut wr = SendWr { wr_id, opcode, num_sge: 1, ..SendWr::default() };
            wr.send_flags.set(SendFlags::SIGNALED, wr_id + 1 == list.len() as u64);
            wr.set_rdma(there as u64, key);
            requests.push(wr);
            sges.push(self.end.sge(here as u64, len));
        }
        let (posts, qp) = (Posts { requests: &requests, sges: &sges }, (1, self.end.qp.index()));
        // SAFETY: it has no inline data.
        unsafe { self.end.node.post(qp, posts, |_, _| unreachable!()) }.unwrap()?;
        let (mut ended, deadline) = (Vec::new(), Deadline::after(Duration::from_secs(30)));
        while ended.last().is_none_or(|&(id, _)| id + 1 < list.len() as u64) {
            assert!(!deadline.has_passed(), "only {ended:?} have ended");
            ended
                .extend(rings::poll(&self.end.cq.ring().mapping()).map(|it| (it.wr_id, it.status)));
        }
        Ok(ended)
    }

    fn targets_bytes(mut self) -> Result<Vec<u8>> {
        drop(self.target.stdin.take());
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes)?;
        assert!(self.target.wait()?.success());
        Ok(bytes)
    }
}

#[test]
fn requests_that_share_a_call_keep_their_order_and_their_keys() -> Result<()> {
    if let Ok(orders) = env::var(TARGET) {
        return be_the_target(&orders);
    }
    let mut pair = Pair::new("order")?;
    let (mut here, mut there) = (pair.page().to_vec(), vec![0; HALF]);
    // Runs of up to 50, which is more than a call takes. They overlap, and one request is empty.
    for (writes, step) in [(50, 37), (20, 101), (3, 7)] {
        let request = |n: usize| {
            let opcode = if n < writes { WrOpcode::RDMA_WRITE } else { WrOpcode::RDMA_READ };
            let key = pair.keys[usize::from(n >= 55)];
            (opcode, n * step % 3000, n * 53 % 700, ((n + 250) * 11 % 256) as u32, key)
        };
        let list = Vec::from_iter((0..60).map(request));
        assert_eq!(pair.post(&list)?, [(59, WcStatus::SUCCESS)]);
        for (opcode, near, far, len, _) in list {
            let (near, far) =
                (&mut here[near..][..len as usize], &mut there[far..][..len as usize]);
            let (from, to) = if opcode == WrOpcode::RDMA_WRITE { (near, far) } else { (far, near) };
            to.copy_from_slice(from);
        }
    }
    assert!(pair.page() == here && pair.targets_bytes()? == there);
    Ok(())
}

#[test]
fn a_request_that_fails_amid_others_lets_only_the_earlier_ones_land() -> Result<()> {
    for (case, address, key) in [("fault", HALF, 0), ("bounds", 2 * HALF - 4, 0), ("key", 16, 1)] {
        let mut pair = Pair::new(case)?;
        let write = |there, key: usize| (WrOpcode::RDMA_WRITE, 0, there, 8, pair.keys[key]);
        let list = [write(0, 0), write(8, 0), write(address, key), write(24, 0)];
        let ended = pair.post(&list)?;
        assert_eq!(ended, [(2, WcStatus::REM_ACCESS_ERR), (3, WcStatus::WR_FLUSH_ERR)], "{case}");
        let landed = [&pair.page()[..8].repeat(2)[..], &[0; 16]].concat();
        assert_eq!(pair.targets_bytes()?[..32], landed, "{case}");
    }
    Ok(())
}
