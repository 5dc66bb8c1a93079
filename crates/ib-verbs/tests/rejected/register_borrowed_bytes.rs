fn register(pd: &ib_verbs::ProtectionDomain) {
    let (mut mutable, shared) = ([0u8; 8], [0u8; 8]);
    let _ = pd.register_owner(&mut mutable[..]);
    let _ = pd.register_shared(&shared[..]);
}

fn main() {}
