//! What the simulator cannot do: long, late, lost and broken replies, in the form in which Linux's
//! `ib_umad` delivers them.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ib_sa::abi::{SA_HEADERS, SaPacket};
use ib_sa::*;
use ib_types::{Gid, Lid};
use zerocopy::IntoBytes;

/// Gets every request so far, and gives the replies to the last.
type Script = dyn Fn(&[SaPacket]) -> Vec<Vec<u8>> + Send + Sync;

struct Scripted {
    script: Box<Script>,
    sent: Arc<Mutex<Vec<SaPacket>>>,
    replies_out: Sender<Vec<u8>>,
    replies_in: Mutex<Receiver<Vec<u8>>>,
}

impl Transport for Scripted {
    fn send(&self, request: &SaPacket, _: Duration) -> Result<()> {
        let (mut sent, mut request) = (self.sent.lock().unwrap(), *request);
        request.mad_hdr.tid = (0xdead_beef << 32 | request.mad_hdr.tid.get() & 0xffff_ffff).into();
        sent.push(request);
        (self.script)(&sent).into_iter().for_each(|mad| self.replies_out.send(mad).unwrap());
        Ok(())
    }

    fn receive(&self, timeout: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.replies_in.lock().unwrap().recv_timeout(timeout).ok())
    }
}

fn client(
    options: Options,
    script: impl Fn(&[SaPacket]) -> Vec<Vec<u8>> + Send + Sync + 'static,
) -> (Client, Arc<Mutex<Vec<SaPacket>>>) {
    let ((replies_out, replies_in), sent) = (channel(), Arc::<Mutex<Vec<_>>>::default());
    let (script, replies_in) = (Box::new(script), Mutex::new(replies_in));
    let transport = Scripted { script, sent: sent.clone(), replies_out, replies_in };
    (Client::over(transport).with(options), sent)
}

/// A table of `count` paths, `stride` bytes apart, whose DLIDs count up from the request's.
fn table(request: &SaPacket, count: u16, stride: usize) -> Vec<u8> {
    let mut mad = request.as_bytes()[..SA_HEADERS].to_vec();
    mad[3] |= 0x80;
    mad[24..27].copy_from_slice(&[1, 1, 0b011]);
    mad[45] = (stride / 8) as u8;
    let first = u16::from_be_bytes([request.data[40], request.data[41]]);
    for dlid in first..first + count {
        let mut record = vec![0; stride];
        record[40..42].copy_from_slice(&dlid.to_be_bytes());
        mad.extend(record);
    }
    mad
}

fn to(dlid: u16) -> Query<PathRecord> {
    PathRecord::query().dlid(Lid::new(dlid))
}

fn dlids(paths: Result<Vec<PathRecord>>) -> Vec<u16> {
    paths.unwrap().iter().map(|path| path.dlid.get()).collect()
}

fn patient() -> Options {
    Options::default().timeout(Duration::from_secs(600))
}

#[test]
fn tables_of_any_length_and_stride_come_whole() {
    for (count, stride) in [(0, 64), (0, 0), (3, 64), (4, 64), (5000, 64), (7, 72)] {
        let (client, _) = client(patient(), move |sent| vec![table(&sent[0], count, stride)]);
        assert_eq!(dlids(client.get_table(&to(1))), Vec::from_iter(1..=count));
    }
}

#[test]
fn broken_replies_are_named() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(Damage, &str); 6] = [
        (|mad| mad.truncate(56 + 64 + 10), "truncated: 130 bytes of 184"),
        (|mad| mad.truncate(256), "truncated: 256 bytes of 312"),
        (|mad| mad.truncate(30), "truncated: 30 bytes of 56"),
        (|mad| mad[45] = 0, "records of 0 bytes, where one takes 64"),
        (|mad| mad[17] = 0x11, "wrong kind of record, NODE_REC"),
        (|mad| mad[4] = 7, "the request is denied (status 0x0700)"),
    ];
    for (damage, text) in cases {
        let (client, _) = client(patient(), move |sent| {
            let mut mad = table(&sent[0], 5, 64);
            damage(&mut mad);
            vec![mad]
        });
        let error = client.get_table(&to(1)).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}

