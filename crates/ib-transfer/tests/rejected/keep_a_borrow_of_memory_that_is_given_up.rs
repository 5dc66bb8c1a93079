use ib_transfer::{Page, Region};

fn returned(page: Page) -> u8 {
    let bytes = &page[..];
    drop(page);
    bytes[0]
}

fn divided(region: Region) -> u8 {
    let bytes = &region[..];
    let _pool = region.into_pool(4096);
    bytes[0]
}

fn main() {}
