//! Telling ThreadSanitizer which order the device gives to the program's threads.
//!
//! It cannot see that a completion follows its post, or an event its command. So it would report a
//! record that one thread hands to another in a `wr_id`, or in an id's context. The edges here are
//! as few as will do, since each can hide a race.
//!
//! | What a thread did before | Comes before what another does after |
//! |---|---|
//! | a post | a poll that takes a completion from that queue's CQ |
//! | a send | a poll that takes a message from that queue pair |
//! | a post to an SRQ | any poll that takes a completion |
//! | a command | taking an event, if both are the verbs' or both the connection manager's |

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};

use ib_rdmacore::abi::Wc;
use ib_rdmacore::abi::extended::{CqEx, QpEx, VerbsContext};
use ib_rdmacore::abi::prefix::{Context, Cq, Qp, Srq};
use ib_sys::lock;
use ib_verbs::abi::WcOpcode;

use crate::objects::{Object, global, of_c_library};

type Annotation = extern "C" fn(usize);

/// `__tsan_release` and `__tsan_acquire`.
static ANNOTATIONS: OnceLock<[Annotation; 2]> = OnceLock::new();

/// What threads are ordered by. ThreadSanitizer knows it by its address.
pub(crate) struct Token(AtomicU64);

pub(crate) static VERBS: Token = Token::new();
pub(crate) static CM: Token = Token::new();
static SHARED_RECEIVES: Token = Token::new();

impl Token {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// That of a queue pair's sends. Few numbers share one.
    fn of_sender(qpn: u32) -> &'static Self {
        static SENDERS: [Token; 4093] = [const { Token::new() }; _];
        &SENDERS[qpn as usize % SENDERS.len()]
    }

    pub(crate) fn release(&self) {
        release(self.0.as_ptr().addr());
    }

    pub(crate) fn acquire(&self) {
        acquire(self.0.as_ptr().addr());
    }
}

fn release(address: usize) {
    ANNOTATIONS.get().inspect(|[release, _]| release(address));
}

fn acquire(address: usize) {
    ANNOTATIONS.get().inspect(|[_, acquire]| acquire(address));
}

pub(super) fn start() {
    if let Some(both) = global(c"__tsan_release").zip(global(c"__tsan_acquire")) {
        // SAFETY: both take an address, which they only use as a name.
        ANNOTATIONS
            .get_or_init(|| unsafe { transmute::<[usize; 2], [Annotation; 2]>(both.into()) });
    }
}

pub(crate) fn is_on() -> bool {
    ANNOTATIONS.get().is_some()
}

/// What `object` is to call for this function, if that is to change.
pub(crate) fn replacement(object: &Object, name: &CStr) -> Option<usize> {
    match name.to_bytes() {
        _ if !is_on() => None,
        // Posts and polls are inline calls through the objects that these return.
        b"ibv_open_device" => Some((open_device as *const ()).expose_provenance()),
        b"ibv_qp_to_qp_ex" => Some((qp_to_qp_ex as *const ()).expose_provenance()),
        // These copies fall outside the edges. librdmacm fills in an id's address after the command
        // that resolves it, and libmlx5 moves a short message out of its CQE within the poll.
        b"memcpy" if object.is_named("librdmacm") || object.is_named("libmlx5") => {
            of_c_library(name)
        }
        _ => None,
    }
}

/// The provider's functions, by the address of the field that held each.
static ORIGINALS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// # Safety
///
/// The field must be null or point to a function, whose signature `wrapper` has.
unsafe fn wrap<T>(field: *mut T, wrapper: *const ()) {
    let (field, wrapper) = (field.cast::<usize>(), wrapper.expose_provenance());
    let mut originals = lock(&ORIGINALS);
    // SAFETY: the caller says so.
    unsafe {
        if ![0, wrapper].contains(&*field) {
            originals.insert(field.addr(), field.replace(wrapper));
        }
    }
}

/// Calls what `wrap` has found in the field.
macro_rules! original {
    ($field:expr, ($($argument:ident),*)) => {{
        let function = lock(&ORIGINALS)[&(&raw const $field).addr()];
        transmute::<usize, unsafe extern "C" fn($(original!(@any $argument)),*) -> _>(function)($($argument),*)
    }};
    (@any $argument:ident) => { _ };
}

