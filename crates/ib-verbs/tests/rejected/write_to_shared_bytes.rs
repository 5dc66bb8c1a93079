use ib_verbs::{RemoteReadable, SharedBuffer};

fn change(mut shared: SharedBuffer, exposed: &mut RemoteReadable<SharedBuffer>) {
    shared[0] = 1;
    exposed[0] = 1;
}

fn main() {}
