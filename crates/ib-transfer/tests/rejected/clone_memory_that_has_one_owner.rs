use ib_transfer::kind::PeerWritable;
use ib_transfer::{Page, Region};

fn owned(region: &Region) -> Region {
    region.clone()
}

fn writable(region: &Region<PeerWritable>) -> Region<PeerWritable> {
    region.clone()
}

fn page(page: &Page) -> Page {
    page.clone()
}

fn main() {}
