//! A connection's queues, from their creation to the end of the handshake.

use std::sync::Arc;

use ib_verbs::{ProtectionDomain, QpOptions, Result};

use super::credits::{CreditWords, Credits};
use super::sender::{Drain, Queue};
use super::{Connection, Receiver, Sender};
use crate::link::{End, padded};
use crate::watcher::{Channel, CqWaker, Registration};
use crate::wire::{CreditOffer, limits};
use crate::{Link, Options, Params};

/// Makes a queue pair of the size that `options` say, and posts its first receives.
pub(super) fn create(
    options: &Options,
    qp: QpOptions,
    create: impl FnOnce(&QpOptions) -> Result<ib_verbs::Connection>,
    spare_sends: u32,
) -> Result<ib_verbs::Connection> {
    let mut queues = create(&options.size(qp, spare_sends))?;
    if let Some((count @ 1.., len)) = options.receives {
        for buffer in queues.pd().buffers(count as usize, len)? {
            queues.recv.post(buffer)?;
        }
    }
    Ok(queues)
}

/// Queues that wait for their [`Link`].
#[derive(Debug)]
pub(super) struct Queues {
    pub(super) queues: ib_verbs::Connection,
    /// There if this end offers flow control.
    words: Option<CreditWords>,
    channel: Arc<Registration<Channel>>,
    is_active: bool,
}

impl Queues {
    /// `request` is the peer's private data, on the passive side.
    pub(super) fn new(end: &End, pd: &ProtectionDomain, request: Option<&[u8]>) -> Result<Self> {
        let channel = end.channel(pd.context())?;
        let has_credits = end.is_iwarp()
            && end.options.rnr_retries >= QpOptions::RNR_RETRIES
            && request.is_none_or(|data| offer_in(data, limits::CONNECT).is_some());
        let on_channel = |qp: &_| pd.create_connection_on(qp, &channel.source.raw);
        let queues = create(&end.options, end.qp_options()?, on_channel, has_credits.into())?;
        let words = has_credits.then(|| CreditWords::new(pd)).transpose()?;
        Ok(Self { queues, words, channel, is_active: request.is_none() })
    }

    /// Calls `send` with what the request or the acceptance says.
    pub(super) fn with_params<T>(
        &self,
        options: &Options,
        private_data: &[u8],
        send: impl FnOnce(&Params<'_>) -> T,
    ) -> T {
        let limit = if self.is_active { limits::CONNECT } else { limits::ACCEPT };
        let data = match &self.words {
            Some(words) => [&padded(private_data, limit)[..], &words.offer().to_bytes()].concat(),
            None => private_data.to_vec(),
        };
        send(&options.params(self.queues.number()).with_data(&data))
    }

    pub(super) fn join(self, mut link: Link) -> Connection {
        let Self { queues, words, channel, is_active } = self;
        let limit = if is_active { limits::ACCEPT } else { limits::CONNECT };
        let offer = take_offer(&mut link.peer_data, limit);
        let (control, (send, recv), link) =
            (queues.shared_control(), queues.split(), Arc::new(link));
        let [sent, received] =
            [send.cq(), recv.cq()].map(|cq| CqWaker::new(&channel, cq, Some(&link.watched.state)));

        let (queue, credits) = match words.zip(offer) {
            Some((words, offer)) => {
                let start = (recv.cq().outstanding(), is_active);
                let credits = Credits::start(send, words, offer, start, &link);
                (Queue::Credited(credits.clone()), Some(credits))
            }
            None => (Queue::Direct(send), None),
        };
        Connection {
            send: Sender {
                queue,
                control,
                waker: sent,
                link: link.clone(),
                drain: Drain::NotPosted,
            },
            recv: Receiver { queue: recv, credits, waker: received, link },
        }
    }
}

pub(super) fn offer_in(private_data: &[u8], limit: usize) -> Option<CreditOffer> {
    CreditOffer::from_bytes(private_data.get(limit..)?)
}

/// Leaves the program's part of the private data.
fn take_offer(private_data: &mut Vec<u8>, limit: usize) -> Option<CreditOffer> {
    offer_in(private_data, limit).inspect(|_| private_data.truncate(limit))
}
