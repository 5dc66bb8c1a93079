//! Prints the bytes of each kind of send WQE, and what an adapter reads in them: something to hold
//! against a dump of a send queue.
//!
//! ```console
//! $ cargo run -p mlx5 --example wqe_bytes
//! ```

use std::ptr::NonNull;

use mlx5::device::{Memory, Segment, SendQueue};
use mlx5::ring::{Register, SendRing, Wqe};
use mlx5::wqe::{Atomic, CtrlFlags, OCTOWORD, Opcode, Raddr};
use mlx5::{QpType, Qpn, Sge};

/// A ring of one basic block, which is enough for each of these, its record and a register.
#[repr(align(64))]
struct Page([u8; 64 + 8 + 8]);

fn show(opcode: Opcode, fill: impl FnOnce(&mut Wqe)) {
    let (mut page, qpn) = (Page([0; 80]), Qpn::new(0x11));
    let start = NonNull::from(&mut page.0).cast::<u8>();
    // SAFETY: the three places lie in the page, aligned to 8, and no reference to it is made until
    // the ends are done. The ring is empty, and this adapter follows no address.
    let (wqe, payload) = unsafe {
        let (record, register) = (start.add(64), Register { start: start.add(72), half: 0 });
        let mut ring = SendRing::new(start, 1, qpn, record.cast(), register);
        let mut writer = ring.writer();
        let mut wqe = writer.begin();
        fill(&mut wqe);
        let written = wqe.finish(opcode, CtrlFlags::CQ_UPDATE, 0);
        ring.ring(writer, written, true);

        let mut payload = Vec::new();
        let mut adapter = SendQueue::new(Memory::new(start, 64, record), QpType::RC, qpn);
        let wqe = adapter.fetch(|segment| {
            payload.push(match segment {
                Segment::Data(data) => format!("{:x?}", Sge::from(data)),
                Segment::Inline(bytes) => format!("{} bytes inline", bytes.len()),
            });
        });
        (wqe.expect("the doorbell has rung"), payload.join(", "))
    };
    println!("{opcode:?}: {payload}");
    assert!(wqe.work.is_ok(), "an adapter would refuse it: {wqe:?}");
    for octoword in page.0.chunks(OCTOWORD).take(wqe.ctrl.octowords().into()) {
        let word = |word: &[u8]| word.iter().map(|it| format!("{it:02x}")).collect::<String>();
        println!("    {}", octoword.chunks(4).map(word).collect::<Vec<_>>().join(" "));
    }
}

fn main() {
    let local = Sge { addr: 0x7f00_0000_1000, length: 8, lkey: 0x1234 };
    let remote = Raddr { raddr: 0x7e00_0000_2000.into(), rkey: 0x5678.into(), ..Raddr::default() };
    show(Opcode::SEND, |wqe| wqe.gather(&[local]));
    show(Opcode::SEND, |wqe| {
        let text = b"hello";
        let addr = text.as_ptr().expose_provenance() as u64;
        // SAFETY: the entry is that of `text`.
        unsafe { wqe.gather_inline(&[Sge { addr, length: 5, lkey: 0 }]) };
    });
    for opcode in [Opcode::RDMA_WRITE, Opcode::RDMA_READ] {
        show(opcode, |wqe| {
            wqe.push(remote);
            wqe.gather(&[local]);
        });
    }
    show(Opcode::ATOMIC_CS, |wqe| {
        wqe.push(remote);
        wqe.push(Atomic { swap_add: 1.into(), compare: 0.into() });
        wqe.gather(&[local]);
    });
}
