use std::cell::Cell;
use std::rc::Rc;

use ib_transfer::Domain;

fn with_invalid_values(domain: &Domain, flags: Vec<bool>) {
    let _ = domain.region().register::<_, bool>(flags);
}

fn changing_behind_a_borrow(domain: &Domain, cells: Vec<Cell<u8>>) {
    let _ = domain.region().register_shared::<_, Cell<u8>>(cells);
}

fn tied_to_a_thread(domain: &Domain, bytes: Rc<[u8]>) {
    let _ = domain.region().register_shared(bytes);
}

fn main() {}
