//! Several processes on one word, one SRQ and one CQ.

use std::sync::atomic::Ordering::SeqCst;

use ib_verbs::{Buffer, CompletionQueue, ProtectionDomain, QpOptions, Request, SharedReceiveQueue};

use crate::rig::*;

fn add_together(memory: Memory, each: u64) -> Outcome {
    let adder = || {
        Peer::fork(|link| {
            let pd = open()?;
            let mut connection = link.connection(&pd, &QpOptions::rc())?;
            let (counter, mut old, mut sum) = (link.hear()?, pd.buffer(8)?, 0);
            for _ in 0..each {
                old = finish(&mut connection, Request::fetch_add(old, counter, 1))?;
                sum += word(&old);
            }
            link.say(sum)
        })
    };
    let mut adders = [adder()?, adder()?, adder()?, adder()?];
    let pd = open()?;
    let counter = memory.buffer(&pd, 8)?.expose_writable()?;
    let connections = adders.iter_mut().map(|adder| adder.connection(&pd, &QpOptions::rc()));
    let _connections = connections.collect::<Outcome<Vec<_>>>()?;
    adders.iter_mut().try_for_each(|adder| adder.say(counter.remote()))?;

    // The owner joins in with its own processor.
    let word = counter.atomic(0)?;
    let mut sum: u64 = (0..each).map(|_| word.fetch_add(1, SeqCst)).sum();
    for mut adder in adders {
        sum += adder.hear::<u64>()?;
        adder.join()?;
    }
    // Every value on the way was fetched once.
    assert_eq!((word.load(SeqCst), sum), (5 * each, (0..5 * each).sum()));
    Ok(())
}

#[test]
fn four_processes_lose_no_increment_on_device_memory() {
    isolated(|| add_together(Memory::Device, 20_000));
}

#[test]
fn four_processes_lose_no_increment_on_heap_memory() {
    isolated(|| add_together(Memory::Heap, 2_000));
}

/// Sends `count` messages of `len` bytes, each filled with its number and marked with `sender`.
/// Every other sender posts them four at a time, which the device then commits together.
pub(crate) fn numbered_sender(sender: u32, len: usize, count: u64) -> Outcome<Peer> {
    Peer::fork(|link| {
        let pd = open()?;
        let mut connection = link.connection(&pd, &QpOptions::rc())?;
        let (mut free, mut batch) = (pd.buffers(16, len)?, Vec::new());
        for number in 0..count {
            let mut buffer = match free.pop() {
                Some(buffer) => buffer,
                None => connection.send.wait(PATIENCE)?.finish()?,
            };
            buffer.fill(number as u8);
            buffer[..8].copy_from_slice(&number.to_ne_bytes());
            batch.push(Request::send(buffer).immediate(sender));
            if sender.is_multiple_of(2) || batch.len() == 4 || number + 1 == count {
                connection.send.post_batch(&mut batch)?;
                assert!(batch.is_empty());
            }
        }
        while connection.send.cq().outstanding() > 0 {
            connection.send.wait(PATIENCE)?.finish()?;
        }
        Ok(())
    })
}

/// One SRQ and one CQ, which check that each sender's numbers come whole, once and in order.
pub(crate) struct Sink {
    pub(crate) cq: CompletionQueue,
    pub(crate) srq: SharedReceiveQueue,
    /// The next number due from each sender.
    pub(crate) due: Vec<u64>,
}

impl Sink {
    pub(crate) const DEPTH: u32 = 32;

    pub(crate) fn new(pd: &ProtectionDomain, memory: Memory, len: usize) -> Outcome<Self> {
        let mut cq = pd.context().create_cq(Self::DEPTH)?;
        let mut srq = pd.create_srq(Self::DEPTH, 1, &mut cq)?;
        for _ in 0..Self::DEPTH {
            srq.post(&mut cq, memory.buffer(pd, len)?)?;
        }
        Ok(Self { cq, srq, due: Vec::new() })
    }

    /// Takes one message, and says whose it was.
    pub(crate) fn take(&mut self) -> Outcome<u32> {
        let completion = self.cq.wait(PATIENCE)?;
        let sender = completion.immediate().expect("it names its sender");
        let message: Buffer = completion.finish()?;
        self.due.resize(self.due.len().max(sender as usize + 1), 0);
        let due = &mut self.due[sender as usize];
        assert_eq!(word(&message), *due, "from sender {sender}");
        assert!(
            message[8..] == vec![*due as u8; message.capacity() - 8],
            "sender {sender}'s {due} is torn"
        );
        *due += 1;
        self.srq.post(&mut self.cq, message)?;
        Ok(sender)
    }
}

#[test]
fn four_processes_into_one_srq_and_one_cq_lose_and_reorder_nothing() {
    const EACH: u64 = 10_000;
    isolated(|| {
        let mut senders =
            (0..4).map(|n| numbered_sender(n, 256, EACH)).collect::<Outcome<Vec<_>>>()?;
        let mut sink = Sink::new(&open()?, Memory::Device, 256)?;
        let mut qps = Vec::new();
        for sender in &mut senders {
            qps.push(sink.srq.create_qp(&QpOptions::rc(), &mut sink.cq)?);
            sender.connect(&qps[qps.len() - 1])?;
        }
        (0..4 * EACH).try_for_each(|_| sink.take().map(drop))?;
        senders.into_iter().try_for_each(Peer::join)?;
        assert_eq!(sink.due, [EACH; 4]);
        assert!(sink.cq.poll()?.is_none());
        Ok(())
    });
}
