use ib_verbs::{Buffer, Connection};

fn after_the_post(connection: &mut Connection, mut buffer: Buffer) {
    let _ = connection.send.post(buffer);
    buffer[0] = 1;
}

fn through_an_earlier_borrow(connection: &mut Connection, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    std::mem::forget(connection.recv.post(buffer));
    bytes[0]
}

fn main() {}