/// # Safety
///
/// The function must take and return a pointer, and `argument` must be right for it.
unsafe fn call_library<T>(name: &CStr, argument: *mut c_void) -> *mut T {
    let Some(function) =
        Object::find(|it| it.is_named("libibverbs")).and_then(|it| it.function(name))
    else {
        return std::ptr::null_mut();
    };
    // SAFETY: the caller says so.
    unsafe { transmute::<usize, unsafe extern "C" fn(*mut c_void) -> *mut T>(function)(argument) }
}

/// Defines functions that have the signatures and the contracts of those that they wrap.
macro_rules! wrappers {
    ($(fn $name:ident $parameters:tt -> $returned:ty $body:block)*) => {$(
        unsafe extern "C" fn $name $parameters -> $returned {
            // SAFETY: the program has kept the contract, so the objects are libibverbs's and alive.
            // Each field is given the wrapper of its name, and only that wrapper calls its original.
            unsafe { $body }
        }
    )*};
}

wrappers! {
    fn open_device(device: *mut c_void) -> *mut Context {
        let context = call_library::<Context>(c"ibv_open_device", device);
        if !context.is_null() {
            wrap(&raw mut (*context).ops.post_send, post_send as _);
            wrap(&raw mut (*context).ops.post_recv, post_recv as _);
            wrap(&raw mut (*context).ops.post_srq_recv, post_srq_recv as _);
            wrap(&raw mut (*context).ops.poll_cq, poll_cq as _);
            if VerbsContext::of(context).is_some() {
                wrap(&raw mut (*extension(context)).create_cq_ex, create_cq_ex as _);
            }
        }
        context
    }

    fn post_send(qp: *mut Qp, requests: usize, bad: usize) -> c_int {
        sending(&*qp);
        original!((*((*qp).context as *mut Context)).ops.post_send, (qp, requests, bad))
    }

    fn post_recv(qp: *mut Qp, requests: usize, bad: usize) -> c_int {
        release((*qp).recv_cq);
        original!((*((*qp).context as *mut Context)).ops.post_recv, (qp, requests, bad))
    }

    fn post_srq_recv(srq: *mut Srq, requests: usize, bad: usize) -> c_int {
        SHARED_RECEIVES.release();
        original!((*((*srq).context as *mut Context)).ops.post_srq_recv, (srq, requests, bad))
    }

    fn poll_cq(cq: *mut Cq, most: c_int, to: *mut Wc) -> c_int {
        let count = original!((*((*cq).context as *mut Context)).ops.poll_cq, (cq, most, to));
        for wc in (0..count).map(|index| &*to.add(index as usize)) {
            completed(cq.addr());
            if wc.status == 0 && wc.opcode & WcOpcode::RECV.0 != 0 {
                Token::of_sender(wc.src_qp).acquire();
            }
        }
        count
    }

    fn create_cq_ex(context: *mut Context, attributes: usize) -> *mut CqEx {
        let cq: *mut CqEx = original!((*extension(context)).create_cq_ex, (context, attributes));
        if !cq.is_null() {
            wrap(&raw mut (*cq).start_poll, start_poll as _);
            wrap(&raw mut (*cq).next_poll, next_poll as _);
        }
        cq
    }

    fn start_poll(cq: *mut CqEx, attributes: usize) -> c_int {
        polled(cq, original!((*cq).start_poll, (cq, attributes)))
    }

    fn next_poll(cq: *mut CqEx) -> c_int {
        polled(cq, original!((*cq).next_poll, (cq)))
    }

    fn qp_to_qp_ex(qp: *mut c_void) -> *mut QpEx {
        let qp = call_library::<QpEx>(c"ibv_qp_to_qp_ex", qp);
        if !qp.is_null() {
            wrap(&raw mut (*qp).wr_start, wr_start as _);
        }
        qp
    }

    fn wr_start(qp: *mut QpEx) -> () {
        let () = original!((*qp).wr_start, (qp));
        // libmlx5 sets this anew as the queue pair's state changes.
        wrap(&raw mut (*qp).wr_complete, wr_complete as _);
    }

    fn wr_complete(qp: *mut QpEx) -> c_int {
        sending(&(*qp).start);
        original!((*qp).wr_complete, (qp))
    }
}

fn extension(context: *mut Context) -> *mut VerbsContext {
    context.cast::<VerbsContext>().wrapping_sub(1)
}

fn sending(qp: &Qp) {
    release(qp.send_cq);
    Token::of_sender(qp.qp_num.get()).release();
}

fn completed(cq: usize) {
    acquire(cq);
    SHARED_RECEIVES.acquire();
}

fn polled(cq: *mut CqEx, result: c_int) -> c_int {
    if result == 0 {
        completed(cq.addr());
    }
    result
}
