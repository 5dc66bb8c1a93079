//! Service points.

use crate::{Adapter, Dispatcher, Result, ReturnSubtype};

/// A qualifier that takes requests, from [`Adapter::listen`].
///
/// Dropping it frees the qualifier. The requests that have come, and their connections, live on.
///
/// ```
#[doc = include_str!("doctest_adapter.txt")]
/// let requests = adapter.create_dispatcher(16)?;
/// let service = adapter.listen(45248, &requests)?;
/// assert_eq!(service.qualifier(), 45248);
/// assert_eq!(adapter.listen(45248, &requests).unwrap_err().kind(), ReturnType::CONN_QUAL_IN_USE);
/// # Ok::<(), ib_dapl::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "DAT_PSP_HANDLE")]
pub struct ServicePoint {
    port: u16,
    qualifier: u64,
    adapter: Adapter,
}

impl Adapter {
    /// Takes requests for connections to `qualifier`, as events on `requests`. With 0 it picks a
    /// free one.
    ///
    /// A qualifier is a port of the connection manager. As in Linux's DAPL, one above 65535 stands
    /// for the port `qualifier % 32001 + 33534`.
    ///
    /// # Errors
    ///
    /// `CONN_QUAL_IN_USE` if that port is taken, and `INVALID_HANDLE` for another adapter's
    /// dispatcher.
    #[doc(
        alias = "dat_psp_create",
        alias = "dat_psp_create_any",
        alias = "dapls_ib_setup_conn_listener"
    )]
    pub fn listen(&self, qualifier: u64, requests: &Dispatcher) -> Result<ServicePoint> {
        self.check_owns(requests, ReturnSubtype::INVALID_HANDLE_EVD_CR)?;
        let (port, qualifier) = self.cm().listen(qualifier, &requests.events, requests.id())?;
        Ok(ServicePoint { port, qualifier, adapter: self.clone() })
    }
}

impl ServicePoint {
    /// What peers connect to.
    pub fn qualifier(&self) -> u64 {
        self.qualifier
    }
}

impl Drop for ServicePoint {
    fn drop(&mut self) {
        if let Ok(mut state) = self.adapter.cm().lock() {
            state.services.remove(&self.port);
        }
    }
}
