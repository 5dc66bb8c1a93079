//! The parsers of text.

use std::fmt::{Debug, Display};
use std::io::Write;
use std::str::FromStr;

use fastrand::Rng;
use ib_dapl::{Entry, Registry};
use ib_soft::Script;
use ib_transfer::RemoteRegion;
use ib_types::*;
use ib_verbs::{QpAddress, QpOptions, RemoteBuffer};

use super::fabric::FABRIC;

/// What parses must print as something that parses to the same.
fn prints_back<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) -> bool {
    let parsed = text.parse::<T>();
    match &parsed {
        Ok(value) => assert_eq!(value.to_string().parse().ok().as_ref(), Some(value), "{text:?}"),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    parsed.is_ok()
}

pub(super) fn values(bytes: &[u8]) -> bool {
    let text = &String::from_utf8_lossy(bytes);
    if let Ok(name) = text.parse::<ib_sa::Name>() {
        assert!(!name.to_string().contains(char::is_control));
    }
    // The two addresses have a binary form too.
    if let Ok(address) = QpAddress::from_bytes(bytes) {
        assert_eq!(QpAddress::from_bytes(&address.to_bytes()).ok(), Some(address));
    }
    if let Ok(buffer) = RemoteBuffer::from_bytes(bytes) {
        assert_eq!(buffer.to_bytes(), bytes[..RemoteBuffer::LEN]);
    }
    if let Ok(region) = RemoteRegion::from_bytes(bytes) {
        assert!(bytes.starts_with(&region.to_bytes()));
        return true;
    }
    macro_rules! any {
        ($($type:ty),*) => { $(prints_back::<$type>(text))|* };
    }
    any!(Gid, Guid, ServiceId, Lid, PKey, Psn, QKey, Qpn, Mtu, Rate, LinkWidth, LinkSpeed)
        | any!(QpAddress, RemoteBuffer)
}

pub(super) fn sample_value(rng: &mut Rng) -> Vec<u8> {
    let mtu = Mtu(rng.u8(..7));
    let (gid, qpn) = (Gid::link_local(Guid::new(rng.u64(..))), Qpn::new(rng.u32(..1 << 24)));
    let text = match rng.u8(..11) {
        10 => return sample_region(rng),
        0 => gid.to_string(),
        1 => format!("{gid:#}"),
        2 => Guid::new(rng.u64(..)).to_string(),
        3 => format!("{:#x}", rng.u64(..) >> rng.u8(..64)),
        4 => mtu.to_string(),
        5 => Rate(rng.u8(..32)).to_string(),
        6 => LinkWidth(rng.u8(..20)).to_string(),
        7 => LinkSpeed(1 << rng.u8(..10)).to_string(),
        8 => QpAddress::new(Lid::new(rng.u16(..)), gid, qpn, Psn::default(), mtu).to_string(),
        _ => format!("{:x}/{:#x}/{:x}", rng.u64(..), rng.u64(..), rng.u32(..)),
    };
    text.into()
}

/// A descriptor with one piece on each adapter.
fn sample_region(rng: &mut Rng) -> Vec<u8> {
    let (adapters, numbers) = (rng.u8(1..4), [rng.u64(..), rng.u64(..1 << 47), rng.u64(1..4096)]);
    let header = b"IBRR\x01\x02\x0c".iter().copied().chain([adapters]);
    let keys = (0..5 * adapters).map(|_| rng.u8(..5));
    header.chain(numbers.into_iter().flat_map(u64::to_be_bytes)).chain(keys).collect()
}

/// Each entry, written out with every field in quotes, must read back the same. So must the text
/// from a file in UTF-16.
pub(super) fn registry(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let registry = Registry::parse(&text);
    let lines = text.split(['\n', '\r']).count();
    assert!(registry.entries().len() + registry.problems().len() <= lines);
    for entry in registry.entries() {
        assert_eq!(Registry::parse(&line_of(entry)).entries(), std::slice::from_ref(entry));
        assert!(entry.is_kernel || registry.find(&entry.name).is_ok());
    }
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = Vec::from_iter([0xfeff].into_iter().chain(text.encode_utf16()).flat_map(unit));
        assert_eq!(read_file(&wide).entries(), registry.entries());
    }
    !read_file(bytes).entries().is_empty()
}

