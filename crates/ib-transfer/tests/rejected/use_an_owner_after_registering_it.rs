use ib_transfer::Domain;

fn grow(domain: &Domain, mut bytes: Vec<u8>) {
    let _region = domain.region().register(bytes);
    bytes.push(0);
}

fn change(domain: &Domain, mut bytes: Vec<u8>) {
    let _region = domain.region().register_shared(bytes);
    bytes.fill(0);
}

fn main() {}
