//! Memory windows and inline data, which a device may lack. B owns the window, and A uses it.

use super::prelude::*;

const ONE: MwType = MwType::TYPE_1;
const TWO: MwType = MwType::TYPE_2;

pub(super) const CASES: &[Case] = &[
    ("window/type-1-write-read-atomic", |t| transfers(t, ONE)),
    ("window/type-2-write-read-atomic", |t| transfers(t, TWO)),
    ("window/type-1-unbound", |t| unbound(t, ONE)),
    ("window/type-2-unbound", |t| unbound(t, TWO)),
    ("window/type-1-old-key", |t| old_key(t, ONE)),
    ("window/type-2-old-key", |t| old_key(t, TWO)),
    ("window/type-1-dropped", |t| dropped(t, ONE)),
    ("window/type-2-dropped", |t| dropped(t, TWO)),
    ("window/type-1-other-qp", |t| other_qp(t, ONE)),
    ("window/type-2-other-qp", |t| other_qp(t, TWO)),
    ("window/type-1-lacks-right", |t| denies(t, 8, Access::REMOTE_READ, |_, it| it)),
    ("window/type-1-range", |t| denies(t, 8, WRITE, |_, it| beyond(it, 32))),
    // Whatever a device makes of a window's range, the buffer next to the memory is out of reach.
    ("window/type-1-past-the-memory", |t| denies(t, LEN, WRITE, |_, it| beyond(it, LEN as u64))),
    ("window/type-1-key-of-the-memory", |t| denies(t, LEN, WRITE, |s, _| s.memory.remote())),
    // None of these reaches the device, which would fail the queue pair.
    ("window/type-2-refused-bindings", |t| {
        let mut s = Scene::new(t, TWO)?;
        refused("unbinding first", s.b.send.unbind(&mut s.window, 0), EINVAL)?;
        for (range, access) in [(0..LEN + 1, WRITE), (8..8, WRITE), (0..8, Access::MW_BIND)] {
            let what = format!("binding {range:?} for {access:?}");
            refused(what, s.b.send.bind(&mut s.window, range, access, 0), EINVAL)?;
        }
        let remote = s.bind(0..8, WRITE)?;
        refused("binding twice", s.b.send.bind(&mut s.window, 0..8, WRITE, 0), EINVAL)?;
        let Err(failure) = s.memory.revoke() else {
            return Err(Stop::mismatch("revoking under a window", "EBUSY", "success"));
        };
        same("revoking under a window", failure.kind(), ErrorKind::Busy)?;
        s.memory = failure.into_inner();
        s.write(remote, SUCCESS)?;
        s.unbind()?;
        refused("unbinding twice", s.b.send.unbind(&mut s.window, 0), EINVAL)?;
        s.ends_with_pings(&[0])
    }),
    // The pieces are joined, and their keys are ignored.
    ("inline/gathered", |t| {
        let (mut a, mut b) = t.pair(&t.with_lists()?.max_inline(32))?;
        needs_inline(&a)?;
        let pieces = [100..103, 7..8, 500..528].map(|range| bad_lkey(a.memory.sge(range)));
        b.recv(64)?;
        a.send_list(&pieces, SIGNALLED | SendFlags::INLINE)?;
        a.delivered(&mut b, 32)?;
        let message = [100..103, 7..8, 500..528].map(|range| a.memory.pattern(range));
        b.memory.holds(&[(0, &message.concat())])
    }),
    ("inline/empty-with-immediate", |t| {
        let (mut a, mut b) = t.connections(&rc().max_inline(32))?;
        needs_inline(&a)?;
        b.recv.post(t.pd.buffer(8)?)?;
        let posted = a.send.post(Request::send(Payload::Inline(&[])).immediate(IMMEDIATE));
        let is_lacking = t.is_iwarp() && posted.as_ref().is_err_and(|it| lacks(it.error()));
        needs(!is_lacking, "the device has no immediate data")?;
        posted?;
        a.send.wait(PATIENCE)?.finish()?;
        let got = b.recv.wait(PATIENCE)?;
        let seen = (got.status(), got.byte_len(), got.immediate());
        same("the receive", seen, (SUCCESS, 0, Some(IMMEDIATE)))
    }),
    ("inline/datagram", |t| {
        let mut cq = t.context.create_cq(2)?;
        let mut qp = t.pd.create_qp(&t.ud()?.max_inline(32), &mut cq)?;
        needs_inline(&qp)?;
        let own = qp.address()?;
        let ah = t.pd.create_ah(&t.context.path_to(t.port_number, own.lid, own.gid)?)?;
        qp.recv.post(&mut cq, Receive::new(t.pd.buffer(64)?).tag(1))?;
        qp.send.post(&mut cq, Request::datagram(Payload::Inline(b"ping"), &ah, own.qpn, QKEY))?;
        let mut both = [cq.wait(PATIENCE)?, cq.wait(PATIENCE)?];
        both.sort_by_key(|it| it.tag());
        let [sent, received] = both;
        sent.finish()?;
        let datagram = received.finish()?;
        same_bytes("the payload", datagram.get(Grh::LEN..).unwrap_or(&[]), b"ping")
    }),
    // A slot that held inline bytes next holds a scatter list, and the other way round.
    ("inline/round-the-ring", |t| {
        let (mut a, mut b) = t.connections(&rc().max_inline(32))?;
        needs_inline(&a)?;
        let (mut inbox, mut outbox) = (t.pd.buffer(32)?, t.pd.buffer(32)?);
        for round in 0..3 * a.capacity().send_depth as usize {
            let message = vec![round as u8; 32 - round % 32];
            b.recv.post(inbox)?;
            if round % 3 == 0 {
                outbox.copy_from(&message)?;
                outbox = carry_out(&mut a, outbox)?;
            } else {
                carry_out(&mut a, Request::send(Payload::Inline(&message)))?;
            }
            inbox = b.recv.wait(PATIENCE)?.finish()?;
            same_bytes(format!("message {round}"), &inbox, &message)?;
        }
        Ok(())
    }),
];

