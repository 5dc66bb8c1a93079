//! The bytes of commands to the rdma_cm device, from both sides.
//!
//! Neither side allocates, panics or follows an address.

use core::mem::offset_of;

use ib_uverbs::abi::{QpAttr, QpState};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::abi::*;

const HEADER_LEN: usize = size_of::<CmdHdr>();

/// The length of the longest command.
pub const MAX_COMMAND_LEN: usize = HEADER_LEN + size_of::<WriteCmEvent>();
/// The most paths that a [`QueryOption::PATH`] asks for.
pub const MAX_PATHS: usize = 6;
/// The most services that a [`QueryOption::IB_SERVICE`] asks for.
pub const MAX_SERVICES: usize = 64;

macro_rules! commands {
    ($($variant:ident($record:ident) = $cmd:ident,)*) => {
        /// A command with its record.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Command {$(
            #[doc = concat!("[`Cmd::", stringify!($cmd), "`].")]
            $variant($record),
        )*}

        impl Command {
            /// Its number.
            pub const fn cmd(&self) -> Cmd {
                match self {
                    $(Self::$variant(_) => Cmd::$cmd,)*
                }
            }

            fn record(&self) -> &[u8] {
                match self {
                    $(Self::$variant(record) => record.as_bytes(),)*
                }
            }

            /// Reads a record that may lack its end.
            fn read(cmd: Cmd, bytes: &[u8]) -> Option<Self> {
                match cmd {
                    $(Cmd::$cmd => Some(Self::$variant(read_padded(bytes))),)*
                    _ => None,
                }
            }
        }
    };
}

commands! {
    CreateId(CreateId) = CREATE_ID,
    DestroyId(DestroyId) = DESTROY_ID,
    BindIp(BindIp) = BIND_IP,
    ResolveIp(ResolveIp) = RESOLVE_IP,
    ResolveRoute(ResolveRoute) = RESOLVE_ROUTE,
    QueryRoute(Query) = QUERY_ROUTE,
    Connect(Connect) = CONNECT,
    Listen(Listen) = LISTEN,
    Accept(Accept) = ACCEPT,
    Reject(Reject) = REJECT,
    Disconnect(Disconnect) = DISCONNECT,
    InitQpAttr(InitQpAttr) = INIT_QP_ATTR,
    GetEvent(GetEvent) = GET_EVENT,
    SetOption(SetOption) = SET_OPTION,
    Notify(Notify) = NOTIFY,
    JoinIpMcast(JoinIpMcast) = JOIN_IP_MCAST,
    LeaveMcast(DestroyId) = LEAVE_MCAST,
    MigrateId(MigrateId) = MIGRATE_ID,
    Query(Query) = QUERY,
    Bind(Bind) = BIND,
    ResolveAddr(ResolveAddr) = RESOLVE_ADDR,
    JoinMcast(JoinMcast) = JOIN_MCAST,
    ResolveIbService(ResolveIbService) = RESOLVE_IB_SERVICE,
    WriteCmEvent(WriteCmEvent) = WRITE_CM_EVENT,
}

fn read_padded<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut record = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    record.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    record
}

/// Where a response goes, and the fewest and the most bytes that it takes.
#[derive(Clone, Copy, Default)]
struct ResponseBuffer {
    address: u64,
    least: usize,
    most: usize,
}

