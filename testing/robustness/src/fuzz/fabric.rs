//! The fabric that the targets share.

thread_local! {
    /// Starting a fabric for each input would take most of the time.
    pub(super) static FABRIC: ib_soft::Fabric = ib_soft::Fabric::private().expect("a private fabric");
}
