use ib_transfer::{Page, Region, RemoteRegion, Transfer, kind::Shared};

fn region(remote: &RemoteRegion, region: Region<Shared>) {
    let _ = Transfer::read().pages(remote, [(region, 0)]);
}

fn page(remote: &RemoteRegion, page: Page<Shared>) {
    let _ = Transfer::read().pages(remote, [(page, 0)]);
}

fn main() {}