impl Command {
    /// Writes the command at the start of `buf`, and returns that part.
    ///
    /// The header promises [`response_len`](Self::response_len) bytes at the record's `response`.
    pub fn encode<'a>(&self, buf: &'a mut [u8; MAX_COMMAND_LEN]) -> &'a [u8] {
        let record = self.record();
        let (r#in, out) = (record.len() as u16, self.response_len() as u16);
        let bytes = &mut buf[..HEADER_LEN + record.len()];
        bytes[..HEADER_LEN].copy_from_slice(CmdHdr { cmd: self.cmd(), r#in, out }.as_bytes());
        bytes[HEADER_LEN..].copy_from_slice(record);
        bytes
    }

    /// The length of its response, which is 0 if it has none.
    pub fn response_len(&self) -> usize {
        self.response_buffer().most
    }

    /// Whether its response, if it has one, goes to `address` and takes at most `len` bytes.
    pub fn responds_within(&self, address: u64, len: usize) -> bool {
        let response = self.response_buffer();
        response.most == 0 || (response.address == address && response.most <= len)
    }

    fn response_buffer(&self) -> ResponseBuffer {
        let between = |address, least, most| ResponseBuffer { address, least, most };
        let whole = |address, len| between(address, len, len);
        match *self {
            Self::CreateId(CreateId { response, .. })
            | Self::JoinIpMcast(JoinIpMcast { response, .. })
            | Self::JoinMcast(JoinMcast { response, .. }) => {
                whole(response, size_of::<CreateIdResp>())
            }
            Self::DestroyId(it) | Self::LeaveMcast(it) => {
                whole(it.response, size_of::<DestroyIdResp>())
            }
            // The kernel writes this one whatever room the header gives.
            Self::MigrateId(it) => between(it.response, 0, size_of::<MigrateResp>()),
            Self::InitQpAttr(it) => whole(it.response, size_of::<QpAttr>()),
            Self::GetEvent(it) => {
                between(it.response, offset_of!(EventResp, reserved), size_of::<EventResp>())
            }
            Self::QueryRoute(it) => {
                let least = offset_of!(QueryRouteResp, ibdev_index);
                between(it.response, least, size_of::<QueryRouteResp>())
            }
            Self::Query(Query { response, option: QueryOption::PATH, .. }) => {
                let least = size_of::<QueryPathResp>();
                between(response, least, least + MAX_PATHS * size_of::<PathRecData>())
            }
            Self::Query(Query { response, option: QueryOption::IB_SERVICE, .. }) => {
                let least = size_of::<QueryIbServiceResp>();
                between(response, least, least + MAX_SERVICES * size_of::<UserServiceRec>())
            }
            Self::Query(Query {
                response, option: QueryOption::ADDR | QueryOption::GID, ..
            }) => between(
                response,
                offset_of!(QueryAddrResp, ibdev_index),
                size_of::<QueryAddrResp>(),
            ),
            _ => ResponseBuffer::default(),
        }
    }

    /// The first field that the kernel refuses before it looks for the id.
    fn invalid_field(&self) -> Option<&'static str> {
        let is_ip = |address: &SockaddrIn6| address.get().is_some();
        let fits = |size: u16, address: &SockaddrStorage| {
            size != 0 && usize::from(size) == address.ss_family.address_len()
        };
        Some(match self {
            Self::CreateId(it) if it.ps.name().is_none() => "ps",
            Self::BindIp(BindIp { addr, .. }) | Self::JoinIpMcast(JoinIpMcast { addr, .. })
                if !is_ip(addr) =>
            {
                "addr"
            }
            Self::Bind(Bind { reserved: 1.., .. })
            | Self::ResolveAddr(ResolveAddr { reserved: 1.., .. }) => "reserved",
            Self::Bind(Bind { addr_size, addr, .. })
            | Self::JoinMcast(JoinMcast { addr_size, addr, .. })
                if !fits(*addr_size, addr) =>
            {
                "addr"
            }
            Self::JoinMcast(it) if it.join_flags.0 >= JoinFlag::RESERVED.0 => "join_flags",
            Self::ResolveIp(ResolveIp { src_addr, .. })
                if src_addr.sin6_family != Family::UNSPEC && !is_ip(src_addr) =>
            {
                "src_addr"
            }
            Self::ResolveIp(it) if !is_ip(&it.dst_addr) => "dst_addr",
            Self::ResolveAddr(it) if it.src_size != 0 && !fits(it.src_size, &it.src_addr) => {
                "src_addr"
            }
            Self::ResolveAddr(it) if !fits(it.dst_size, &it.dst_addr) => "dst_addr",
            Self::Connect(it) if it.conn_param.valid == 0 => "valid",
            Self::Reject(it) if !matches!(it.reason, 0 | 28 | 35) => "reason",
            Self::InitQpAttr(it) if it.qp_state > QpState::ERR.0.into() => "qp_state",
            Self::WriteCmEvent(it)
                if !matches!(it.event, EventKind::USER | EventKind::INTERNAL) =>
            {
                "event"
            }
            _ => return None,
        })
    }
}

/// A command as the device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The command. What an older client leaves out is zero.
    pub command: Command,
    /// The room that the client has for the response, in bytes.
    pub out: usize,
}

