use ib_transfer::{Destination, Source};

struct Unregistered;

impl Source for Unregistered {}

impl Destination for Unregistered {}

fn main() {}
