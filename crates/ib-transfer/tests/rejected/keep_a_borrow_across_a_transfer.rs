use ib_transfer::{Page, Peer, Region, RemoteRegion, Transfer};

fn shared(peer: &Peer, remote: &RemoteRegion, page: Page) -> u8 {
    let bytes = &page[..];
    let _pending = peer.start(Transfer::read().pages(remote, [(page, 0)]));
    bytes[0]
}

fn unique(peer: &Peer, remote: &RemoteRegion, mut region: Region) {
    let bytes = &mut region[..];
    let _pending = peer.start(Transfer::write().pages(remote, [(region, 0)]));
    bytes[0] = 1;
}

fn main() {}