fn read_file(bytes: &[u8]) -> Registry {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    Registry::read(file).expect("a short file")
}

fn line_of(entry: &Entry) -> String {
    let non = |is| if is { "" } else { "non" };
    let (major, minor) = entry.version;
    let fields = [
        &entry.name,
        &format!("{}{major}.{minor}", if entry.is_kernel { 'k' } else { 'u' }),
        &format!("{}threadsafe", non(entry.is_thread_safe)),
        &format!("{}default", non(entry.is_default)),
        &entry.library,
        &entry.provider,
        &entry.parameters,
        &entry.platform,
    ];
    fields.map(|it| format!("\"{}\"", it.replace('\\', r"\\").replace('"', "\\\""))).join(" ")
}

pub(super) fn sample_registry(rng: &mut Rng) -> Vec<u8> {
    let lines = [
        r#"ib0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" """#,
        r#"'two words' K1.2 THREADSAFE nondefault /a\b p “mlx4_0 1” "\"\\" # a remark"#,
        "\u{feff}# only a remark",
    ];
    joined(rng, "\r\n", |rng| lines[rng.usize(..lines.len())].into())
}

/// Whatever is accepted must be taken by a fabric, and leave a post and its queue pair's end sound.
pub(super) fn faults(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(script) = text.parse::<Script>() else { return false };
    let longer: Script = format!("{text}, seed=7").parse().expect("one more item");
    assert_eq!(*longer.faults(), script.faults().clone().seed(7));
    if !text.contains("partition") {
        assert_eq!(longer.has_outages(), text.contains("port-down=") || text.contains("remove="));
    }
    let printed: Script = script.to_string().parse().expect("a script's own text");
    assert_eq!(printed.has_outages(), script.has_outages());

    let post = |fabric: &ib_soft::Fabric| {
        let pd = fabric.device().open()?.create_pd()?;
        let (mut connection, buffer) = (pd.create_connection(&QpOptions::rc())?, pd.buffer(8)?);
        connection.connect(&connection.address()?)?;
        fabric.with_devices(16)?.set_faults(script.faults())?;
        let posted = connection.send.post(buffer);
        fabric.set_faults(&ib_soft::Faults::new())?;
        Ok::<_, ib_verbs::Error>(posted?)
    };
    FABRIC.with(post).expect("a post under the faults");
    true
}

pub(super) fn sample_faults(rng: &mut Rng) -> Vec<u8> {
    joined(rng, ",", |rng| {
        let (number, exponent) = (rng.u8(1..), rng.u8(..20));
        match rng.u8(..14) {
            0 => format!("request={}:REM_ACCESS_ERR", number % 3),
            1 => format!("drop=0.{number}"),
            2 => format!("delay=1us..{number}e{exponent}ms"),
            3 => format!("reject={number},timeout={exponent}"),
            4 => format!("port-down={number}us..1.5s"),
            5 => format!("remove={number}e{exponent}s"),
            6 => format!("seed={}", rng.u64(..)),
            7 => format!("adapter-down=soft{}:{number}", exponent % 16),
            8 => format!("chaos=0.{number}@op=write+atomic@qp={exponent}"),
            9 => format!("lost-ack={exponent}@peer=1,partial-write={number}%"),
            10 => format!("torn={number}us@nth={exponent},packets,reorder@process=a"),
            11 => format!("partition-in={exponent}:{number}ms"),
            12 => format!("partition={exponent}ms..{number}s@peer=b"),
            _ => "memlock".into(),
        }
    })
}

fn joined(rng: &mut Rng, separator: &str, item: impl Fn(&mut Rng) -> String) -> Vec<u8> {
    Vec::from_iter((0..rng.u8(1..4)).map(|_| item(rng))).join(separator).into()
}
