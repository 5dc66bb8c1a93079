//! The newest kernel's own umad device, with a stand-in for the administrator behind it.
//!
//! The port is Soft-RoCE's, made to look like InfiniBand in sysfs. Like a virtual function's, it
//! refuses an address that has no global route header.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use ib_sa::abi::{self, SaPacket, UserMadHdr, UserMadRegReq};
use ib_sa::*;
use ib_types::{Gid, Lid};
use ibkit_testing::guest::{self, Guest};
use ibkit_testing::kernel::Kernel;
use ibkit_testing::process::Run;
use zerocopy::{FromBytes, IntoBytes};

const INSIDE: &str = "IBKIT_TEST_IN_GUEST";

/// Paths to these LIDs are answered only when asked again, and only after 2.5 s.
const LOST: std::ops::Range<u16> = 100..140;
const SLOW: u16 = 200;

#[derive(Default)]
struct Subnet {
    /// How often each LID's path was asked for.
    asked: HashMap<u16, usize>,
    members: HashMap<Gid, JoinState>,
}

impl Subnet {
    /// The reply, and its delay. As in OpenSM, an untrusted query is not told a member's states.
    fn answer(&mut self, request: SaPacket) -> Option<(SaPacket, Duration)> {
        let (mut reply, method) = (request, request.mad_hdr.method);
        reply.mad_hdr.method = method.response();
        if request.mad_hdr.attr_id.get() == Attribute::PATH_REC.0 {
            let lid = u16::from_be_bytes([request.data[40], request.data[41]]);
            let asked = self.asked.entry(lid).and_modify(|it| *it += 1).or_insert(1);
            let is_lost = (LOST.contains(&lid) && *asked == 1) || (lid == SLOW && *asked > 1);
            let delay = Duration::from_millis(if lid == SLOW { 2500 } else { 0 });
            return (!is_lost).then_some((reply, delay));
        }
        let wire = FromBytes::read_from_prefix(&request.data).unwrap().0;
        let record = McMemberRecord::from_wire(&wire);
        let states = self.members.entry(record.mgid).or_default();
        match method {
            Method::SET => *states |= record.join_state,
            Method::DELETE => *states -= record.join_state,
            _ if states.is_empty() => reply.mad_hdr.status = Status::NO_RECORDS.0.into(),
            _ => reply.attr_offset = 25.into(),
        }
        Some((reply, Duration::ZERO))
    }
}

fn administrator() -> Result<Arc<Mutex<Subnet>>> {
    let file = Arc::new(File::options().read(true).write(true).open("/dev/infiniband/umad0")?);
    let mut agent = UserMadRegReq {
        method_mask: [u32::MAX, 0, 0, 0],
        qpn: 1,
        mgmt_class: abi::CLASS_SUBN_ADM,
        mgmt_class_version: abi::SA_CLASS_VERSION,
        ..UserMadRegReq::default()
    };
    for request in [abi::ENABLE_PKEY, abi::REGISTER_AGENT] {
        // SAFETY: the one takes no argument, and the other's number holds the size of `agent`.
        ensure!(unsafe { libc::ioctl(file.as_raw_fd(), request as _, &raw mut agent) } == 0);
    }
    let subnet = Arc::<Mutex<Subnet>>::default();
    let shared = subnet.clone();
    thread::spawn(move || {
        let mut bytes = [0; 320];
        while (&*file).read(&mut bytes).is_ok() {
            let (mut header, mad) = UserMadHdr::read_from_prefix(&bytes).unwrap();
            header.qkey = ib_types::QKey::GSI.get().into();
            let answer = shared.lock().unwrap().answer(SaPacket::read_from_bytes(mad).unwrap());
            let (Some((reply, delay)), file) = (answer, file.clone()) else { continue };
            thread::spawn(move || {
                thread::sleep(delay);
                (&*file).write_all(&[header.as_bytes(), reply.as_bytes()].concat())
            });
        }
    });
    Ok(subnet)
}

fn shell(script: &str) -> Result<String> {
    Command::new("sh").args(["-ec", script]).read()
}

