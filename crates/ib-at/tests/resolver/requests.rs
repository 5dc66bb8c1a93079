//! The life of a request, on a source that answers when the test lets it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, RwLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ib_at::*;
use ib_sa::PathRecord;
use ib_types::Gid;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) const LONG: Duration = Duration::from_secs(600);

/// Its GIDs are IP addresses. It knows no host whose last byte is 0, and panics at 255.
#[derive(Clone, Default)]
pub(crate) struct Gated {
    /// It answers only while nobody holds this for writing.
    pub(crate) gate: Arc<RwLock<()>>,
    asked: Arc<AtomicUsize>,
}

impl Gated {
    pub(crate) fn resolver(options: Options) -> (Resolver, Self) {
        let source = Self::default();
        (Resolver::new(source.clone(), options).unwrap(), source)
    }

    fn pass(&self, job: &Job) {
        job.awaiting("the gate");
        self.asked.fetch_add(1, SeqCst);
        drop(self.gate.read());
    }

    fn wait_until_asked(&self, times: usize) {
        eventually(|| self.asked.load(SeqCst) >= times);
    }
}

impl Source for Gated {
    fn route(&self, query: &RouteQuery, job: &Job) -> Result<Route> {
        self.pass(job);
        let dgid = Gid::from(query.destination);
        match dgid.get()[15] {
            0 => Err(Error::new(ErrorKind::NotFound, "no such host")),
            255 => panic!("as the test asked"),
            _ => Ok(Route::new("gated0", 1, host(1).into(), dgid)),
        }
    }

    fn paths(&self, query: &PathQuery, job: &Job) -> Result<Vec<PathRecord>> {
        self.pass(job);
        let (sgid, dgid) = (query.sgid, query.dgid);
        Ok(Vec::from_iter((0..3).map(|sl| PathRecord { sgid, dgid, sl, ..PathRecord::default() })))
    }

    fn ips(&self, gid: Gid, job: &Job) -> Result<Vec<IpAddr>> {
        self.pass(job);
        Ok(vec![gid.to_ip()])
    }

    fn local_ips(&self) -> Result<Vec<IpAddr>> {
        Ok(vec![host(1), "2001:db8::1".parse().unwrap(), host(0x101)])
    }
}

pub(crate) fn host(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 + number).into()
}

fn to(number: u32) -> RouteQuery {
    RouteQuery::to(host(number))
}