impl Request {
    /// Reads a command, and refuses what the kernel refuses without looking at an id.
    ///
    /// So every address in the result is of a known family and as long as its size says, but for
    /// a source address that is left out.
    ///
    /// # Errors
    ///
    /// An [`Error`] for bytes that are cut short, an unknown command or an invalid field. Its
    /// [`errno`](Error::errno) is the kernel's.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let len = bytes.len();
        let Ok((CmdHdr { cmd, r#in, out }, rest)) = CmdHdr::read_from_prefix(bytes) else {
            return Err(Error::ShortHeader { len });
        };
        if cmd.name().is_none() {
            return Err(Error::UnknownCommand { cmd });
        }
        let declared = usize::from(r#in);
        if declared > rest.len() {
            return Err(Error::LengthMismatch { cmd, declared, len: rest.len() });
        }
        // Only these two heed the header's count, having grown. The rest are read whole.
        let grown = matches!(cmd, Cmd::CONNECT | Cmd::ACCEPT);
        let record = if grown { &rest[..declared] } else { rest };
        let command = Command::read(cmd, record).ok_or(Error::NotImplemented { cmd })?;

        let (out, needed) = (usize::from(out), command.response_buffer().least);
        if out < needed {
            return Err(Error::ShortResponse { cmd, len: out, needed });
        }
        let needed = command.record().len() - if grown { size_of::<Ece>() } else { 0 };
        if record.len() < needed {
            return Err(Error::ShortRequest { cmd, len: record.len(), needed });
        }
        let mut request = Self { command, out };
        if let Command::Connect(Connect { ece, .. }) | Command::Accept(Accept { ece, .. }) =
            &mut request.command
            && record.len() < command.record().len()
        {
            ece.zero();
        }
        match command.invalid_field() {
            Some(field) => Err(Error::InvalidField { cmd, field }),
            None => Ok(request),
        }
    }

    /// The address of the response, and as much of `response` as goes there.
    pub fn response<'a, T>(&self, response: &'a T) -> (u64, &'a [u8])
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        let (buffer, bytes) = (self.command.response_buffer(), response.as_bytes());
        let len = match self.command {
            Command::MigrateId(_) => buffer.most,
            _ => self.out.min(buffer.most),
        };
        (buffer.address, &bytes[..len.min(bytes.len())])
    }
}

/// Why a command cannot be decoded. Lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// The command's `len` does not cover its header.
    #[error("the command has {len} bytes, but its header takes {HEADER_LEN}")]
    ShortHeader { len: usize },
    /// No command has the number `cmd`.
    #[error("rdma_cm has no command {}", cmd.0)]
    UnknownCommand { cmd: Cmd },
    /// The kernel has a number for `cmd`, and nothing more.
    #[error("rdma_cm does not implement {cmd:?}")]
    NotImplemented { cmd: Cmd },
    /// The header counts `declared` bytes after it, but there are `len`.
    #[error("{cmd:?} has {len} bytes, but its header counts {declared}")]
    LengthMismatch { cmd: Cmd, declared: usize, len: usize },
    /// The record takes more than its `len`.
    #[error("the request of {cmd:?} has {len} bytes, but takes {needed}")]
    ShortRequest { cmd: Cmd, len: usize, needed: usize },
    /// The response takes more than the `len` that there is for it.
    #[error("the response of {cmd:?} has {len} bytes, but takes {needed}")]
    ShortResponse { cmd: Cmd, len: usize, needed: usize },
    /// The record's `field` has a value that no id would accept.
    #[error("{cmd:?} has an invalid `{field}`")]
    InvalidField { cmd: Cmd, field: &'static str },
}

impl Error {
    /// The errno that Linux gives for the same fault.
    ///
    /// Linux reads past the end of a record that is cut short, and gives `EFAULT` only if nothing
    /// is mapped there. Here it is always `EFAULT`.
    pub const fn errno(&self) -> i32 {
        const EFAULT: i32 = 14;
        const EINVAL: i32 = 22;
        const ENOSPC: i32 = 28;
        const ENOSYS: i32 = if cfg!(any(target_arch = "mips", target_arch = "mips64")) {
            89
        } else if cfg!(any(target_arch = "sparc", target_arch = "sparc64")) {
            90
        } else {
            38
        };
        match self {
            Self::NotImplemented { .. } => ENOSYS,
            Self::ShortResponse { .. } => ENOSPC,
            Self::ShortRequest { cmd: Cmd::CONNECT | Cmd::ACCEPT, .. } => EINVAL,
            Self::ShortRequest { .. } => EFAULT,
            _ => EINVAL,
        }
    }
}
