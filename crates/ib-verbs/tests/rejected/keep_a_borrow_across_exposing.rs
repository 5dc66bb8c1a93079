fn keep(buffer: ib_verbs::Buffer) -> u8 {
    let bytes = &buffer[..];
    let _exposed = buffer.expose_writable();
    bytes[0]
}

fn main() {}
