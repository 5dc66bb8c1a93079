//! Sequences of rdma_cm commands for the embedded device, on two of its files.
//!
//! Its addresses only name ids on the private fabric, so nothing is sent to them.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use ib_cm::Channel;
use ib_cm::abi::*;
use ib_cm::codec::{Command, MAX_COMMAND_LEN};
use ib_verbs::QpType;
use zerocopy::{FromBytes, IntoBytes};

use super::fabric::FABRIC;
use super::input::Input;

const PORTS: [u16; 3] = [7000, 7001, 0];
const UNTOUCHED: u8 = 0xaa;

/// An id's number, and the file that it was last seen on.
type Id = (u32, usize);

struct Session<'a> {
    input: Input<'a>,
    files: [Box<dyn Channel>; 2],
    /// It keeps those that have been destroyed, so that stale ones are tried too.
    ids: Vec<Id>,
    groups: Vec<Id>,
    response: Cell<[u8; 12 << 10]>,
    has_had_request: bool,
}

/// Gives `$file` a command whose record is perhaps spoilt, but for its response's address.
macro_rules! call {
    ($self:ident, $file:expr, $variant:ident($record:ident { $($fields:tt)* } $(; $response:ident)?)) => {{
        #[allow(clippy::needless_update, reason = "some records have no other field")]
        let record = $self.input.spoil($record { $($fields)*, ..Default::default() });
        $(let record = $record { $response: $self.response(), ..record };)?
        $self.call($file, Command::$variant(record))
    }};
}

pub(super) fn run(bytes: &[u8]) -> bool {
    let mut session = Session::new(bytes);
    while !session.input.0.is_empty() {
        session.step();
    }
    let has_had_request = session.has_had_request;
    drop(session);

    // Closing the files must have freed every port.
    let mut session = Session::new(&[]);
    for port in PORTS {
        let (id, file) = session.create(0).expect("an id");
        let addr = SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into();
        let bound: Option<()> = call!(session, file, BindIp(BindIp { id, addr }));
        bound.expect("the port is free");
    }
    has_had_request
}

