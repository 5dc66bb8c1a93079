//! Partitions of one process or one pair, both ways or one way.

use std::time::Duration;

use ib_soft::{Direction, Fabric, Fault, Faults, Script};
use ib_verbs::{Connection, QpOptions, RemoteBuffer, Request, WcStatus};

use crate::looped::{Step::*, *};
use crate::rig::*;

/// With no limit on a request's wait.
pub(crate) fn patient() -> QpOptions {
    QpOptions::rc().ack_timeout(0)
}

/// A process with a name and a counter, which it tells when it is asked.
pub(crate) struct Counter {
    peer: Peer,
    pub(crate) connection: Connection,
    word: RemoteBuffer,
}

impl Counter {
    pub(crate) fn start(name: &str, options: &QpOptions) -> Outcome<Self> {
        let mut peer = Peer::fork(|link| {
            let (pd, fabric) = (open()?, Fabric::current()?);
            fabric.set_process_name(name)?;
            let word = pd.buffer(8)?.expose_writable()?;
            let _connection = link.connection(&pd, options)?;
            link.say(word.remote())?;
            let mut _partition = None;
            loop {
                let cut = |direction| fabric.partition(direction, None).map(Some);
                match &*link.hear::<String>()? {
                    "both" => _partition = cut(Direction::Both)?,
                    "in" => _partition = cut(Direction::Inbound)?,
                    "out" => _partition = cut(Direction::Outbound)?,
                    "heal" => _partition = None,
                    _ => {}
                }
                assert!(pd.context().next_event(Duration::ZERO)?.is_none());
                link.say(word.atomic(0)?.load(std::sync::atomic::Ordering::SeqCst))?;
            }
        })?;
        let connection = peer.connection(&open()?, options)?;
        Ok(Self { word: peer.hear()?, peer, connection })
    }

    fn tell(&mut self, what: &str) -> Outcome<u64> {
        self.peer.say(what)?;
        self.peer.hear()
    }

    /// Once this process's requests have got as far as they can.
    pub(crate) fn count(&mut self) -> Outcome<u64> {
        Fabric::current()?.settle();
        self.tell("count")
    }

    pub(crate) fn add(&mut self) -> Outcome {
        let buffer = self.connection.pd().buffer(8)?;
        Ok(self.connection.send.post(Request::fetch_add(buffer, self.word, 1))?)
    }

    /// What the next addition has fetched.
    pub(crate) fn fetched(&mut self) -> Result<u64, WcStatus> {
        let completion = self.connection.send.wait(PATIENCE).unwrap();
        let status = completion.status();
        completion.finish().map(|old| word(&old)).or(Err(status))
    }
}

/// Each direction at this end, the same at the other, and whether requests then arrive.
const WAYS: [(Direction, &str, bool); 3] = [
    (Direction::Both, "both", false),
    (Direction::Outbound, "in", false),
    (Direction::Inbound, "out", true),
];

#[test]
fn requests_wait_for_a_partition_to_heal_and_are_carried_out_once() {
    isolated(|| {
        let fabric = Fabric::current()?;
        for ((direction, theirs, arrives), is_here) in
            WAYS.into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            let mut counter = Counter::start("server", &patient())?;
            let partition = is_here.then(|| fabric.partition(direction, None)).transpose()?;
            counter.tell(if is_here { "heal" } else { theirs })?;
            (0..3).try_for_each(|_| counter.add())?;
            assert_eq!(counter.count()?, if arrives { 3 } else { 0 }, "{direction:?}");
            assert!(counter.connection.send.poll()?.is_none());
            drop(partition);
            counter.tell("heal")?;
            assert_eq!([(); 3].map(|()| counter.fetched()), [Ok(0), Ok(1), Ok(2)]);
            let before = fabric.path_counts()?.fast;
            counter.add()?;
            assert_eq!((counter.fetched(), fabric.path_counts()?.fast), (Ok(3), before + 1));
        }
        Ok(())
    });
}

#[test]
fn a_partition_of_one_pair_outlasts_the_retry_budget_and_spares_the_others() {
    isolated(|| {
        let fabric = Fabric::current()?;
        for (direction, _, arrives) in WAYS {
            let options = QpOptions::rc().ack_timeout(8);
            let [mut far, mut near] =
                ["far", "near"].map(|it| Counter::start(it, &options).unwrap());
            let _partition = fabric.partition(direction, Some("far"))?;
            far.add().and(near.add())?;
            assert_eq!((far.fetched(), near.fetched()), (Err(WcStatus::RETRY_EXC_ERR), Ok(0)));
            assert_eq!(far.count()?, u64::from(arrives));
        }
        Ok(())
    });
}

