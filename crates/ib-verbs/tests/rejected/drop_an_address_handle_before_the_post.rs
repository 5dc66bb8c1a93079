use ib_types::{QKey, Qpn};
use ib_verbs::{AddressHandle, Buffer, Request, Sender};

fn send(sender: &mut Sender, buffer: Buffer, ah: AddressHandle, qpn: Qpn, qkey: QKey) {
    let request = Request::datagram(buffer, &ah, qpn, qkey);
    drop(ah);
    let _ = sender.post(request);
}

fn main() {}
