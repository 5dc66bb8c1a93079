//! The Rust half of a C program, `main.c`, which shares its protection domain with ibkit.
//!
//! A message leaves from C's registration on ibkit's connection, and arrives on C's connection in
//! ibkit's registration. Neither side registers the other's memory, and nothing is copied.
//!
//! ```console
//! $ cargo build -p ibkit --example shared_pd
//! $ cc crates/ibkit/examples/shared_pd/main.c -o shared_pd -libverbs -lrdmacm \
//!      "$PWD/target/debug/examples/libshared_pd.so"
//! $ ibkit run -- ./shared_pd 127.0.0.1      # or, with an adapter, ./shared_pd ITS_ADDRESS
//! ```

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ibkit::cm::Options;
use ibkit::{Buffer, Connection, Devices, ProtectionDomain, SharedBuffer};

const PATIENCE: Duration = Duration::from_secs(30);

/// `struct memory`: some bytes, and the `struct ibv_mr *` that covers them.
#[derive(Debug)]
#[repr(C)]
pub struct Memory {
    mr: *mut c_void,
    address: *mut u8,
    length: usize,
}

/// `struct client`, which is opaque to C.
#[derive(Debug)]
pub struct Client {
    inbox: Buffer,
    sending: JoinHandle<Result<Connection>>,
    /// It disconnects once ibkit has dropped the owner of everything that it has borrowed.
    returned: mpsc::Receiver<()>,
}

/// Starts to send `message` to a server, and lends `inbox` for the server's receive. The result is
/// null after a failure.
///
/// # Safety
///
/// `pd` is a `struct ibv_pd *`, `message` is registered in it, and `host` is a C string. The first
/// two must last, and the message stay as it is, until [`client_finish`] has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_start(
    pd: *mut c_void,
    message: &Memory,
    host: *const c_char,
    port: u16,
    inbox: &mut Memory,
) -> *mut Client {
    let mut start = || -> Result<Client> {
        let (owner, returned) = mpsc::channel();
        let Memory { mr, address, length } = *message;
        // SAFETY: the caller answers for each pointer, and `client_finish` waits for both owners.
        let (pd, message, host) = unsafe {
            let pd = ProtectionDomain::borrow_ibv(pd, owner.clone())?;
            let message = SharedBuffer::borrow_ibv(&pd, mr, address, length, owner)?;
            (pd, message, CStr::from_ptr(host).to_str()?.to_owned())
        };
        let mut buffer = pd.buffer(length)?;
        *inbox = Memory { mr: buffer.as_ibv()?, address: buffer.as_mut_ptr(), length };

        let sending = thread::spawn(move || {
            let options = Options::new().pd(pd).timeout(PATIENCE);
            let mut connection = Devices::system().manager()?.connect((host, port), &options)?;
            connection.send.post(message)?;
            connection.send.wait(PATIENCE)?.finish()?;
            Ok(connection)
        });
        Ok(Client { inbox: buffer, sending, returned })
    };
    report(start()).map_or(ptr::null_mut(), |client| Box::into_raw(Box::new(client)))
}

/// Prints the inbox, and says whether ibkit has given back all that it has borrowed.
///
/// # Safety
///
/// `client` is from [`client_start`], and is not used again. The server's receive has completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn client_finish(client: *mut Client) -> bool {
    // SAFETY: it came from a box.
    let Client { inbox, sending, returned } = *unsafe { Box::from_raw(client) };
    let finish = || {
        let connection = sending.join().map_err(|_| anyhow!("the thread has panicked"))??;
        let device = connection.pd().context().device();
        println!("Rust sent it on {} through {}", device.name(), device.provider());
        println!("Rust's buffer holds {:?}", String::from_utf8_lossy(&inbox));
        drop((connection, inbox));
        let waited = returned.recv_timeout(PATIENCE);
        ensure!(waited == Err(RecvTimeoutError::Disconnected), "the domain is still in use");
        Ok(())
    };
    report(finish()).is_some()
}

fn report<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| eprintln!("error: {error:#}")).ok()
}
