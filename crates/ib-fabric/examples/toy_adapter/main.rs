//! The smallest model of an adapter: a ring format, and an RC queue pair that is connected to
//! itself. It writes once with the right key and once with a wrong one.
//!
//!     cargo run -p ib-fabric --example toy_adapter

mod format;

use std::time::{Duration, Instant};

use format::{SHAPE, Toy, completion};
use ib_fabric::abi::{Access, ModifyQp, QpAttrMask as Mask, QpDest, QpState, QpType, RegMr};
use ib_fabric::abi::{SendWr, Sge, WcStatus, WrOpcode};
use ib_fabric::{Block, Error, EventQueue, EventRoute, Lid, Mtu, Node, Playback, Port, Posts};
use ib_fabric::{QpSpec, Queue, QueuePair, Receives, Result};

const LID: Lid = Lid::new(1);

fn connect_to_itself(qp: &QueuePair<Toy>) -> Result<()> {
    let mut change = ModifyQp {
        qp_access_flags: Access::REMOTE_WRITE,
        dest: QpDest { dlid: LID, ..QpDest::default() },
        dest_qp_num: qp.number(),
        path_mtu: Mtu::MTU_4096,
        ..ModifyQp::default()
    };
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    for (state, mask) in [
        (QpState::INIT, Mask::PORT | Mask::PKEY_INDEX | Mask::ACCESS_FLAGS),
        (QpState::RTR, path | Mask::RQ_PSN | Mask::MIN_RNR_TIMER | Mask::MAX_DEST_RD_ATOMIC),
        (QpState::RTS, retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC),
    ] {
        (change.qp_state, change.attr_mask) = (state, mask | Mask::STATE);
        qp.modify(&change, || Ok(()))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let node = Node::<Toy>::join("example", || Ok(Playback::default()))?;
    let events = EventQueue::new()?;
    let mut cq = Queue::completions(&node, SHAPE, EventRoute::new(1, events.clone()))?;
    let port = Port { lid: LID, mtu: Mtu::MTU_4096, max_message: 1 << 20, ..Port::default() };
    let spec = QpSpec { signals_all: true, ..QpSpec::new(port, QpType::RC, cq.index()) };
    let mut qp = QueuePair::new(&node, spec, Receives::Own(SHAPE), EventRoute::new(2, events))?;
    connect_to_itself(&qp)?;

    let memory = Block::new(&node, 16)?.mapping();
    let words = memory.start().cast::<[u64; 2]>();
    let (start, access_flags) = (words.as_ptr() as u64, Access::LOCAL_WRITE | Access::REMOTE_WRITE);
    let command = RegMr { start, hca_va: start, length: 16, access_flags, ..RegMr::default() };
    // SAFETY: the block is a page that may be written, and is kept until the region has ended.
    let region = unsafe {
        words.write([42, 0]);
        node.register(&command)?
    };

    let (key, deadline) = (region.key(), Instant::now() + Duration::from_secs(10));
    let cases = [(key, WcStatus::SUCCESS), (key + 1, WcStatus::REM_ACCESS_ERR)];
    for (index, (rkey, expected)) in (0..).zip(cases) {
        let mut write = SendWr { opcode: WrOpcode::RDMA_WRITE, num_sge: 1, ..SendWr::default() };
        write.set_rdma(start + 8, rkey);
        let posts =
            Posts { requests: &[write], sges: &[Sge { addr: start, length: 8, lkey: key }] };
        let no_datagrams = |_, _| Err(Error::invalid("this adapter has no address handles"));
        // SAFETY: the request has no inline data.
        let posted = unsafe { node.post((spec.owner, qp.index()), posts, no_datagrams) };
        posted.expect("the queue pair exists")?;
        let status = loop {
            assert!(Instant::now() < deadline, "the write has not completed");
            if let Some(wc) = completion(&cq, index) {
                break wc.status;
            }
        };
        println!("a write with the key {rkey:#x}: {status}");
        assert_eq!(status, expected);
    }

    node.deregister(&region)?;
    // SAFETY: the block is still mapped, and the fabric can no longer write it.
    assert_eq!(unsafe { words.read() }, [42, 42]);
    qp.destroy()?;
    cq.destroy().map(drop)
}
