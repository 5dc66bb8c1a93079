//! The adapter's ends, on rings that hold what no library would write.
//!
//! What they make of sound rings is checked by running stock libmlx5 on the embedded device.

use std::ptr::NonNull;

use ib_types::Qpn;
use ib_uverbs::abi::QpType;
use mlx5::cqe::{Cqe, CqeOpcode, OpOwn, Scatter};
use mlx5::device::{CompletionQueue, Malformed, Memory, ReceiveQueue, Segment, SendQueue};
use mlx5::doorbell::Arm;
use mlx5::wqe::{Ctrl, CtrlFlags, INLINE_SEG, Opcode};
use proptest::prelude::*;
use zerocopy::IntoBytes;

const QPN: Qpn = Qpn::new(0x1234);
const LEN: usize = 256;

/// A ring, and after it its doorbell record.
struct Program(NonNull<[u32; LEN / 4 + 2]>);

impl Program {
    fn new() -> Self {
        Self(Box::leak(Box::new([0; LEN / 4 + 2])).into())
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: no end is in the middle of a call, and none keeps a reference.
        unsafe {
            (*self.0.as_ptr()).as_mut_bytes()[offset..][..bytes.len()].copy_from_slice(bytes)
        };
    }

    fn set_record(&self, word: usize, value: u32) {
        self.write(LEN + 4 * word, &value.to_be_bytes());
    }

    fn memory(&self) -> Memory {
        // SAFETY: both lie in the allocation, and each test drops its ends first.
        unsafe { Memory::new(self.0.cast(), LEN, self.0.cast().add(LEN)) }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

#[test]
fn each_kind_of_malformed_wqe_is_told_and_passed() {
    let ctrl = |opcode, index, qpn, size| Ctrl::new(opcode, index, qpn, size, CtrlFlags::empty());
    let inline = |len: u32| INLINE_SEG | len;
    for (kind, ctrl, at, word, cause) in [
        (QpType::RC, ctrl(Opcode::SEND, 0, QPN, 0), 1, 0, Malformed::Size),
        (QpType::RC, ctrl(Opcode::SEND, 0, QPN, 5), 1, 0, Malformed::Size),
        (QpType::RC, ctrl(Opcode::SEND, 1, QPN, 1), 1, 0, Malformed::Identity),
        (QpType::RC, ctrl(Opcode::SEND, 0, Qpn::new(7), 1), 1, 0, Malformed::Identity),
        (QpType::RC, ctrl(Opcode::TSO, 0, QPN, 1), 1, 0, Malformed::Opcode),
        (QpType::UC, ctrl(Opcode::RDMA_READ, 0, QPN, 3), 1, 0, Malformed::Opcode),
        (QpType::UD, ctrl(Opcode::RDMA_WRITE, 0, QPN, 3), 1, 0, Malformed::Opcode),
        (QpType::RC, ctrl(Opcode::ATOMIC_FA, 0, QPN, 2), 1, 0, Malformed::Truncated),
        (QpType::RC, ctrl(Opcode::SEND, 0, QPN, 2), 1, inline(13), Malformed::Truncated),
        (QpType::RC, ctrl(Opcode::RDMA_READ, 0, QPN, 3), 2, inline(4), Malformed::Inline),
    ] {
        let program = Program::new();
        program.write(0, ctrl.as_bytes());
        program.write(16 * at, &u32::to_be_bytes(word));
        program.set_record(1, 1);
        let mut queue = SendQueue::new(program.memory(), kind, QPN);
        assert_eq!(queue.fetch(|_| {}).unwrap().work, Err(cause), "{ctrl:?}");
        assert!(queue.fetch(|_| {}).is_none());
    }
}

/// Octowords that mostly get past the first checks.
fn octoword() -> impl Strategy<Value = Vec<u8>> {
    let opcode = prop::sample::select(&[0, 1, 8, 9, 0xa, 0xb, 0x10, 0x11, 0x12, 0x25][..]);
    let ctrl = (opcode, 0..4u16, 0..20u8).prop_map(|(opcode, index, size)| {
        Ctrl::new(Opcode(opcode), index, QPN, size, CtrlFlags::empty()).as_bytes().to_vec()
    });
    let inline = (0..400u32).prop_map(|len| [(INLINE_SEG | len).to_be_bytes(); 4].concat());
    prop_oneof![ctrl, inline, any::<[u8; 16]>().prop_map(Vec::from)]
}

proptest! {
    #[test]
    fn any_ring_is_read_within_its_bounds_and_to_its_end(
        ring in prop::collection::vec(octoword(), LEN / 16),
        posted in 0..12u32,
        kind in prop::sample::select(&[QpType::RC, QpType::UC, QpType::UD][..]),
    ) {
        let program = Program::new();
        program.write(0, &ring.concat());
        (0..2).for_each(|word| program.set_record(word, posted));
        let start = program.0.addr().get();
        let check = |segment| {
            if let Segment::Inline(bytes) = segment {
                assert!(bytes.addr().get() - start + bytes.len() <= LEN);
            }
        };
        let mut sq = SendQueue::new(program.memory(), kind, QPN);
        let fetched = std::iter::from_fn(|| sq.fetch(check)).take(100).count();
        prop_assert!(fetched <= posted as usize && sq.waiting() == 0);
        let mut srq = ReceiveQueue::shared(program.memory(), 64);
        let taken = (0..100).take_while(|_| srq.fetch(|index, sges| index < 4 && sges.len() <= 3));
        prop_assert_eq!(taken.count(), posted as usize);
    }
}

#[test]
fn a_cq_answers_each_sequence_number_once() {
    let program = Program::new();
    let mut cq = CompletionQueue::new(program.memory(), 64);
    let cqe = |solicited| Cqe {
        op_own: OpOwn::new(CqeOpcode::RESP_SEND, Scatter::empty(), solicited),
        ..Cqe::default()
    };
    let arm = |sequence, solicited, consumer_index| {
        program.set_record(1, Arm { sequence, solicited, consumer_index }.word());
    };
    cq.push(cqe(false), &[]);
    assert!(!cq.take_event(), "it has never been armed");
    arm(0, false, 0);
    assert!(cq.take_event(), "a CQE from before the request counts");
    cq.push(cqe(true), &[]);
    arm(0, false, 1);
    assert!(!cq.take_event(), "the event has not been read");
    arm(1, true, 2);
    cq.push(cqe(false), &[]);
    assert!(!cq.take_event() && !cq.is_full());
    cq.push(cqe(true), &[]);
    assert!(cq.take_event() && !cq.take_event() && cq.is_full());
}
