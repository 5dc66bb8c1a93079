fn borrow(memory: &ib_verbs::RemoteWritable) -> &[u8] {
    memory
}

fn main() {}