#[test]
fn a_peer_that_dies_behind_a_partition_acknowledges_nothing() {
    isolated(|| {
        let mut counter = Counter::start("server", &patient())?;
        let _partition = Fabric::current()?.partition(Direction::Inbound, None)?;
        counter.add()?;
        assert_eq!(counter.count()?, 1);
        let Counter { peer, mut connection, .. } = counter;
        peer.kill()?;
        assert_eq!(connection.send.wait(PATIENCE)?.status(), WcStatus::RETRY_EXC_ERR);
        Ok(())
    });
}

#[test]
fn a_partition_starts_at_a_request_and_heals_in_time_or_with_new_faults() -> Outcome {
    let from_second = |length| Faults::new().with(Fault::partition(Direction::Both, length).nth(2));
    let mut it = Loop::with(&from_second(Duration::MAX), patient())?;
    it.start(&[Write(1, 2), Write(3, 4)])?;
    assert_eq!((it.order(), it.is_quiet(), it.word(4)), ([1], true, 4));
    it.fabric.set_faults(&from_second(Duration::from_millis(50)))?;
    assert_eq!((it.order(), it.word(4)), ([2], 3));

    let start = std::time::Instant::now();
    it.start(&[Write(1, 2), Write(3, 4)])?;
    assert!(it.order() == [1, 2] && start.elapsed() >= Duration::from_millis(50));
    Ok(())
}

#[test]
fn an_unreliable_message_is_lost_in_a_partition() -> Outcome {
    let mut it = Loop::with(&Faults::new(), QpOptions::uc())?;
    let partition = it.fabric.partition(Direction::Outbound, None)?;
    it.start(&[Write(1, 2)])?;
    assert_eq!((it.order(), it.word(2)), ([1], 2));
    partition.heal();
    it.start(&[Write(1, 2)])?;
    assert_eq!((it.order(), it.word(2)), ([1], 1));
    Ok(())
}

#[test]
fn a_partition_at_a_set_time_heals() {
    isolated(|| {
        crate::adapters::configure("partition-in=0s..300ms@peer=server", "1");
        assert!("partition=1s".parse::<Script>()?.has_outages());
        let start = std::time::Instant::now();
        let mut counter = Counter::start("server", &patient())?;
        counter.add()?;
        assert_eq!((counter.count()?, counter.fetched()), (1, Ok(0)));
        assert!(start.elapsed() >= Duration::from_millis(300));
        Ok(Fabric::current()?.fault_report()?.require_all()?)
    });
}

#[test]
fn a_request_to_connect_waits_for_the_partition_to_heal() -> Outcome {
    let (fabric, options) = (Fabric::private()?, ib_cm::Options::new());
    let manager = fabric.manager();
    let mut listener = manager.listen("127.0.0.1:7471", &options)?;
    let partition = fabric.partition(Direction::Both, None)?;
    std::thread::scope(|scope| {
        let server = scope.spawn(move || listener.accept());
        let client = scope.spawn(|| manager.connect("127.0.0.1:7471", &options));
        std::thread::sleep(Duration::from_millis(100));
        assert!(!client.is_finished());
        partition.heal();
        let _ends = (client.join().unwrap()?, server.join().unwrap()?);
        Ok(())
    })
}

#[test]
fn a_disconnection_shows_only_once_the_partition_has_healed() {
    isolated(|| {
        let (address, options) = ("127.0.0.1:7471", ib_cm::Options::new());
        let mut client = Peer::fork(|link| {
            link.pause()?;
            let connection = Fabric::current()?.manager().connect(address, &options)?;
            link.meet().and(link.pause())?;
            connection.disconnect();
            link.meet().and(link.pause())
        })?;
        let fabric = Fabric::current()?;
        let mut listener = fabric.manager().listen(address, &options.clone().receives(1, 8))?;
        client.say("listening")?;
        let mut connection = listener.accept()?;
        client.meet()?;
        let partition = fabric.partition(Direction::Inbound, None)?;
        client.say("cut").and(client.meet())?;
        let silence = connection.recv.wait(Duration::from_millis(100)).unwrap_err();
        assert_eq!(silence.kind(), ib_verbs::ErrorKind::TimedOut);
        partition.heal();
        assert_eq!(connection.recv.wait(PATIENCE)?.status(), WcStatus::WR_FLUSH_ERR);
        Ok(())
    });
}

#[test]
fn too_many_partitions_are_refused() -> Outcome {
    let fabric = Fabric::private()?;
    let cut = |peer| fabric.partition(Direction::Both, Some(peer));
    let _all = (0..16).map(|_| cut("far")).collect::<Result<Vec<_>, _>>()?;
    assert!(cut("far").unwrap_err().to_string().contains("16 partitions at a time"));
    assert!(cut("a b").unwrap_err().to_string().contains("letters, digits"));
    Ok(())
}
