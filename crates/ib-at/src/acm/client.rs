//! Asking the daemon, and checking what it says.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ib_sa::abi::PathUse;
use ib_sa::{PathRecord, Record};
use ib_types::{Gid, PKey};
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

use super::abi::{EpAddrData, EpFlags, EpInfo, Hdr, MSG_DATA_LENGTH, Op, Outcome, VERSION};
use super::socket::{Connection, Place};
use crate::error::error;
use crate::{Error, ErrorKind, Result};

/// A client of the ibacm daemon. It needs no privilege, and holds nothing open between questions.
///
/// By default the daemon keeps a path for ever, so one may be stale after the fabric has changed.
///
/// ```no_run
/// let answer = ib_at::acm::Acm::system().resolve(None, "192.0.2.7".parse()?)?;
/// println!("LID {} at {}", answer.path.dlid, answer.path.dgid);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ibacm", alias = "ucma_ib_init")]
#[must_use]
pub struct Acm {
    /// Without one it is looked up for each question, since the daemon may be restarted.
    place: Option<Place>,
    pub(super) timeout: Duration,
}

/// What the daemon knows of an IP address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The path there, which works in both directions.
    pub path: PathRecord,
    /// The local address: the one that was given, or else the daemon's choice.
    pub source: Option<IpAddr>,
}

impl Acm {
    /// The host's daemon, where librdmacm finds it: on the loopback port that `/run/ibacm.port`
    /// names, or else at `/run/ibacm.sock`.
    pub fn system() -> Self {
        Self { place: None, timeout: Duration::from_secs(2) }
    }

