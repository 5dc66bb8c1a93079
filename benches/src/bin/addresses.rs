//! Times the resolver's cached lookups, and path-record decoding beside libibmad's field reader.
//!
//! The workloads take turns in short batches, and each one's fastest batch counts.

use std::ffi::{CStr, c_char, c_int};
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ib_at::{Job, Options, PathQuery, Resolver, Route, RouteQuery, Source};
use ib_sa::abi::WirePath;
use ib_sa::{PathRecord, Record};
use ib_types::Gid;
use libloading::Library;
use zerocopy::IntoBytes;

/// The different records, or addresses, in one batch.
const BATCH: usize = 1000;
const BUDGET: Duration = Duration::from_secs(3);

/// libibmad's readers, and its numbers for the only six fields of a path that it knows.
struct Mad {
    get_field: unsafe extern "C" fn(*const u8, c_int, c_int) -> u32,
    get_array: unsafe extern "C" fn(*const u8, c_int, c_int, *mut u8),
    gids: [c_int; 2],
    numbers: [c_int; 4],
    _library: Library,
}

impl Mad {
    fn load() -> Result<Self> {
        /// Fewer than any libibmad.so.5 has, and more than precede a path's.
        const FIELDS: c_int = 400;
        // SAFETY: the library has no initialiser to fear, the types are those of
        // `<infiniband/mad.h>`, and each field up to `FIELDS` has a terminated name.
        unsafe {
            let library = Library::new("libibmad.so.5").context("install libibmad5")?;
            let name_of: unsafe extern "C" fn(c_int) -> *const c_char =
                *library.get(b"mad_field_name")?;
            let field = |name: &CStr| {
                let found = (1..FIELDS).find(|&field| CStr::from_ptr(name_of(field)) == name);
                found.with_context(|| format!("libibmad has no field {name:?}"))
            };
            Ok(Self {
                get_field: *library.get(b"mad_get_field")?,
                get_array: *library.get(b"mad_get_array")?,
                gids: [field(c"PathRecDGid")?, field(c"PathRecSGid")?],
                numbers: [
                    field(c"PathRecDLid")?,
                    field(c"PathRecSLid")?,
                    field(c"PathRecNumPath")?,
                    field(c"PathRecSL")?,
                ],
                _library: library,
            })
        }
    }

    fn decode(&self, wire: &WirePath) -> ([[u8; 16]; 2], [u32; 4]) {
        let (record, mut gids) = (wire.as_bytes().as_ptr(), [[0; 16]; 2]);
        for (field, gid) in self.gids.iter().zip(&mut gids) {
            // SAFETY: the field lies in the record, which is only read, and has 16 bytes.
            unsafe { (self.get_array)(record, 0, *field, gid.as_mut_ptr()) };
        }
        // SAFETY: the field lies in the record, which is only read.
        (gids, self.numbers.map(|field| unsafe { (self.get_field)(record, 0, field) }))
    }
}

/// What [`Mad::decode`] reads, through our decoder.
fn six_fields(wire: &WirePath) -> ([[u8; 16]; 2], [u32; 4]) {
    let path = PathRecord::from_wire(wire);
    let numbers = [path.dlid.get(), path.slid.get(), path.numb_path.into(), path.sl.into()];
    ([path.dgid.get(), path.sgid.get()], numbers.map(u32::from))
}

/// Fills the cache, and is not timed.
struct Instantly;

impl Source for Instantly {
    fn route(&self, query: &RouteQuery, _: &Job) -> ib_at::Result<Route> {
        Ok(Route::new("mlx5_0", 1, Gid::ZERO, query.destination.into()))
    }

    fn paths(&self, _: &PathQuery, _: &Job) -> ib_at::Result<Vec<PathRecord>> {
        Ok(vec![PathRecord::default()])
    }

    fn ips(&self, gid: Gid, _: &Job) -> ib_at::Result<Vec<IpAddr>> {
        Ok(vec![gid.to_ip()])
    }

    fn local_ips(&self) -> ib_at::Result<Vec<IpAddr>> {
        Ok(Vec::new())
    }
}

/// The nanoseconds that `call` takes for an input, over one batch.
fn batch<I, O>(inputs: &[I], call: impl Fn(&I) -> O) -> f64 {
    let start = Instant::now();
    for input in black_box(inputs) {
        black_box(&call(input));
    }
    start.elapsed().as_nanos() as f64 / inputs.len() as f64
}

fn main() -> Result<()> {
    let (mad, mut wires) = (Mad::load()?, vec![WirePath::default(); BATCH]);
    let mut random = 1u32;
    wires.as_mut_bytes().fill_with(|| {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (random >> 24) as u8
    });
    for wire in &wires {
        ensure!(six_fields(wire) == mad.decode(wire), "libibmad reads {wire:?} otherwise");
    }

    let resolver = Resolver::new(Instantly, Options::default().lifetime(Duration::MAX))?;
    let address = |number| RouteQuery::to(Ipv4Addr::from_bits(0x0a00_0001 + number as u32).into());
    let (routes, mut paths): (Vec<_>, _) = ((0..BATCH).map(address).collect(), Vec::new());
    for query in &routes {
        let query = PathQuery::along(&resolver.resolve(*query)?);
        resolver.resolve(query)?;
        paths.push(query);
    }

    let (start, mut best, mut rounds) = (Instant::now(), [f64::MAX; 5], 0);
    while start.elapsed() < BUDGET {
        let times = [
            batch(&routes, |query| resolver.resolve(*query)),
            batch(&paths, |query| resolver.resolve(*query)),
            batch(&wires, PathRecord::from_wire),
            batch(&wires, six_fields),
            batch(&wires, |wire| mad.decode(wire)),
        ];
        best = std::array::from_fn(|i| best[i].min(times[i]));
        rounds += 1;
    }
    let [route, path, whole, six, c] = best;
    println!("the best of {rounds} batches of {BATCH}");
    println!("cached route               {route:6.1} ns");
    println!("cached paths               {path:6.1} ns");
    println!("libibmad, its six fields   {c:6.1} ns");
    println!("ib-sa, the same six        {six:6.1} ns  {:.1}x", c / six);
    println!("ib-sa, all 21              {whole:6.1} ns  {:.1}x", c / whole);
    Ok(())
}