#[test]
fn the_client_works_through_the_newest_kernel() -> Result<()> {
    if env::var_os(INSIDE).is_none() {
        ibkit_testing::require!(guest::available(Kernel::Newest), Ok(()));
        let (guest, test) = (Guest::builder(Kernel::Newest).boot()?, thread::current());
        let again = guest.command(env::current_exe()?).env(INSIDE, "1");
        let report = again.args(["--exact", test.name().unwrap(), "--nocapture"]).read()?;
        ensure!(report.contains(" 1 passed"), "{report}");
        return Ok(());
    }
    shell(
        "cd /sys/class/infiniband/rxe0/ports/1
         ip addr replace $(cat gids/0)/64 dev eth0 nodad
         ip addr add fe80::200:0:0:2/64 dev eth0 nodad
         until grep -qs 0200:0000:0000:0002 gids/?; do sleep 0.1; done
         echo InfiniBand > /tmp/link_layer; mount --bind /tmp/link_layer link_layer
         echo 0x1 > /tmp/sm_lid; mount --bind /tmp/sm_lid sm_lid",
    )?;
    let subnet = administrator()?;
    let port = Port::find(Some("rxe0:1"), None)?;
    assert!(Port::find(Some("rxe0:2"), None).is_err());
    lost_and_slow_requests_are_answered(&port, &subnet)?;
    a_group_is_left_only_by_its_last_user(&port, &subnet)?;
    other_umad_devices_are_left_out(&port)
}

fn lost_and_slow_requests_are_answered(port: &Port, subnet: &Mutex<Subnet>) -> Result<()> {
    let client = Client::open(port)?.with(Options::new().timeout(Duration::from_secs(30)));
    let to = |lid| PathRecord::query().dlid(Lid::new(lid));
    // More are lost than the kernel lets out at once, and must not keep their own retries back.
    let submit = |lid| (lid, client.submit(&Request::get(&to(lid)).unwrap()));
    for (lid, pending) in Vec::from_iter(LOST.map(submit)) {
        assert_eq!(pending.wait()?[0].dlid.get(), lid);
    }
    // The reply to the first attempt comes during the second.
    client.get(&to(SLOW))?;
    assert!(subnet.lock().unwrap().asked[&SLOW] <= 2);
    Ok(())
}

fn a_group_is_left_only_by_its_last_user(port: &Port, subnet: &Mutex<Subnet>) -> Result<()> {
    let (a, b, full) = (Client::open(port)?, Client::open(port)?, JoinState::FULL_MEMBER);
    let join =
        |client: &Client, mgid| client.join(McMemberRecord::query().mgid(mgid), port.gid(), full);
    let is_in = |mgid| subnet.lock().unwrap().members[&mgid] == full;

    let (group, ip_group) = ("ff15::1".parse()?, "ff12:401b:ffff::ffff:ffff".parse()?);
    let member = join(&a, group)?;
    assert!(matches!(b.leave(&member), Err(Error::InUse { .. })));
    join(&b, group)?;
    a.leave(&member)?;
    assert!(is_in(group));
    b.leave(&member)?;
    assert!(!is_in(group));

    a.leave(&join(&a, ip_group)?)?;
    assert!(!is_in(ip_group));
    let member = join(&a, ip_group)?;
    shell("mount -t tmpfs none /sys/module; mkdir /sys/module/ib_ipoib")?;
    a.leave(&member)?;
    assert!(b.leave(&member).unwrap_err().to_string().contains("IP over InfiniBand"));
    assert!(is_in(ip_group));
    Ok(())
}

/// Sysfs as `user_mad.c` and `uverbs_main.c` fill it for a device of another namespace, for an
/// adapter's `smi` device, and for a port whose device file a container was not given.
fn other_umad_devices_are_left_out(port: &Port) -> Result<()> {
    shell(
        "cd /sys/class; rxe=$(readlink -f infiniband/rxe0)
         mount -t tmpfs none infiniband; mount -t tmpfs none infiniband_mad
         umad() { mkdir infiniband_mad/umad$1; echo $2 > infiniband_mad/umad$1/ibdev
                  echo 1 > infiniband_mad/umad$1/port; }
         umad 0 rxe0; umad 1 away; umad 2 a_smi; umad 3 broken; umad 4 denied
         cd infiniband; ln -s $rxe rxe0; ln -s $rxe denied
         mkdir -p broken a_smi/device/infiniband_verbs/uverbs0; ln -s $rxe/ports a_smi
         echo rxe0 > a_smi/device/infiniband_verbs/uverbs0/ibdev",
    )?;
    assert_eq!(Port::all()?.iter().map(Port::device).collect::<Vec<_>>(), ["denied", "rxe0"]);
    assert_eq!(Port::find(None, None)?, *port);
    let error = Port::find(Some("away"), None).unwrap_err().to_string();
    for reason in ["another network namespace", "only subnet management", "broken/ports/1/gids/0"] {
        assert!(error.contains(reason), "{error}");
    }
    Ok(())
}
