use std::sync::Arc;

use ib_transfer::Domain;

fn as_shared(domain: &Domain, bytes: Arc<[u8]>) {
    let _ = domain.region().writable().register_shared(bytes);
}

fn as_owned(domain: &Domain, bytes: Arc<[u8]>) {
    let _ = domain.region().writable().register::<_, u8>(bytes);
}

fn main() {}
