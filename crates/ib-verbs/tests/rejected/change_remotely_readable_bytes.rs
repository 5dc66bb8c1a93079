fn change(memory: &mut ib_verbs::RemoteReadable) {
    memory[0] = 1;
}

fn main() {}
