use bytes::Bytes;
use ibkit::cm::Manager;
use ibkit::stream::tokio::Messages;
use ibkit::stream::{Options, RdmaListener};

fn given(manager: Manager) {}
