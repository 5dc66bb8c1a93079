//! The choices made when a queue pair is created.

use ib_types::{Mtu, QKey};

use crate::Capacity;
use crate::abi::{Access, QpType};

/// How to make a queue pair, and how [`connect`](crate::QpControl::connect) sets it up.
///
/// The defaults work on InfiniBand and on RoCE.
///
/// ```
/// # let pd = ib_soft::Fabric::private()?.device().open()?.create_pd()?;
/// let options = ib_verbs::QpOptions::rc().send_depth(256).send_sges(4).rnr_retries(0);
/// let granted = pd.create_connection(&options)?.capacity();
/// assert!(granted.send_depth >= 256 && granted.send_sges >= 4);
/// # Ok::<(), ib_verbs::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_qp_init_attr")]
#[must_use]
pub struct QpOptions {
    pub(crate) kind: QpType,
    pub(crate) capacity: Capacity,
    pub(crate) port: Option<u8>,
    pub(crate) gid_index: Option<u8>,
    pub(crate) pkey_index: u16,
    pub(crate) service_level: Option<u8>,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) qkey: QKey,
    pub(crate) access: Access,
    pub(crate) mtu: Option<Mtu>,
    pub(crate) read_depth: Option<u8>,
    pub(crate) ack_timeout: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_timer: u8,
    pub(crate) rnr_retries: u8,
}

impl QpOptions {
    /// The default size of the queues.
    pub const CAPACITY: Capacity =
        Capacity { send_depth: 64, recv_depth: 64, send_sges: 1, recv_sges: 1, max_inline: 0 };
    /// The default [`retries`](Self::retries). Soft-RoCE takes 7 to mean for ever.
    pub const RETRIES: u8 = 6;
    /// The default [`rnr_timer`](Self::rnr_timer): 0.64 ms. The kernel's choice, 0, means 655 ms.
    pub const RNR_TIMER: u8 = 12;
    /// The default [`rnr_retries`](Self::rnr_retries), which means for ever.
    pub const RNR_RETRIES: u8 = 7;

    /// A reliable connection, which has every operation.
    #[doc(alias = "IBV_QPT_RC")]
    pub fn rc() -> Self {
        Self {
            kind: QpType::RC,
            capacity: Self::CAPACITY,
            port: None,
            gid_index: None,
            pkey_index: 0,
            service_level: None,
            traffic_class: None,
            qkey: QKey::new(0),
            access: Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC,
            mtu: None,
            read_depth: None,
            ack_timeout: 14,
            retries: Self::RETRIES,
            rnr_timer: Self::RNR_TIMER,
            rnr_retries: Self::RNR_RETRIES,
        }
    }

    /// An unreliable connection, which sends and writes and may lose messages.
    #[doc(alias = "IBV_QPT_UC")]
    pub fn uc() -> Self {
        Self { kind: QpType::UC, access: Access::REMOTE_WRITE, ..Self::rc() }
    }

    /// Unreliable datagrams of up to one MTU. Only those that carry `qkey` are received.
    #[doc(alias = "IBV_QPT_UD")]
    pub fn ud(qkey: QKey) -> Self {
        Self { kind: QpType::UD, qkey, access: Access::empty(), ..Self::rc() }
    }

    ib_types::setters! {
        /// The most sends outstanding. The default is 64.
        send_depth(u32) => capacity.send_depth;
        /// The most receives outstanding. The default is 64.
        recv_depth(u32) => capacity.recv_depth;
        /// The most segments in one send. The default is 1.
        send_sges(u32) => capacity.send_sges;
        /// The most segments in one receive. The default is 1.
        recv_sges(u32) => capacity.recv_sges;
        /// The inline capacity to ask for. A device may grant less, so read it back from
        /// [`QpControl::capacity`](crate::QpControl::capacity).
        max_inline(u32) => capacity.max_inline;
        /// The local port. The default is [`Context::default_port`](crate::Context::default_port).
        port(u8) => port;
        /// The source GID. The default is [`Context::default_gid`](crate::Context::default_gid).
        gid_index(u8) => gid_index;
        /// The index into the port's P_Key table. The default is 0.
        pkey_index(u16) => pkey_index;
        /// The service level of its [paths](crate::QpControl::path_to), up to 15. On RoCE it is the
        /// VLAN priority. The default is 0.
        service_level(u8) => service_level;
        /// The traffic class of those of its paths that go by GID. On RoCE v2 it is the IP header's
        /// byte, so four times the DSCP, and a lossless fabric needs the one that it is set up for.
        /// The default is 0.
        traffic_class(u8) => traffic_class;
        /// What a peer may do through this queue pair. By default that is whatever a region
        /// allows, and a [`Buffer`](crate::Buffer) allows nothing.
        access(Access) => access;
        /// The largest MTU to use. The default is the port's.
        mtu(Mtu) => mtu;
        /// How many reads and atomics may be under way, in each direction. The default is 16, or
        /// the device's limit if that is lower. No more are started than the peer's
        /// [address](crate::QpAddress::read_depth) allows.
        read_depth(u8) => read_depth;
        /// The wait for an acknowledgement: 4.096 µs × 2<sup>value</sup>, or for ever at 0.
        /// The default is 14, or 67 ms.
        ack_timeout(u8) => ack_timeout;
        /// How often to send again when that wait ends, up to 7. The default is 6, because rxe
        /// takes 7 to mean for ever.
        retries(u8) => retries;
        /// The pause that a sender is asked to make when no receive is posted here, as a code
        /// from 1 (0.01 ms) to 31 (491 ms), or 0 (655 ms). The default is 12, or 0.64 ms.
        rnr_timer(u8) => rnr_timer;
        /// How often to send again when the peer has no receive. The default, 7, means for ever.
        rnr_retries(u8) => rnr_retries;
    }
}
