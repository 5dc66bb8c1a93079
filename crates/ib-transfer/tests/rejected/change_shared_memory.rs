use ib_transfer::{Page, Region, kind::Shared};

fn region(mut region: Region<Shared>) {
    region.fill(0);
}

fn page(mut page: Page<Shared>) {
    page.fill(0);
}

fn main() {}
