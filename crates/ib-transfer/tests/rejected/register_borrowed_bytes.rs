use ib_transfer::Domain;

fn unique(domain: &Domain, bytes: &mut [u8]) {
    let _ = domain.region().register(bytes);
}

fn shared(domain: &Domain, bytes: &[u8]) {
    let _ = domain.region().register_shared(bytes);
}

fn main() {}
