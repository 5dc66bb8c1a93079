//! iWARP adapters that take a read's response only into memory that peers may write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ib_provider::{Completions, CqSpec, Events, Handle, MrSpec, NewCq, NewMr, NewQp, NewSrq};
use ib_provider::{ObjectKind, PostRecv, PostSend, Provider, QpSpec, Quirks, SrqSpec};
use ib_soft::{Fabric, Faults};
use ib_transfer::{Domain, Page, Pool, Region, RemoteRegion, Transfer};
use ib_types::{Gid, Lid, PKey};
use ib_verbs::abi::{AsyncEventDesc, ModifyQp, QueryDeviceResp, QueryPortResp, QueryQpResp};
use ib_verbs::raw::{Operation, Refusal, SendRequest};
use ib_verbs::{Access, Device, Error, ErrorKind, GidEntry, ObjectId, Path, Result, SrqStatus};

use crate::rig::{Rig, WAIT, carried, connect, impatient, noise};

const PAGE: usize = 4096;
const PAGES: usize = 256;

#[derive(Default)]
struct State {
    /// The live registrations that peers may write, by adapter and handle.
    open: BTreeMap<(usize, u64), (Range<usize>, NewMr)>,
    /// How many there have been.
    opened: usize,
    /// The count at which it refuses more.
    limit: Option<usize>,
    /// The reads that such an adapter would have failed.
    wrong_reads: usize,
    refuses_to_close: bool,
}

/// One of the embedded adapters, or its send queue, with that quirk.
struct Rnic<T: ?Sized> {
    adapter: usize,
    state: Arc<Mutex<State>>,
    inner: Box<T>,
}

// SAFETY: it passes each request on as it is.
unsafe impl PostSend for Rnic<dyn PostSend> {
    unsafe fn post(&mut self, requests: &[SendRequest<'_>]) -> Result<(), Refusal> {
        let mut state = self.state.lock().unwrap();
        let reads = requests.iter().filter(|it| matches!(it.operation, Operation::Read(_)));
        for sge in reads.flat_map(|it| it.sges) {
            let mut open = state.open.iter().filter(|((adapter, _), _)| *adapter == self.adapter);
            state.wrong_reads += usize::from(!open.any(|(_, (_, mr))| mr.lkey == sge.lkey));
        }
        drop(state);
        // SAFETY: the contract is the same.
        unsafe { self.inner.post(requests) }
    }
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self $(, $argument: $type)*) -> $result {
            self.inner.$name($($argument),*)
        }
    )*};
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name(&self $(, $argument: $type)*) -> $result {
            // SAFETY: the contract is the same.
            unsafe { self.inner.$name($($argument),*) }
        }
    )*};
}

// SAFETY: each call is the embedded device's, or fails without reaching that.
unsafe impl Provider for Rnic<dyn Provider> {
    fn quirks(&self) -> Quirks {
        let mut quirks = self.inner.quirks();
        quirks.reads_need_remote_write = true;
        quirks
    }

    unsafe fn register(&self, spec: &MrSpec) -> Result<NewMr> {
        let is_open = spec.access.contains(Access::REMOTE_WRITE);
        if is_open && self.state.lock().is_ok_and(|it| it.limit == Some(it.opened)) {
            return Err(Error::from_errno(nix::libc::ENOMEM));
        }
        // SAFETY: the contract is the same.
        let mr = unsafe { self.inner.register(spec) }?;
        if is_open {
            let (mut state, bytes) =
                (self.state.lock().unwrap(), spec.address..spec.address + spec.len);
            state.open.insert((self.adapter, mr.handle.0), (bytes, NewMr { ..mr }));
            state.opened += 1;
        }
        Ok(mr)
    }

    unsafe fn create_qp(&self, spec: &QpSpec) -> Result<NewQp> {
        // SAFETY: the contract is the same.
        let qp = unsafe { self.inner.create_qp(spec) }?;
        let sends = Rnic { adapter: self.adapter, state: self.state.clone(), inner: qp.sends };
        Ok(NewQp { sends: Box::new(sends), ..qp })
    }

    unsafe fn destroy(&self, kind: ObjectKind, handle: Handle) -> Result<()> {
        // This is held until the end, since the handle may then be used again.
        let mut state = (kind == ObjectKind::Mr).then(|| self.state.lock().unwrap());
        if state.as_ref().is_some_and(|it| it.refuses_to_close) {
            return Err(Error::from_errno(nix::libc::EIO));
        }
        // SAFETY: the contract is the same.
        unsafe { self.inner.destroy(kind, handle) }?;
        state.as_mut().and_then(|it| it.open.remove(&(self.adapter, handle.0)));
        Ok(())
    }