#[test]
fn records_come_only_from_an_administrator_s_response() {
    let good = table(Request::get_table(&to(1)).unwrap().packet(), 2, 64);
    let count = |mad: &[u8]| Reply::new(mad)?.records::<PathRecord>().map(|it| it.len());
    assert_eq!(count(&good), Ok(2));
    // Performance management, the request itself, and the response to a report.
    for (at, byte) in [(1, 0x04), (3, 0x12), (3, 0x86)] {
        let mut mad = good.clone();
        mad[at] = byte;
        assert!(matches!(count(&mad), Err(ReplyError::NotAReply { .. })));
    }
}

fn strays(request: &SaPacket) -> Vec<Vec<u8>> {
    let flipped = |at: usize| {
        let mut mad = table(request, 9, 64);
        mad[at] ^= 4;
        mad
    };
    // Another class, method and transaction, and less than a header.
    vec![flipped(1), flipped(3), flipped(13), vec![1; 10]]
}

#[test]
fn strays_are_passed_over_and_counted() {
    let (answered, _) =
        client(patient(), |sent| [strays(&sent[0]), vec![table(&sent[0], 1, 64)]].concat());
    assert_eq!(dlids(answered.get_table(&to(7))), [7]);

    let timeout = Duration::from_millis(500);
    let options = Options::default().timeout(timeout).first_retry(timeout);
    let ((client, _), start) = (client(options, |sent| strays(&sent[0])), Instant::now());
    let error = client.get_table(&to(7)).unwrap_err().to_string();
    assert!(start.elapsed() >= timeout);
    assert!(error.ends_with("500ms (requests sent: 1, stray replies ignored: 4)"), "{error}");
}

#[test]
fn retries_outlast_loss_and_a_busy_administrator_and_a_late_reply_counts() {
    let options = patient().first_retry(Duration::from_millis(1));
    let (client, sent) = client(options, |sent| match sent.len() {
        2 => {
            let mut busy = table(&sent[1], 0, 64);
            busy[5] = 1;
            vec![busy]
        }
        4 => vec![table(&sent[0], 2, 64)],
        _ => Vec::new(),
    });
    assert_eq!(dlids(client.get_table(&to(1))), [1, 2]);
    assert!(sent.lock().unwrap().len() >= 4);
}

#[test]
fn a_dropped_request_takes_up_the_window_until_it_is_answered() {
    let options = patient().first_retry(Duration::from_secs(600)).window(1);
    let (client, sent) = client(options, |sent| vec![table(sent.last().unwrap(), 1, 64)]);
    let submit = |dlid| client.submit(&Request::get_table(&to(dlid)).unwrap());
    drop(submit(1));
    let second = submit(2);
    assert_eq!(sent.lock().unwrap().len(), 1);
    assert_eq!(dlids(second.wait()), [2]);
}

#[test]
fn the_window_fills_and_replies_in_any_order_find_their_requests() {
    let options = patient().first_retry(Duration::from_secs(600)).window(10);
    let (client, sent) = client(options, |sent| match sent.len() % 10 {
        0 => sent.iter().rev().take(10).map(|it| table(it, 1, 64)).collect(),
        _ => Vec::new(),
    });
    let submit = |dlid| client.submit(&Request::get_table(&to(dlid)).unwrap());
    let pending: Vec<_> = (0..1000).map(submit).collect();
    drop(submit(5000));
    assert_eq!(sent.lock().unwrap().len(), 10);
    for (dlid, pending) in pending.into_iter().enumerate().rev() {
        assert_eq!(dlids(pending.wait()), [dlid as u16]);
    }
    assert_eq!(sent.lock().unwrap().len(), 1000);
}

#[test]
fn what_does_not_fit_is_refused_before_it_is_sent() {
    let (client, sent) = client(patient(), |_| Vec::new());
    let error = client.get(&to(1).sl(16)).unwrap_err();
    assert_eq!(error.to_string(), "sl is 16, and can be at most 15");
    assert!(client.get(&to(1).flow_label(1 << 20)).is_err());
    assert!(MultiPathRecord::query().between(&[Gid::ZERO; 6], &[Gid::ZERO; 6]).is_err());
    assert!("x".repeat(65).parse::<Name>().is_err());
    assert!(sent.lock().unwrap().is_empty());
}
