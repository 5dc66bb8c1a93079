//! The choices made for a domain.

use std::time::Duration;

use ib_verbs::QpOptions;

use crate::location::Location;

/// How a [`Domain`](crate::Domain) uses its adapters.
///
/// ```
/// use ib_transfer::{Domain, Location, Options, QpOptions};
///
/// # let devices = ib_soft::Fabric::private()?.devices();
/// let options = Options::new().queue_pairs(4).qp(QpOptions::rc().traffic_class(106));
/// Domain::open_with("cache", &devices, &options.clone().locate("soft0", Location::numa(1)))?;
/// assert!(Domain::open_with("cache", &devices, &options.queue_pairs(5)).is_err());
/// # Ok::<(), ib_transfer::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) queue_pairs: u8,
    pub(crate) qp: QpOptions,
    pub(crate) timeout: Duration,
    pub(crate) locations: Vec<(String, Location)>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        let timeout = Duration::from_secs(10);
        Self { queue_pairs: 2, qp: QpOptions::rc(), timeout, locations: Vec::new() }
    }

    ib_types::setters! {
        /// How many queue pairs join each two adapters, from 1 to 4. Two peers use the smaller of
        /// their numbers. The default is 2.
        queue_pairs(u8) => queue_pairs;
        /// The path and the retries of the queue pairs on InfiniBand and RoCE, starting from
        /// [`QpOptions::rc`]. Its port and its queues' sizes play no part.
        qp(QpOptions) => qp;
        /// The limit for each step of connecting, and how long a queue pair may complete nothing
        /// before it counts as failed. The default is 10 seconds.
        timeout(Duration) => timeout;
    }

    /// Says where the adapter of this name is, in place of what sysfs says. A virtual machine often
    /// hides its topology.
    pub fn locate(mut self, adapter: &str, location: Location) -> Self {
        self.locations.push((adapter.into(), location));
        self
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
