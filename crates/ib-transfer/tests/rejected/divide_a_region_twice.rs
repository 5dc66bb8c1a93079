use ib_transfer::Region;

fn twice(region: Region) {
    let _first = region.into_pool(4096);
    let _second = region.into_pool(4096);
}

fn main() {}
