use ib_verbs::{Buffer, Receive, RemoteBuffer, Request, SharedBuffer};

fn receive(shared: SharedBuffer) -> Receive {
    Receive::new(shared)
}

fn read(shared: SharedBuffer, source: RemoteBuffer) -> Request<'static> {
    Request::read(shared, source)
}

fn chain(buffer: Buffer, shared: SharedBuffer) -> Buffer {
    buffer.chain(shared)
}

fn expose(shared: SharedBuffer) {
    shared.expose_writable();
}

fn revoke(shared: SharedBuffer) -> Buffer {
    shared.expose_readable().unwrap().revoke().unwrap()
}

fn main() {}
