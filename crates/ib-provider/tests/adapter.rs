//! A driver in the manner of a hardware adapter's: it learns numbers from the kernel's responses,
//! keeps its CQ in the process's own memory and arms that with a doorbell.

#![cfg(feature = "std")]

use std::fs::File;
use std::os::fd::IntoRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use ib_provider::uverbs::{self, Channel, Client, Driver};
use ib_provider::{ArmCq, Completions, CqSpec, Doorbell, Error, GidEntry, Handle, NewCq, NewQp};
use ib_provider::{
    NewSrq, Notify, ObjectId, ObjectKind, PollCq, PostRecv, QpSpec, Result, barrier,
};
use ib_sys::Mapping;
use ib_types::PKey;
use ib_uverbs::abi::{AllocPd, CreateCq, CreateQp, CreateSrq, ModifySrq, ResizeCq, Wc};
use ib_uverbs::codec::{AbiVersion, Decoder, Opcode};
use nix::errno::Errno;
use nix::sys::mman::{MsFlags, msync};
use zerocopy::IntoBytes;

const PAGE: usize = 4096;
/// What the driver asks of the kernel, and what it is told.
const FEATURES: [u8; 8] = *b"features";
const DOORBELL_PAGE: u32 = 0x7000;
const PD_NUMBER: u32 = 0x51;
/// The offset of the register that arms a CQ.
const ARM: usize = 0x20;

struct Kernel {
    registers: Mapping,
    /// The address of the CQ's memory.
    cq: AtomicUsize,
    is_busy: AtomicBool,
    commands: Mutex<Vec<Opcode>>,
}

impl Kernel {
    fn cq(&self) -> *mut u64 {
        ptr::with_exposed_provenance_mut(self.cq.load(SeqCst))
    }

    fn is_cq_mapped(&self) -> bool {
        // SAFETY: this only asks about the range.
        unsafe { msync(NonNull::new(self.cq().cast()).unwrap(), PAGE, MsFlags::MS_ASYNC) }.is_ok()
    }
}

// SAFETY: it writes only responses, at the lengths that their commands give.
unsafe impl Channel for Kernel {
    fn version(&self) -> AbiVersion {
        AbiVersion::V6
    }

    fn driver_version(&self) -> u32 {
        1
    }

