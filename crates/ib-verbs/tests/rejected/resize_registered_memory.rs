use ib_verbs::ProtectionDomain;

fn the_vector(pd: &ProtectionDomain, mut memory: Vec<u8>) {
    let _buffer = pd.register(memory);
    memory.resize(4096, 0);
}

fn main() {}
