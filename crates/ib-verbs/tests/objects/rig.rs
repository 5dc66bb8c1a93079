//! Two connected queue pairs on one CQ.

use std::time::Duration;

use ib_soft::{Fabric, Faults};
use ib_verbs::codec::AbiVersion;
use ib_verbs::{
    Completion, CompletionQueue, ProtectionDomain, QpControl, QpOptions, QueuePair, Result,
    WcStatus,
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const OK: WcStatus = WcStatus::SUCCESS;
pub(crate) const FLUSHED: WcStatus = WcStatus::WR_FLUSH_ERR;

/// Runs `test` on rings, on provider ABI 1 (where polls and receives are commands), and with delays.
pub(crate) fn each_way(test: impl Fn(&ProtectionDomain) -> Result<()>) {
    let delay = Faults::new().delay(Duration::ZERO..=Duration::from_micros(200));
    for (driver_version, faults) in [(2, Faults::new()), (1, Faults::new()), (2, delay)] {
        let fabric = Fabric::private().unwrap().posing_as(AbiVersion::V6, driver_version);
        fabric.set_faults(&faults).unwrap();
        println!("provider ABI {driver_version}, {faults:?}");
        test(&fabric.device().open().unwrap().create_pd().unwrap()).unwrap();
    }
}

pub(crate) fn open() -> Result<ProtectionDomain> {
    Fabric::private()?.device().open()?.create_pd()
}

pub(crate) fn connect(a: &QpControl, b: &QpControl) -> Result<()> {
    a.connect(&b.address()?)?;
    b.connect(&a.address()?)
}

pub(crate) struct Pair {
    pub(crate) cq: CompletionQueue,
    pub(crate) a: QueuePair,
    pub(crate) b: QueuePair,
}

impl Pair {
    pub(crate) fn new(pd: &ProtectionDomain, options: &QpOptions, entries: u32) -> Result<Self> {
        let mut cq = pd.context().create_cq(entries)?;
        let (a, b) = (pd.create_qp(options, &mut cq)?, pd.create_qp(options, &mut cq)?);
        connect(&a, &b).map(|()| Self { cq, a, b })
    }
}

/// Waits for every outstanding request.
pub(crate) fn drain(cq: &mut CompletionQueue) -> Result<Vec<Completion>> {
    let completions = (0..cq.outstanding()).map(|_| cq.wait(PATIENCE)).collect();
    assert!(cq.poll()?.is_none(), "a completion too many");
    completions
}

/// The tag and the status of every outstanding request.
pub(crate) fn outcomes(cq: &mut CompletionQueue) -> Result<Vec<(u64, WcStatus)>> {
    Ok(drain(cq)?.iter().map(|completion| (completion.tag(), completion.status())).collect())
}