const LEN: usize = 64;
const WRITE: Access = Access::REMOTE_WRITE;

/// Two connections, and a window of B's onto `LEN` zeroes that have more zeroes after them.
struct Scene<'t> {
    t: &'t Test<'t>,
    a: Connection,
    b: Connection,
    window: Window,
    memory: WindowMemory,
    neighbour: Buffer,
}

impl<'t> Scene<'t> {
    fn new(t: &'t Test, kind: MwType) -> Outcome<Self> {
        let type_2 = DeviceCaps::MEM_WINDOW_TYPE_2A | DeviceCaps::MEM_WINDOW_TYPE_2B;
        needs(t.device.max_mw > 0, "the device has no memory windows")?;
        let has_kind = kind == ONE || t.device.capabilities.intersects(type_2);
        needs(has_kind, "the device has no windows of type 2")?;
        let (a, b) = t.connections(&rc())?;
        let mut buffer = t.pd.buffer(2 * LEN)?;
        let neighbour = buffer.split_off(LEN)?;
        let memory = buffer.expose_by_window()?;
        let window = memory.window(kind)?;
        Ok(Self { t, a, b, window, memory, neighbour })
    }

    #[track_caller]
    fn bind(&mut self, range: std::ops::Range<usize>, access: Access) -> Outcome<RemoteBuffer> {
        let remote = self.b.send.bind(&mut self.window, range, access, 7)?;
        self.changed(WcOpcode::BIND_MW).map(|()| remote)
    }

    #[track_caller]
    fn unbind(&mut self) -> Outcome {
        self.b.send.unbind(&mut self.window, 7)?;
        self.changed(match self.window.kind() {
            ONE => WcOpcode::BIND_MW,
            _ => WcOpcode::LOCAL_INV,
        })
    }

    #[track_caller]
    fn changed(&mut self, opcode: WcOpcode) -> Outcome {
        let done = self.b.send.wait(PATIENCE)?;
        let seen = (done.tag(), done.status(), done.opcode());
        same("the window's completion", seen, (7, SUCCESS, opcode))
    }

