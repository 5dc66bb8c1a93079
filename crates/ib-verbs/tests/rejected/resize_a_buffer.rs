fn the_buffer(mut buffer: ib_verbs::Buffer) {
    buffer.resize(4096, 0);
}

fn main() {}