    /// The daemon on this Unix socket.
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self { place: Some(Place::Socket(socket.into())), ..Self::system() }
    }

    /// The daemon on this TCP port of 127.0.0.1. Any user can listen there while it does not.
    pub fn on_port(port: u16) -> Self {
        Self { place: Some(Place::Loopback(port)), ..Self::system() }
    }

    /// Sets how long one question may take in all. The default is 2 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The path to an IP address. Without a `source`, the routing table chooses one.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if the daemon knows no path,
    /// [`Unreachable`](ErrorKind::Unreachable) if it has no port with the source,
    /// [`TimedOut`](ErrorKind::TimedOut) if it or the subnet is silent, and
    /// [`Other`](ErrorKind::Other) if it is not running or its answer is malformed.
    #[doc(alias = "ucma_ib_resolve")]
    pub fn resolve(&self, source: Option<IpAddr>, destination: IpAddr) -> Result<Answer> {
        let from = source.map(|ip| address(EpFlags::EP_FLAG_SOURCE, ip));
        let ends =
            Vec::from_iter(from.into_iter().chain([address(EpFlags::EP_FLAG_DEST, destination)]));
        let answer = self.ask(&ends, &destination, |_| true)?;
        Ok(Answer { source: source.or(answer.source), ..answer })
    }

    /// The path between two ports in a partition. With a zero `sgid`, the daemon chooses the port.
    ///
    /// # Errors
    ///
    /// As [`resolve`](Self::resolve). A path between other ports counts as malformed.
    pub fn path(&self, sgid: Gid, dgid: Gid, pkey: PKey) -> Result<PathRecord> {
        let wanted = PathRecord {
            sgid,
            dgid,
            pkey,
            reversible: true,
            numb_path: 1,
            ..PathRecord::default()
        };
        let wire = wanted.to_wire().map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        let question =
            EpAddrData { r#type: EpInfo::PATH, info: transmute!(wire), ..EpAddrData::default() };
        let fits = |it: &PathRecord| {
            (sgid.is_zero() || it.sgid == sgid)
                && (it.dgid, it.pkey.partition()) == (dgid, pkey.partition())
        };
        Ok(self.ask(&[question], &dgid, fits)?.path)
    }

    fn ask(
        &self,
        question: &[EpAddrData],
        to: &dyn std::fmt::Display,
        fits: impl Fn(&PathRecord) -> bool,
    ) -> Result<Answer> {
        let place = self.place.clone().unwrap_or_else(|| Place::announced_in(Path::new("/run")));
        let (status, entries) =
            exchange(&place, question, self.timeout).map_err(|cause| match cause.kind() {
                io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => {
                    error!(TimedOut, "no answer from {place} within {:?}", self.timeout)
                }
                _ => Error::io(&format!("ask {place}"), cause),
            })?;
        match status {
            Outcome::SUCCESS => {}
            Outcome::ENODATA => return Err(error!(NotFound, "{place} knows no path to {to}")),
            Outcome::ETIMEDOUT => return Err(error!(TimedOut, "{place} got no answer for {to}")),
            Outcome::ESRCADDR => {
                return Err(error!(Unreachable, "{place} has no port that leads to {to}"));
            }
            _ => return Err(error!(Other, "{place} refuses to resolve {to}: {status:?}")),
        }
        // The kernel takes only such a path (`ucma_set_ib_path`).
        let whole = PathUse::GMP | PathUse::PRIMARY | PathUse::BIDIRECTIONAL;
        let paths = entries
            .iter()
            .filter(|it| (it.r#type, it.flags.bits()) == (EpInfo::PATH, whole.bits()));
        let path = paths
            .map(|it| PathRecord::from_wire(&transmute!(it.info)))
            .find(|it| is_usable(it) && fits(it));
        let path = path.ok_or_else(|| error!(Other, "{place} has sent no usable path to {to}"))?;
        Ok(Answer { path, source: entries.iter().find_map(source_in) })
    }
}

fn exchange(
    place: &Place,
    question: &[EpAddrData],
    timeout: Duration,
) -> io::Result<(Outcome, Vec<EpAddrData>)> {
    let (length, tid) = (size_of::<Hdr>() + size_of_val(question), ib_sys::nonce());
    let request =
        Hdr { version: VERSION, opcode: Op::RESOLVE, length: length as u16, tid, ..Hdr::default() };
    let connection = Connection::open(place, timeout)?;
    connection.send(&[request.as_bytes(), question.as_bytes()].concat())?;

    let mut reply = Hdr::new_zeroed();
    connection.receive(reply.as_mut_bytes())?;
    let is_ours =
        (reply.version, Op(reply.opcode.0 & !Op::ACK.0), reply.tid) == (VERSION, Op::RESOLVE, tid);
    let len = usize::from(reply.length).checked_sub(size_of::<Hdr>());
    let len =
        len.filter(|len| *len <= MSG_DATA_LENGTH && len.is_multiple_of(size_of::<EpAddrData>()));
    let len = len.filter(|_| is_ours).ok_or_else(|| io::Error::other("its answer is malformed"))?;
    let mut entries = vec![EpAddrData::default(); len / size_of::<EpAddrData>()];
    connection.receive(entries.as_mut_bytes())?;
    Ok((reply.status, entries))
}

fn is_usable(path: &PathRecord) -> bool {
    [path.slid, path.dlid].iter().all(|lid| lid.is_unicast())
        && [path.sgid, path.dgid].iter().all(|gid| !gid.is_zero() && !gid.is_multicast())
        && path.pkey.partition() != 0
        && path.mtu.name().is_some()
}

fn address(flags: EpFlags, ip: IpAddr) -> EpAddrData {
    let (kind, bytes) = match ip.to_canonical() {
        IpAddr::V4(ip) => (EpInfo::ADDRESS_IP, ip.octets().to_vec()),
        IpAddr::V6(ip) => (EpInfo::ADDRESS_IP6, ip.octets().to_vec()),
    };
    let mut entry = EpAddrData { flags, r#type: kind, ..EpAddrData::default() };
    entry.info.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
    entry
}

fn source_in(entry: &EpAddrData) -> Option<IpAddr> {
    let bytes = entry.info.as_bytes();
    match entry.r#type {
        _ if !entry.flags.contains(EpFlags::EP_FLAG_SOURCE) => None,
        EpInfo::ADDRESS_IP => Some(<[u8; 4]>::read_from_prefix(bytes).ok()?.0.into()),
        EpInfo::ADDRESS_IP6 => Some(<[u8; 16]>::read_from_prefix(bytes).ok()?.0.into()),
        _ => None,
    }
}