    /// A writes `ping`, which must end with `status`.
    #[track_caller]
    fn write(&mut self, target: RemoteBuffer, status: WcStatus) -> Outcome {
        let ping = self.t.pd.register(b"ping".to_vec())?;
        self.a.send.post(Request::write(ping, target))?;
        let seen = self.a.send.wait(PATIENCE)?.status();
        let t = self.t;
        if t.is_iwarp() && seen == SUCCESS {
            // The write has only left. B's state shows what became of it.
            t.settle();
            same("B's state", self.b.query()?.state, if status == SUCCESS { RTS } else { ERR })?;
        } else {
            same("the write", t.status_as(seen, status), status)?;
        }
        if status != SUCCESS {
            t.expect_failure();
            t.event_unless(NoResponderEvent, EventType::QP_ACCESS_ERR, self.b.id())?;
        }
        Ok(())
    }

    /// Takes the memory back, which must be zero but for `ping` at these offsets.
    #[track_caller]
    fn ends_with_pings(self, offsets: &[usize]) -> Outcome {
        let mut expected = [0; 2 * LEN];
        offsets.iter().for_each(|&at| expected[at..at + 4].copy_from_slice(b"ping"));
        drop(self.window);
        let seen = [&self.memory.revoke()?[..], &self.neighbour].concat();
        same_bytes("the memory", &seen, &expected)
    }
}

fn transfers(t: &Test, kind: MwType) -> Outcome {
    let mut s = Scene::new(t, kind)?;
    t.needs_atomics()?;
    let remote = s.bind(16..32, WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC)?;
    same("the window", (remote.len, s.window.remote()), (16, Some(remote)))?;
    s.write(remote, SUCCESS)?;
    let read = Request::read(t.pd.buffer(6)?, remote);
    same_bytes("what was read", &carry_out(&mut s.a, read)?, b"ping\0\0")?;

    let add = u64::from_ne_bytes(*b"ping\0\0\0\0");
    carry_out(&mut s.a, Request::fetch_add(t.pd.buffer(8)?, remote.slice(8..)?, add))?;
    s.ends_with_pings(&[16, 24])
}

fn unbound(t: &Test, kind: MwType) -> Outcome {
    let mut s = Scene::new(t, kind)?;
    let remote = s.bind(0..8, WRITE)?;
    s.write(remote, SUCCESS)?;
    s.unbind()?;
    s.write(remote.slice(4..)?, REM_ACCESS)?;
    s.ends_with_pings(&[0])
}

fn old_key(t: &Test, kind: MwType) -> Outcome {
    let mut s = Scene::new(t, kind)?;
    let old = s.bind(0..8, WRITE)?;
    if kind == TWO {
        s.unbind()?;
    }
    let new = s.bind(0..8, WRITE)?;
    s.write(new.slice(4..)?, SUCCESS)?;
    s.write(old, REM_ACCESS)?;
    s.ends_with_pings(&[4])
}

fn dropped(t: &Test, kind: MwType) -> Outcome {
    let mut s = Scene::new(t, kind)?;
    let remote = s.bind(0..8, WRITE)?;
    s.window = s.memory.window(kind)?;
    s.write(remote, REM_ACCESS)?;
    s.ends_with_pings(&[])
}

fn other_qp(t: &Test, kind: MwType) -> Outcome {
    let mut s = Scene::new(t, kind)?;
    let remote = s.bind(0..8, WRITE)?;
    let (a, b) = t.connections(&rc())?;
    let _first = (std::mem::replace(&mut s.a, a), std::mem::replace(&mut s.b, b));
    if kind == ONE {
        s.write(remote, SUCCESS)?;
        return s.ends_with_pings(&[0]);
    }
    refused("unbinding elsewhere", s.b.send.unbind(&mut s.window, 0), EINVAL)?;
    s.write(remote, REM_ACCESS)?;
    s.ends_with_pings(&[])
}

type Target = fn(&Scene, RemoteBuffer) -> RemoteBuffer;

/// A window onto the first `len` bytes does not let A write to what `target` makes of it.
fn denies(t: &Test, len: usize, access: Access, target: Target) -> Outcome {
    let mut s = Scene::new(t, ONE)?;
    let window = s.bind(0..len, access)?;
    s.write(target(&s, window), REM_ACCESS)?;
    s.ends_with_pings(&[])
}

/// Names the bytes at `offset` from a window's start, wherever the window ends.
fn beyond(window: RemoteBuffer, offset: u64) -> RemoteBuffer {
    RemoteBuffer { address: window.address + offset, ..window }
}

fn needs_inline(qp: &QpControl) -> Outcome {
    needs(qp.capacity().max_inline >= 32, "the device has no inline data")
}