impl<'a> Session<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let files = [(); 2].map(|()| FABRIC.with(|it| it.cm_channel()).expect("the file opens"));
        let (ids, groups, response) = (Vec::new(), Vec::new(), Cell::new([0; _]));
        Self { input: Input(bytes), files, ids, groups, response, has_had_request: false }
    }

    fn step(&mut self) -> Option<()> {
        let (choice, (id, file)) = (self.input.byte() % 32, self.input.recent(&self.ids));
        let file = file ^ usize::from(self.input.rarely());
        let (addr, number) = (self.address(), self.input.number(&[0, 1, 2, 3, 4]));
        let private_data_len = self.input.pick(&[0, 8, 56, 57, 148, 196, 255]);
        let conn_param = ConnParam { private_data_len, valid: 1, ..Default::default() };
        match choice {
            0..3 => {
                let (id, file) = self.create(file)?;
                let bound: Option<()> = call!(self, file, BindIp(BindIp { id, addr: addr.into() }));
                bound.and(call!(self, file, Listen(Listen { id, backlog: number })))
            }
            3..7 => {
                let ((id, file), dst_addr) = (self.create(file)?, addr.into());
                let _: () = call!(self, file, ResolveIp(ResolveIp { id, dst_addr }))?;
                let _: () = call!(self, file, ResolveRoute(ResolveRoute { id }))?;
                call!(self, file, Connect(Connect { id, conn_param }))
            }
            7..11 => self.read_events(),
            11..13 => call!(self, file, Accept(Accept { id, conn_param })),
            13 => call!(self, file, Accept(Accept { id })),
            14 => call!(self, file, Reject(Reject { id, private_data_len })),
            15 => call!(self, file, Disconnect(Disconnect { id })),
            16 => call!(self, file, DestroyId(DestroyId { id }; response)),
            17 => self.create(file).map(drop),
            18 => {
                let (addr_size, addr) = sized(addr);
                call!(self, file, Bind(Bind { id, addr_size, addr }))
            }
            19 => {
                let ((dst_size, dst_addr), (src_size, src_addr)) =
                    (sized(addr), sized(self.address()));
                call!(
                    self,
                    file,
                    ResolveAddr(ResolveAddr { id, src_size, src_addr, dst_size, dst_addr })
                )
            }
            20 => call!(self, file, ResolveRoute(ResolveRoute { id })),
            21 => call!(self, file, Connect(Connect { id, conn_param })),
            22 => call!(self, file, Listen(Listen { id, backlog: number })),
            23 => call!(self, file, QueryRoute(Query { id }; response)),
            24 => call!(self, file, Query(Query { id, option: QueryOption(number) }; response)),
            25 => call!(self, file, InitQpAttr(InitQpAttr { id, qp_state: number }; response)),
            26 => call!(self, file, Notify(Notify { id, event: number })),
            27 => {
                let (addr_size, addr) = sized((Ipv4Addr::new(239, 255, 0, 1), 0).into());
                let group =
                    call!(self, file, JoinMcast(JoinMcast { id, addr_size, addr }; response));
                group.map(|group| self.groups.push((group, file)))
            }
            28 => {
                let (id, file) = self.input.recent(&self.groups);
                call!(self, file, LeaveMcast(DestroyId { id }; response))
            }
            29 => {
                let fd = self.files[file].as_fd().as_raw_fd() as u32;
                let moved = call!(self, file ^ 1, MigrateId(MigrateId { id, fd }; response));
                moved.map(|()| self.ids.push((id, file ^ 1)))
            }
            _ => {
                let value = [self.input.byte(); 2 * size_of::<PathRecData>()];
                let set = SetOption {
                    optval: value.as_ptr() as u64,
                    optlen: self.input.pick(&[4, 1, 0, value.len() as u32]),
                    level: OptionLevel(self.input.number(&[0, 0, 1])),
                    optname: number,
                    id,
                };
                self.call(file, Command::SetOption(set))
            }
        }
    }

    fn address(&mut self) -> SocketAddr {
        let ip: IpAddr = match self.input.byte() % 8 {
            0..5 => Ipv4Addr::LOCALHOST.into(),
            5 => Ipv4Addr::UNSPECIFIED.into(),
            6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv6Addr::LOCALHOST.into(),
        };
        (ip, self.input.pick(&PORTS)).into()
    }

    fn create(&mut self, file: usize) -> Option<Id> {
        let ps = self.input.pick(&[PortSpace::TCP, PortSpace::TCP, PortSpace::UDP, PortSpace::IB]);
        let qp_type = self.input.pick(&[QpType::RC, QpType::UD]);
        let id = call!(self, file, CreateId(CreateId { ps, qp_type }; response))?;
        self.ids.push((id, file));
        Some((id, file))
    }

    /// Each event must be of a known kind, and be about an id that its file has.
    fn read_events(&mut self) -> Option<()> {
        for file in 0..2 {
            let get = Command::GetEvent(GetEvent { response: self.response() });
            while let Some(event) = self.call::<EventResp>(file, get) {
                assert!(event.event.name().is_some(), "{event:?}");
                // A multicast event names a membership instead.
                if matches!(event.event, EventKind::MULTICAST_JOIN | EventKind::MULTICAST_ERROR) {
                    continue;
                }
                let (id, option) = (event.id, QueryOption::ADDR);
                let query = Command::Query(Query { response: self.response(), id, option });
                assert!(self.call::<()>(file, query).is_some(), "no id has {event:?}");
                self.has_had_request |= event.event == EventKind::CONNECT_REQUEST;
                self.ids.push((id, file));
            }
        }
        None
    }

    fn response(&self) -> u64 {
        self.response.as_ptr() as u64
    }

    fn call<R: FromBytes + IntoBytes>(&self, file: usize, command: Command) -> Option<R> {
        self.response.set([UNTOUCHED; _]);
        // SAFETY: the response has room, and an option's value is live and as long as it says.
        let outcome =
            unsafe { self.files[file].command(command.encode(&mut [0; MAX_COMMAND_LEN])) };
        let response = self.response.get();
        let margin = &response[command.response_len()..][..16];
        assert_eq!(margin, [UNTOUCHED; 16], "the response to {command:?} overran");
        outcome.inspect_err(|error| assert!(error.errno().is_some(), "{error}")).ok()?;
        Some(Input(&response).record())
    }
}

fn sized(address: SocketAddr) -> (u16, SockaddrStorage) {
    let address = SockaddrStorage::from(address);
    (address.ss_family.address_len() as u16, address)
}