    forward! {
        fn query_device() -> Result<QueryDeviceResp>;
        fn query_port(port: u8) -> Result<QueryPortResp>;
        fn gids(port: u8) -> Result<Vec<GidEntry>>;
        fn pkeys(port: u8) -> Result<Vec<PKey>>;
        fn completion_vectors() -> u32;
        fn events() -> &dyn Events<AsyncEventDesc>;
        fn alloc_pd() -> Result<Handle>;
        fn create_channel() -> Result<(Handle, Box<dyn Events<ObjectId>>)>;
    }

    forward! {
        unsafe fn create_ah(pd: Handle, path: &Path) -> Result<Handle>;
        unsafe fn create_cq(spec: &CqSpec) -> Result<NewCq>;
        unsafe fn resize_cq(cq: Handle, entries: u32, end: &mut Completions) -> Result<u32>;
        unsafe fn modify_qp(qp: Handle, change: &ModifyQp) -> Result<()>;
        unsafe fn query_qp(qp: Handle) -> Result<QueryQpResp>;
        unsafe fn attach_multicast(qp: Handle, gid: Gid, lid: Lid) -> Result<()>;
        unsafe fn detach_multicast(qp: Handle, gid: Gid, lid: Lid) -> Result<()>;
        unsafe fn create_srq(spec: &SrqSpec) -> Result<NewSrq>;
        unsafe fn resize_srq(srq: Handle, depth: u32, sges: u32, end: &mut Box<dyn PostRecv>) -> Result<u32>;
        unsafe fn arm_srq(srq: Handle, limit: u32) -> Result<()>;
        unsafe fn query_srq(srq: Handle) -> Result<SrqStatus>;
    }
}

/// A pool on two such adapters, and a peer's region to fill it from.
struct Reader {
    rig: Rig,
    state: Arc<Mutex<State>>,
    source: Region,
    pool: Pool,
    start: usize,
}

