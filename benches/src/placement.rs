//! Where two threads run.

/// Whether the two cores share a cache. A virtual machine's host can change that at any moment,
/// and every latency with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// They do.
    Near,
    /// They do not.
    Far,
}

impl Placement {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Near, Self::Far];

    /// Judges by the time in which a store on one core is seen on the other.
    pub fn of(line_ns: f64) -> Self {
        if line_ns < 120.0 { Self::Near } else { Self::Far }
    }

    /// The word for it in tables and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Near => "near",
            Self::Far => "far",
        }
    }
}
