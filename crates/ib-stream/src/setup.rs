//! Making a connection, from either end. The futures need no runtime.

use std::io;

use ib_cm::link::{self, Request, Resolved, first_success};
use ib_cm::{Address, Manager, Params};
use ib_verbs::{Error, ErrorKind, Result};

use crate::engine::Endpoint;
use crate::options::Options;
use crate::wire::{Content, Refusal, Terms};

/// Connects to the first of the addresses that accepts.
pub(crate) async fn connect(
    manager: &Manager,
    addresses: Vec<Address>,
    options: &Options,
    content: Content,
) -> io::Result<Endpoint> {
    let own = options.sets.settings.terms(content)?;
    let attempt = |address| connect_to(manager, address, options, own);
    Ok(first_success(addresses, Error::kind, attempt).await?)
}

async fn connect_to(
    manager: &Manager,
    address: Address,
    options: &Options,
    own: Terms,
) -> Result<Endpoint> {
    let about = |error| link::about(error, address, "connect to");
    let resolved = Resolved::new(manager, address, &options.cm).await?;
    let (mut endpoint, qp) = options.sets.create(&resolved, (own, None)).map_err(about)?;
    let (hello, limit) = (own.to_bytes(), resolved.timeout());
    let params = params(resolved.params(qp.number()), &endpoint, &hello);
    let link = resolved.connect(qp, &params)?.await.map_err(|failure| {
        let (error, private_data) = failure.into_parts();
        Refusal::from_bytes(&private_data).map_or(error, |refusal| about(refusal.error()))
    })?;
    let peer =
        Terms::from_bytes(link.private_data(), own.content).map_err(|it| about(it.error()))?;
    endpoint.open(link, peer, limit).await.map_err(about)?;
    Ok(endpoint)
}

fn params<'a>(params: Params<'_>, endpoint: &Endpoint, hello: &'a [u8]) -> Params<'a> {
    let mut params = params.with_data(hello);
    params.srq = endpoint.is_shared();
    params
}

/// Answers a request. If it has accepted, the future gives the connection unless the peer fails.
///
/// # Errors
///
/// Fails only if this end cannot make the queues, as when memory runs out.
pub(crate) fn answer(
    request: Request,
    options: &Options,
    own: Terms,
) -> Result<Option<impl Future<Output = Result<Endpoint>> + use<>>> {
    let reject = |refusal: Refusal| {
        ib_sys::trace!(WARN, peer = %request.peer_addr(), reason = %refusal.error(), "refusing a peer");
        // It fails only if the peer has given up.
        let _ = request.reject(&refusal.to_bytes());
    };
    let peer = match Terms::from_bytes(request.private_data(), own.content) {
        Ok(_) if options.sets.is_full() => Err(Refusal::Full),
        terms => terms,
    };
    let Ok(peer) = peer.map_err(reject) else { return Ok(None) };
    let (mut endpoint, qp) = match options.sets.create(&request, (own, Some(peer))) {
        Ok(made) => made,
        // The peer has given up, or its device has gone. Others may still connect.
        Err(error)
            if matches!(error.kind(), ErrorKind::InvalidState | ErrorKind::DeviceRemoved) =>
        {
            return Ok(None);
        }
        Err(error) => {
            reject(Refusal::Resources);
            return Err(error);
        }
    };
    let (hello, limit) = (own.to_bytes(), request.timeout());
    let params = params(request.params(qp.number()), &endpoint, &hello);
    let handshake = request.accept(qp, &params);
    Ok(Some(async move {
        let link = handshake?.await?;
        endpoint.open(link, peer, limit).await.map(|()| endpoint)
    }))
}
