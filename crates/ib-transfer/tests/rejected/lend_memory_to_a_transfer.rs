use ib_transfer::{Page, Transfer};

fn write() -> Transfer<&'static Page> {
    Transfer::write()
}

fn main() {}