impl Reader {
    fn new() -> Result<Self> {
        let (fabric, state) = (Fabric::private()?.with_devices(2)?, Arc::<Mutex<State>>::default());
        let device = |(adapter, fabric): (usize, Fabric)| {
            let state = state.clone();
            Device::new(&format!("rnic{adapter}"), "test", move || {
                // SAFETY: the channel is fresh, and its model has the ipath rings.
                let inner = unsafe { ipath::open(fabric.channel()?) }?;
                Ok(Box::new(Rnic { adapter, state: state.clone(), inner }))
            })
        };
        let devices = Vec::from_iter(fabric.adapters().enumerate().map(device));
        let here = Domain::open_with("test", &devices, &impatient())?;
        let there = Domain::open_with("test", &fabric.devices(), &impatient())?;
        let [out, back] = connect(&here, &there);
        let source = there.region().readable().register(noise(PAGES * PAGE))?;
        let region = here.region().allocate(PAGES * PAGE)?;
        let (start, pool) = (region.as_ptr().addr(), region.into_pool(PAGE)?);
        let rig = Rig { fabric, here, there, out: out?, back: back? };
        Ok(Self { rig, state, source, pool, start })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The first so many pages, from the source's last backwards.
    fn pull(&self, count: usize) -> Transfer<Page> {
        let offsets = (0..PAGES).rev().map(|n| (n * PAGE) as u64);
        let pages = self.pool.try_take(count).unwrap().into_iter().zip(offsets);
        Transfer::read().pages(&self.source.remote(), pages)
    }

    fn are_right(&self, pages: &[Page]) -> bool {
        pages.iter().zip(self.source.rchunks(PAGE)).all(|(page, bytes)| page[..] == *bytes)
    }

    /// The parts of the pool that peers can write now, each with its key.
    fn open(&self) -> Vec<(Range<usize>, u32)> {
        let within = |(bytes, mr): &(Range<usize>, NewMr)| {
            let overlaps = bytes.start < self.start + PAGES * PAGE && self.start < bytes.end;
            overlaps.then(|| (bytes.start - self.start..bytes.end - self.start, mr.rkey))
        };
        let mut open = Vec::from_iter(self.state().open.values().filter_map(within));
        open.sort_by_key(|(bytes, _)| bytes.start);
        open
    }
}

#[test]
fn a_destination_is_closed_before_a_read_and_after_it() -> Result<()> {
    let reader = Reader::new()?;
    let (pull, before) = (reader.pull(PAGES), reader.state().opened);
    assert_eq!(reader.open(), []);
    let pages = reader.rig.out.run(pull, WAIT)?;
    assert!(reader.are_right(&pages) && reader.open().is_empty());
    assert_eq!(reader.state().opened - before, PAGES);

    // The read that confirms a write has a destination too.
    let sink = reader.rig.there.region().writable().allocate(PAGE)?;
    let push = Transfer::write().pages(&sink.remote(), pages.into_iter().map(|page| (page, 0)));
    reader.rig.out.run(push.notify(1), WAIT)?;
    let state = reader.state();
    assert_eq!((state.opened - before, state.wrong_reads), (PAGES, 0));
    Ok(())
}

#[test]
fn only_the_bytes_of_a_read_that_is_out_are_open() -> Result<()> {
    let reader = Reader::new()?;
    reader.rig.fabric.set_faults(&Faults::new().delay(WAIT..=WAIT))?;
    let (page, ranges) = (reader.pool.try_take(2)?.remove(1), [(10..20, 0), (100..1000, 50)]);
    let pull = reader.rig.out.start(Transfer::read().ranges(page, &reader.source.remote(), ranges));
    let open = reader.open();
    let ranges = Vec::from_iter(open.iter().map(|(bytes, _)| bytes.clone()));
    assert_eq!(ranges, [PAGE + 10..PAGE + 20, PAGE + 100..PAGE + 1000]);

    // Cancelling does not call the requests back.
    drop(pull);
    assert_eq!((reader.open(), reader.pool.available()), (open.clone(), PAGES - 1));
    reader.rig.fabric.set_faults(&Faults::new())?;
    reader.rig.out.disconnect();
    let pages = reader.pool.take(PAGES).wait(WAIT)?;
    assert_eq!(reader.open(), []);

    // A peer that has kept a key gets nowhere with it.
    let mut descriptor = reader.pool.remote().to_bytes();
    descriptor[5] = 2;
    for at in [33, 38] {
        descriptor[at..at + 4].copy_from_slice(&open[0].1.to_be_bytes());
    }
    let [_out, back] = connect(&reader.rig.here, &reader.rig.there);
    let bytes = [(reader.rig.there.region().register(noise(10))?, PAGE as u64 + 10)];
    let push = Transfer::write().pages(&RemoteRegion::from_bytes(&descriptor)?, bytes);
    assert_eq!(back?.run(push, WAIT).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert!(pages.iter().all(|page| page[..] == [0; PAGE]));
    Ok(())
}

#[test]
fn an_adapter_that_fails_leaves_nothing_open() -> Result<()> {
    let reader = Reader::new()?;
    reader.rig.fabric.set_faults(&Faults::new().fail_adapter(1, 80))?;
    let pages = reader.rig.out.run(reader.pull(PAGES), WAIT)?;
    assert!(reader.are_right(&pages) && reader.open().is_empty());
    let bytes = carried(&reader.rig.out);
    assert!(bytes[0] > bytes[1] && reader.state().wrong_reads == 0, "{bytes:?}");
    Ok(())
}

#[test]
fn a_cancelled_read_is_closed_before_its_pages_come_back() -> Result<()> {
    let (reader, delay) = (Reader::new()?, Duration::from_micros(200));
    reader.rig.fabric.set_faults(&Faults::new().delay(delay..=delay))?;
    drop(reader.rig.out.start(reader.pull(PAGES)));
    let _pages = reader.pool.take(PAGES).wait(WAIT)?;
    assert!(reader.open().is_empty() && reader.rig.out.ended().is_none());
    Ok(())
}

#[test]
fn memory_that_peers_may_write_anyway_is_not_registered_again() -> Result<()> {
    let reader = Reader::new()?;
    let sink = reader.rig.here.region().writable().register(vec![0u8; PAGES * PAGE])?;
    let before = reader.state().opened;
    let pull = Transfer::read().pages(&reader.source.remote(), [(sink, 0)]);
    let sink = reader.rig.out.run(pull, WAIT)?.remove(0);
    assert!(sink.into_owner::<Vec<u8>>()? == reader.source[..]);
    let state = reader.state();
    assert_eq!((state.opened, state.wrong_reads), (before, 0));
    Ok(())
}

#[test]
fn a_destination_that_cannot_be_opened_fails_its_read_and_no_more() -> Result<()> {
    let reader = Reader::new()?;
    // Midway through the second batch.
    let limit = reader.state().opened + 100;
    reader.state().limit = Some(limit);
    let (error, rest) = reader.rig.out.run(reader.pull(PAGES), WAIT).unwrap_err().into_parts();
    assert_eq!(error.kind(), ErrorKind::MemoryLock, "{error}");
    drop(rest.reclaim().wait(WAIT)?);
    assert_eq!(reader.open(), []);

    reader.state().limit = None;
    assert!(reader.are_right(&reader.rig.out.run(reader.pull(PAGES), WAIT)?));
    assert!(reader.rig.out.lanes().iter().all(|lane| lane.failure.is_none()));
    Ok(())
}

#[test]
fn memory_leaks_when_its_destination_cannot_be_closed() -> Result<()> {
    let reader = Reader::new()?;
    reader.state().refuses_to_close = true;
    let rest = reader.rig.out.run(reader.pull(1), WAIT).unwrap_err().into_inner();
    let error = rest.reclaim().wait(Duration::from_millis(20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(reader.open().len(), 1);
    let Reader { rig, pool, .. } = reader;
    drop(rig);
    assert_eq!(pool.available(), PAGES - 1);
    Ok(())
}
