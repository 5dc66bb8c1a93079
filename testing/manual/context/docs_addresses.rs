use ibkit::sa::{Client, PathRecord, Port, Record, Selector};
use ibkit::{Gid, Mtu};

fn given(peer: Gid) {}
