use ib_transfer::{Page, Peer, Region, RemoteRegion, Transfer};

fn look(peer: &Peer, remote: &RemoteRegion, page: Page) -> u8 {
    let _pending = peer.start(Transfer::read().pages(remote, [(page, 0)]));
    page[0]
}

fn change(peer: &Peer, remote: &RemoteRegion, mut region: Region) {
    let _pending = peer.start(Transfer::write().ranges(region, remote, [(0..8, 0)]));
    region[0] = 1;
}

fn take_back(peer: &Peer, transfer: Transfer<Page>) -> Vec<Page> {
    let _pending = peer.start(transfer);
    transfer.into_memory()
}

fn main() {}
