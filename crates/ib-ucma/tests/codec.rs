//! The decoder against the rules of the kernel's `ucma.c`. The harness compares the bytes with C's.

use ib_ucma::abi::*;
use ib_ucma::codec::{Command, MAX_COMMAND_LEN, Request};

const EFAULT: i32 = 14;
const EINVAL: i32 = 22;
const ENOSPC: i32 = 28;
const ENOSYS: i32 = 38;

fn bytes(command: Command) -> Vec<u8> {
    command.encode(&mut [0xa5; MAX_COMMAND_LEN]).to_vec()
}

/// The same bytes with other counts in the header.
fn counted(mut bytes: Vec<u8>, r#in: u16, out: u16) -> Vec<u8> {
    bytes[4..8].copy_from_slice(&[r#in.to_ne_bytes(), out.to_ne_bytes()].concat());
    bytes
}

fn errno(bytes: &[u8]) -> Option<i32> {
    Request::decode(bytes).err().map(|error| error.errno())
}

#[test]
fn framing_faults_have_the_kernels_errnos() {
    let listen = bytes(Command::Listen(Listen::default()));
    let numbered = |cmd: u32| [&cmd.to_ne_bytes(), &listen[4..]].concat();
    assert_eq!(errno(&listen), None);
    assert_eq!(errno(&listen[..7]), Some(EINVAL));
    assert_eq!(errno(&listen[..15]), Some(EINVAL));
    assert_eq!(errno(&numbered(25)), Some(EINVAL));
    assert_eq!(errno(&numbered(13)), Some(ENOSYS));
    assert_eq!(errno(&counted(listen.clone(), 0, 0)), None);
    assert_eq!(errno(&counted(listen, 4, 0)[..12]), Some(EFAULT));
}

#[test]
fn an_older_client_may_leave_out_the_ends_that_grew() {
    let conn_param = ConnParam { valid: 1, ..ConnParam::default() };
    let old = Connect { conn_param, id: 5, ..Connect::default() };
    let new = bytes(Command::Connect(Connect { ece: Ece { vendor_id: 1, attr_mod: 2 }, ..old }));
    for len in [280, 284] {
        let request = Request::decode(&counted(new.clone(), len, 0));
        assert_eq!(request.map(|it| it.command), Ok(Command::Connect(old)));
    }
    assert_eq!(errno(&counted(new, 279, 0)), Some(EINVAL));

    let get = bytes(Command::GetEvent(GetEvent { response: 0x1000 }));
    assert_eq!(errno(&counted(get.clone(), 8, 323)), Some(ENOSPC));
    for (out, len) in [(324, 324), (400, 336)] {
        let (request, event) =
            (Request::decode(&counted(get.clone(), 8, out)), EventResp::default());
        let (address, part) = request.unwrap().response(&event);
        assert_eq!((address, part.len()), (0x1000, len));
    }
}

#[test]
fn values_that_no_id_would_take_are_invalid() {
    let addr = "192.0.2.1:7".parse::<core::net::SocketAddr>().unwrap().into();
    let bind = Bind { addr_size: 16, addr, ..Bind::default() };
    assert_eq!(errno(&bytes(Command::Bind(bind))), None);
    for command in [
        Command::Bind(Bind { addr_size: 28, ..bind }),
        Command::Bind(Bind { reserved: 1, ..bind }),
        Command::BindIp(BindIp::default()),
        Command::ResolveIp(ResolveIp::default()),
        Command::ResolveAddr(ResolveAddr::default()),
        Command::CreateId(CreateId::default()),
        Command::Connect(Connect::default()),
        Command::WriteCmEvent(WriteCmEvent::default()),
        Command::Reject(Reject { reason: 8, ..Reject::default() }),
        Command::InitQpAttr(InitQpAttr { qp_state: 7, ..InitQpAttr::default() }),
        Command::JoinMcast(JoinMcast {
            addr_size: 16,
            addr,
            join_flags: JoinFlag(2),
            ..Default::default()
        }),
    ] {
        assert_eq!(errno(&bytes(command)), Some(EINVAL), "{command:?}");
    }
}

#[test]
fn no_command_of_any_length_panics() {
    for (cmd, len, fill) in
        (0..26_u32).flat_map(|cmd| (0..400).flat_map(move |len| [(cmd, len, 0), (cmd, len, 0xff)]))
    {
        let command =
            counted([&cmd.to_ne_bytes()[..], &vec![fill; 4 + len]].concat(), len as u16, u16::MAX);
        if let Ok(request) = Request::decode(&command) {
            assert_eq!(request.command.cmd(), Cmd(cmd));
        }
    }
}
