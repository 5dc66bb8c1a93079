//! Sends that go to the provider as they are checked, with no list of requests in between.

#![allow(dead_code, unused_imports, reason = "only a feature makes an end's type known")]

use ib_provider::{PlainRequest, Refusal, SendBatch, WriteSends, rarely};

use super::Request;
use super::rules::Rules;
use crate::Result;
use crate::abi::{SendFlags, Sge};
use crate::raw::{Operation, SendEnd, SendRequest};
use crate::tracker::{Accepted, Posting, QueueId, Tracker};

/// Posts a request that has been checked, with these entries, and takes its buffer. The result is
/// `false` if there is no room or the end declines it.
#[inline(always)]
pub(super) fn post_sound(
    (end, queue): (&mut SendEnd, QueueId),
    tracker: &mut Tracker,
    request: &mut Request<'_>,
    sges: &[Sge],
) -> Result<bool> {
    let mut wr = request.work_request(sges);
    let Some(mut posting) = tracker.posting(queue).filter(|it| it.send_credits() > 0) else {
        return Ok(false);
    };
    let is_last = posting.send_credits() == 1;
    let Some(next) = posting.next_send(wr.operation.completes_as(), &mut wr.flags, is_last) else {
        return Ok(false);
    };
    // SAFETY: the request has been checked and borrows any address handle. The tracker holds its
    // buffer until it has ended, and nothing can unwind before it has that.
    if !unsafe { end.try_post(&SendRequest { id: next.id, ..wr }) }? {
        return Ok(false);
    }
    let len = if let [sge] = sges { sge.length } else { request.data.buffer.len() as u32 };
    // SAFETY: that is the first buffer's length, or else there is no buffer.
    let buffer = unsafe { request.data.buffer.post(len) };
    posting.push_send(next, Accepted::send(request.tag, buffer, wr.flags).chained(sges.len() > 1));
    posting.finish(1);
    tracker.note_last_send(queue, wr.flags);
    Ok(true)
}

/// Checks, writes and records the leading requests that have one buffer or inline data, in one pass.
/// It takes their buffers and counts them.
#[inline(never)]
pub(super) fn write_singles(
    end: &mut impl WriteSends,
    (rules, queue): (&Rules, QueueId),
    tracker: &mut Tracker,
    requests: &mut [Request<'_>],
) -> Result<usize, Refusal> {
    let has_rows = !tracker.has_staged();
    let Some(mut posting) = tracker.posting(queue) else { return Ok(0) };
    let len = requests.len().min(posting.send_credits());
    let is_unsignalled = |it: &Request<'_>| !it.flags.contains(SendFlags::SIGNALED);
    if len == posting.send_credits() && requests[..len].last().is_some_and(is_unsignalled) {
        // It would take the CQ's last entry, and must be signalled. The general path sees to that.
        return Ok(0);
    }
    let (mut batch, mut count) = (end.batch(len), 0);
    while let rest @ [_, ..] = &mut requests[count..len] {
        use Operation::{Datagram, Read, Send, Write};
        // Each sort of request has a function of its own. The compiler folds most checks away there,
        // and has all the registers for the one loop.
        macro_rules! of_sort {
            ($write:ident, $($sort:tt)*) => {
                $write(&mut batch, &mut posting, rules, rest, #[inline(always)] |it| match *it {
                    $($sort)* => Some($($sort)*),
                    _ => None,
                })
            };
        }
        let mut written = match rest[0].operation {
            _ if !has_rows => 0,
            Send => of_sort!(write_plain, Send),
            Write(_) => of_sort!(write_plain, Write(to)),
            Read(_) => of_sort!(write_plain, Read(from)),
            _ => 0,
        };
        if written == 0 {
            written = match rest[0].operation {
                Send => of_sort!(write_each, Send),
                Write(_) => of_sort!(write_each, Write(to)),
                Datagram { .. } => of_sort!(write_each, Datagram { ah, qpn, qkey }),
                _ => write_each(&mut batch, &mut posting, rules, &mut rest[..1], |it| Some(*it)),
            };
        }
        if written == 0 {
            break;
        }
        count += written;
    }
    posting.finish(count);
    // SAFETY: the requests still borrow their inline data and their address handles.
    let posted = unsafe { batch.submit() }.map(|()| count);
    let accepted = *posted.as_ref().unwrap_or_else(|refusal| &refusal.accepted);
    if accepted < count {
        rarely();
        let refused = requests[accepted..count].iter_mut().rev();
        refused.for_each(|request| tracker.take_back(queue, &mut request.data.buffer));
    }
    if accepted > 0 {
        tracker.note_newest_send(queue);
    }
    posted
}

/// Writes leading [plain](PlainRequest) requests whose operations `select` gives, and counts them.
#[inline(never)]
fn write_plain(
    batch: &mut impl SendBatch,
    posting: &mut Posting<'_>,
    &rules: &Rules,
    requests: &mut [Request<'_>],
    select: impl Fn(&Operation<'_>) -> Option<Operation<'static>>,
) -> usize {
    let is_plain =
        |it: &Request<'_>| it.data.source.inline_entry().is_none() && it.immediate.is_none();
    let Some(first) =
        requests.first().filter(|it| is_plain(it)).and_then(|it| select(&it.operation))
    else {
        return 0;
    };
    let mut row = posting.send_row(requests.len(), first.completes_as());
    // SAFETY: as in `post_sound`, and the rules keep the length in range. Each index is below the
    // row's length, and so the requests'.
    let count = unsafe {
        batch.push_each(
            row.len(),
            #[inline(always)]
            |index| {
                let request = requests.get_unchecked_mut(index);
                let operation = select(&request.operation).filter(|_| is_plain(request))?;
                let (sge, flags) = (rules.sole_entry(request, operation, None)?, request.flags);
                let accept =
                    || Accepted::send(request.tag, request.data.buffer.post(sge.length), flags);
                Some(PlainRequest { id: row.fill(index, true, accept)?, operation, sge, flags })
            },
        )
    };
    posting.pass(count);
    count
}

/// Likewise for any with one entry, and up to the queue's last room.
#[inline(never)]
fn write_each<'a>(
    batch: &mut impl SendBatch,
    posting: &mut Posting<'_>,
    rules: &Rules,
    requests: &mut [Request<'a>],
    select: impl Fn(&Operation<'a>) -> Option<Operation<'a>>,
) -> usize {
    let mut count = 0;
    for request in requests {
        let Some(operation) = select(&request.operation) else { break };
        let Some(sge) = rules.sole_entry(request, operation, request.data.source.inline_entry())
        else {
            break;
        };
        let sges = &[sge];
        let mut wr = SendRequest { operation, ..request.work_request(sges) };
        let Some(next) = posting.next_send(operation.completes_as(), &mut wr.flags, false) else {
            break;
        };
        // SAFETY: as in `post_sound`.
        let buffer = unsafe {
            if !batch.push(&SendRequest { id: next.id, ..wr }) {
                break;
            }
            request.data.buffer.post(sge.length)
        };
        posting.push_send(next, Accepted::send(request.tag, buffer, wr.flags));
        count += 1;
    }
    count
}