    unsafe fn command(&self, bytes: &[u8]) -> Result<()> {
        let opcode = Decoder::new(self.version()).decode(bytes)?.opcode();
        self.commands.lock().unwrap().push(opcode);
        let data = *bytes.last_chunk::<8>().unwrap();
        // The core's words of the response, and then the driver's.
        let response = match opcode {
            Opcode::GetContext => {
                assert_eq!(data, FEATURES);
                vec![File::open("/dev/null")?.into_raw_fd() as u32, 1, DOORBELL_PAGE]
            }
            Opcode::AllocPd => vec![3, PD_NUMBER],
            Opcode::CreateCq => {
                self.cq.store(u64::from_ne_bytes(data) as usize, SeqCst);
                vec![5, 1]
            }
            Opcode::DestroyCq if self.is_busy.swap(false, SeqCst) => {
                return Err(Error::from_errno(Errno::EBUSY as i32));
            }
            Opcode::DestroyCq => vec![0, 0],
            other => unreachable!("no test sends {other:?}"),
        };
        assert_eq!(usize::from(u16::from_ne_bytes([bytes[6], bytes[7]])), response.len());
        let address = u64::from_ne_bytes(*bytes[8..].first_chunk().unwrap()) as usize;
        let (from, to) = (response.as_bytes(), ptr::with_exposed_provenance_mut::<u8>(address));
        // SAFETY: the command has room for that many words.
        unsafe { to.copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    fn map(&self, offset: u64, len: usize) -> Result<Mapping> {
        assert_eq!((offset, len), (DOORBELL_PAGE.into(), PAGE));
        Ok(self.registers.clone())
    }

    fn gids(&self, _: u8) -> Result<Vec<GidEntry>> {
        Ok(Vec::new())
    }

    fn pkeys(&self, _: u8) -> Result<Vec<PKey>> {
        Ok(Vec::new())
    }
}

struct Adapter {
    registers: Mapping,
}

/// A CQ of one CQE: a word that says that it has been written, and its `wr_id`.
struct Cq(Mapping);

// SAFETY: it reports what the adapter has written, once.
unsafe impl PollCq for Cq {
    fn poll(&mut self, out: &mut [Wc]) -> Result<usize> {
        let cqe = self.0.start().cast::<u64>();
        // SAFETY: the mapping has a page.
        unsafe {
            if cqe.read_volatile() == 0 {
                return Ok(0);
            }
            barrier::from_device();
            out[0] = Wc { wr_id: cqe.add(1).read(), ..Wc::default() };
            cqe.write_volatile(0);
        }
        Ok(1)
    }
}

struct Arm(Doorbell, u32);

impl ArmCq for Arm {
    unsafe fn arm(&self, notify: Notify) -> Result<()> {
        let word = u64::from(notify == Notify::Solicited) << 32 | u64::from(self.1);
        barrier::to_device();
        // SAFETY: nothing is behind the register.
        unsafe { self.0.ring(word.to_be_bytes()) };
        Ok(())
    }
}

// SAFETY: the client keeps a CQ's memory until the CQ is destroyed.
unsafe impl Driver for Adapter {
    fn alloc_pd(&self, client: &Client, alloc: &AllocPd) -> Result<Handle> {
        // SAFETY: the command holds no address.
        let (pd, number): (_, u32) = unsafe { client.call_with(alloc, &[]) }?;
        Ok(Handle(u64::from(number) << 32 | u64::from(pd.pd_handle)))
    }

    unsafe fn create_cq(&self, client: &Client, create: &CreateCq) -> Result<NewCq> {
        let (memory, doorbell) =
            (Mapping::for_queue(PAGE)?, Doorbell::new(self.registers.clone(), ARM)?);
        let address = memory.start().as_ptr().expose_provenance() as u64;
        // SAFETY: the memory is kept below.
        let (cq, ()) = unsafe { client.call_with(create, address.as_bytes()) }?;
        client.keep(ObjectKind::Cq, cq.cq_handle, Arc::new(memory.clone()));
        let (end, arm) = (Completions::calls(Cq(memory)), Box::new(Arm(doorbell, cq.cq_handle)));
        Ok(NewCq { handle: Handle(cq.cq_handle.into()), entries: cq.cqe, end, arm })
    }

    unsafe fn resize_cq(&self, _: &Client, _: &ResizeCq, _: &mut Completions) -> Result<u32> {
        unreachable!("no test resizes")
    }

    unsafe fn create_qp(&self, _: &Client, _: &QpSpec, _: &CreateQp) -> Result<NewQp> {
        unreachable!("no test makes a queue pair")
    }

    unsafe fn create_srq(&self, _: &Client, _: Handle, _: &CreateSrq) -> Result<NewSrq> {
        unreachable!("no test makes an SRQ")
    }

    unsafe fn resize_srq(
        &self,
        _: &Client,
        _: &ModifySrq,
        _: u32,
        _: &mut Box<dyn PostRecv>,
    ) -> Result<u32> {
        unreachable!("no test resizes")
    }
}

#[test]
fn a_driver_with_doorbells_and_queues_in_its_own_memory_fits() -> Result<()> {
    let registers = Mapping::anonymous(PAGE)?;
    assert!(Doorbell::new(registers.clone(), 4).is_err());
    assert!(Doorbell::new(registers.clone(), registers.size()).is_err());
    let (cq, is_busy, commands) = Default::default();
    let kernel = Arc::new(Kernel { registers, cq, is_busy, commands });
    let start =
        |client: &Client, page: u32| Ok(Adapter { registers: client.map(page.into(), PAGE)? });

    // SAFETY: the driver is this kernel's, the CQ is used only while it is live, and the pages that
    // are touched are mapped.
    unsafe {
        let provider = uverbs::open(kernel.clone(), &FEATURES, start)?;
        assert_eq!(provider.alloc_pd()?, Handle(u64::from(PD_NUMBER) << 32 | 3));

        let spec = CqSpec { id: ObjectId(1), entries: 1, channel: None, vector: 0 };
        let NewCq { handle, mut end, arm, .. } = provider.create_cq(&spec)?;
        arm.arm(Notify::Solicited)?;
        let register = kernel.registers.start().add(ARM).cast::<[u8; 8]>().read();
        assert_eq!(register, [0, 0, 0, 1, 0, 0, 0, 5]);
        let commands = [Opcode::GetContext, Opcode::AllocPd, Opcode::CreateCq];
        assert_eq!(*kernel.commands.lock().unwrap(), commands);

        assert!(!end.fetch(1)?);
        kernel.cq().cast::<[u64; 2]>().write([1, 42]);
        assert!(end.fetch(1)?);
        assert_eq!(end.peek(1).front().map(|wc| wc.wr_id), Some(42));

        // The adapter may write to the CQ until the kernel has destroyed it.
        drop((end, arm));
        kernel.is_busy.store(true, SeqCst);
        assert!(provider.destroy(ObjectKind::Cq, handle).is_err() && kernel.is_cq_mapped());
        provider.destroy(ObjectKind::Cq, handle)?;
        assert!(!kernel.is_cq_mapped());
    }
    Ok(())
}