pub(crate) fn patient() -> Options {
    Options::default().timeout(LONG).lifetime(LONG)
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LONG / 5);
        thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn is_readable(fd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

#[test]
fn identical_requests_share_a_query_and_then_the_cache() {
    let (resolver, source) = Gated::resolver(patient());
    let shut = source.gate.write();
    let [cancelled, kept, dropped] = [(); 3].map(|()| resolver.request(to(2)));
    let ids = [&cancelled, &kept, &dropped].map(|it| it.id().unwrap());
    assert_eq!(kept.wait_timeout(Duration::from_millis(1)), None);
    assert!(resolver.cancel(ids[0]) && !resolver.cancel(ids[0]));
    drop(dropped);
    assert_eq!(cancelled.wait().unwrap_err().errno(), libc::EINTR);
    assert_eq!(
        ids.map(|id| resolver.status(id)),
        [Status::CANCELED, Status::PENDING, Status::CANCELED]
    );
    drop(shut);

    let route = kept.wait().unwrap();
    assert_eq!(resolver.status(ids[1]), Status::COMPLETED);
    assert_eq!(resolver.status(RequestId(99)), Status::INVALID);
    assert_eq!(resolver.submit(to(2), |_, _| panic!()), Ok(Submitted::Ready(route.clone())));
    assert_eq!(source.asked.load(SeqCst), 1);
    assert_eq!(resolver.resolve(to(2).afresh()), Ok(route.clone()));
    assert_eq!((resolver.cached(to(2)), source.asked.load(SeqCst)), (Some(route), 2));
}

#[test]
fn invalidation_takes_one_route_or_all_and_what_is_on_its_way() {
    let (resolver, source) = Gated::resolver(patient());
    let routes = [2, 3].map(|number| resolver.resolve(to(number)).unwrap());
    let paths = routes.each_ref().map(|it| PathQuery::along(it).up_to(2, Multipath::SAME_PORT));
    assert_eq!(paths.map(|it| resolver.resolve(it).unwrap().len()), [2, 2]);
    assert_eq!(resolver.invalidate(&routes[0]), 2);
    assert_eq!(paths.map(|it| resolver.cached(it).is_some()), [false, true]);
    assert_eq!([2, 3].map(|it| resolver.cached(to(it)).is_some()), [false, true]);

    let shut = source.gate.write();
    let early = resolver.request(paths[0]);
    source.wait_until_asked(5);
    assert_eq!(resolver.invalidate_all(), 2);
    drop(shut);
    assert!(early.wait().is_ok());
    assert_eq!(paths.map(|it| resolver.cached(it)), [None, None]);
}

#[test]
fn answers_expire_and_deadlines_hold_though_the_source_hangs() {
    let moment = Duration::from_millis(20);
    let (resolver, _) = Gated::resolver(patient().lifetime(moment));
    resolver.resolve(to(2)).unwrap();
    eventually(|| resolver.cached(to(2)).is_none());

    let (resolver, source) = Gated::resolver(patient().timeout(moment).threads(1));
    let _shut = source.gate.write();
    for request in [2, 3].map(|number| resolver.request(to(number))) {
        let id = request.id().unwrap();
        let error = request.wait().unwrap_err();
        assert!(error.to_string().ends_with("within 20ms"), "{error}");
        assert_eq!((error.kind(), resolver.status(id)), (ErrorKind::TimedOut, Status::ERROR));
    }
}

#[test]
fn bad_questions_and_a_panicking_source_are_errors() {
    let (resolver, _) = Gated::resolver(patient());
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    for (query, text) in [
        (RouteQuery::to(ip("224.0.0.1")), "not the address of one host"),
        (RouteQuery::to(ip("fe80::1")), "needs an interface"),
        (to(2).from(ip("2001:db8::1")), "different families"),
        (to(255), "panicked"),
        (to(0), "no such host"),
    ] {
        assert!(resolver.resolve(query).unwrap_err().to_string().contains(text), "{text}");
    }
    let along = PathQuery::along(&resolver.resolve(to(2)).unwrap());
    for (count, kind) in [(0, 0), (128, 0), (1, 5)] {
        let error = resolver.resolve(along.up_to(count, Multipath(kind))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    let subnet = |network, mask| resolver.ips_by_subnet(ip(network), ip(mask));
    assert_eq!(subnet("10.0.1.0", "255.255.255.0"), Ok(vec![host(0x101)]));
    assert_eq!(subnet("2001:db8::", "ffff:ffff::"), Ok(vec![ip("2001:db8::1")]));
    assert!(subnet("10.0.1.0", "ffff::").is_err());
}

#[test]
fn a_future_is_woken_and_a_callback_rings_the_descriptor() {
    struct Signal(Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (resolver, source) = Gated::resolver(patient());
    let ((signal, woken), (answer, answers)) = (channel(), channel());
    let waker = Waker::from(Arc::new(Signal(signal)));
    let shut = source.gate.write();
    let mut future = pin!(resolver.request(to(2)));
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    resolver.submit(to(2), move |_, route| answer.send(route).unwrap()).unwrap();
    assert!(!is_readable(&resolver));
    assert_eq!(resolver.dispatch(Duration::from_millis(1)), Ok(false));
    drop(shut);

    woken.recv_timeout(LONG).unwrap();
    assert!(is_readable(&resolver) && answers.try_recv().is_err());
    assert_eq!(resolver.dispatch(Duration::ZERO), Ok(true));
    assert!(!is_readable(&resolver));
    let outcome = future.poll(&mut Context::from_waker(&waker));
    assert_eq!(outcome, Poll::Ready(answers.try_recv().unwrap()));
}

#[test]
fn dropping_the_resolver_ends_what_is_pending() {
    let ((resolver, source), (answer, answers)) = (Gated::resolver(patient()), channel());
    let _shut = source.gate.write();
    let request = resolver.request(to(2));
    resolver.submit(to(3), move |_, route| answer.send(route).unwrap()).unwrap();
    drop(resolver);
    for outcome in [request.wait(), answers.try_recv().unwrap()] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn ten_thousand_requests_with_random_cancels_each_end_once() {
    const REQUESTS: usize = 10_000;
    let (resolver, source) = Gated::resolver(patient().lifetime(Duration::ZERO).threads(8));
    let (end, ends) = channel();
    let ask = |mut random: u32| {
        let (mut asked, mut cancelled) = (Vec::new(), Vec::new());
        for _ in 0..REQUESTS / 4 / 50 {
            // Some rounds pile requests up, and in the others cancels race with answers.
            let _shut = (random & 0x100 == 0).then(|| source.gate.write());
            for _ in 0..50 {
                random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let (number, end) = ((random >> 24) % 200, end.clone());
                let callback = move |id, outcome| end.send((id, number, outcome)).unwrap();
                let Ok(Submitted::Pending(id)) = resolver.submit(to(number), callback) else {
                    panic!("nothing is cached");
                };
                asked.push(id);
                let victim = asked[asked.len() - 1 - (random >> 8) as usize % asked.len().min(4)];
                if random & 1 << 20 == 0 && resolver.cancel(victim) {
                    cancelled.push(victim);
                }
            }
            while resolver.dispatch(Duration::ZERO).unwrap() {}
        }
        cancelled
    };
    let cancelled = thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || ask(seed)));
        threads.map(|thread| thread.join().unwrap()).concat()
    });

    let mut outcomes = HashMap::new();
    while outcomes.len() < REQUESTS {
        let Ok((id, number, outcome)) = ends.try_recv() else {
            assert_eq!(resolver.dispatch(LONG / 5), Ok(true));
            continue;
        };
        let outcome = outcome.map(|route| assert_eq!(route.dgid, host(number).into()));
        let was_cancelled = outcome.is_err_and(|error| error.kind() == ErrorKind::Cancelled);
        assert_eq!(resolver.status(id) == Status::CANCELED, was_cancelled);
        assert!(outcomes.insert(id, was_cancelled).is_none(), "{id:?} ended twice");
    }
    assert!(cancelled.iter().all(|id| outcomes[id]));
    assert_eq!(outcomes.values().filter(|it| **it).count(), cancelled.len());
    assert!((500..REQUESTS - 500).contains(&cancelled.len()), "{}", cancelled.len());
    drop(resolver);
    assert!(ends.try_recv().is_err());
}
