//! The states of a port, and its link layer.

#![allow(missing_debug_implementations, reason = "zerocopy derives a marker type for each field")]

crate::open_enum! {
    /// A port's logical state.
    ///
    /// It prints as `ACTIVE`, and parses from that, from sysfs's `4: ACTIVE`, `ibv_devinfo`'s
    /// `PORT_ACTIVE (4)`, `ibstat`'s `Active` and OpenSM's `ACT`.
    ///
    /// ```
    /// use ib_types::PortState;
    ///
    /// assert_eq!("4: ACTIVE".parse(), Ok(PortState::ACTIVE));
    /// assert_eq!("Initializing".parse(), Ok(PortState::INIT));
    /// ```
    #[doc(alias = "ibv_port_state", alias = "ib_port_state")]
    pub struct PortState(u8) {
        NOP = 0,
        DOWN = 1,
        /// The link is up, and waits for a subnet manager.
        INIT = 2,
        ARMED = 3,
        ACTIVE = 4,
        ACTIVE_DEFER = 5,
    }

    /// The state of a port's physical link.
    ///
    /// It prints as in `ibstat` (`LinkUp`), and parses from that, from sysfs's `5: LinkUp` and
    /// `ibv_devinfo`'s `LINK_UP (5)`.
    #[doc(alias = "ib_port_phys_state")]
    pub struct PhysState(u8) {
        SLEEP = 1,
        /// It looks for the other end.
        POLLING = 2,
        DISABLED = 3,
        PORT_CONFIGURATION_TRAINING = 4,
        LINK_UP = 5,
        LINK_ERROR_RECOVERY = 6,
        PHY_TEST = 7,
    }

    /// What a port is plugged into.
    ///
    /// It prints as in sysfs (`InfiniBand`), and parses from that or from perftest's `IB`.
    #[doc(alias = "rdma_link_layer", alias = "IBV_LINK_LAYER")]
    pub struct LinkLayer(u8) {
        /// Not reported: old kernels mean InfiniBand.
        UNSPECIFIED = 0,
        INFINIBAND = 1,
        ETHERNET = 2,
    }
}

impl PhysState {
    /// What a device reports if it has no physical state, and a request that leaves it as it is.
    const NO_CHANGE: Self = Self(0);
}

crate::words! {
    PortState("port state", "DOWN, INIT, ARMED or ACTIVE") {
        NOP = "NOP" | "PORT_NOP" | "NoChange" | "NOC",
        DOWN = "DOWN" | "PORT_DOWN" | "DWN",
        INIT = "INIT" | "PORT_INIT" | "Initializing" | "Initialize" | "INI",
        ARMED = "ARMED" | "PORT_ARMED" | "ARM",
        ACTIVE = "ACTIVE" | "PORT_ACTIVE" | "ACT",
        ACTIVE_DEFER = "ACTIVE_DEFER" | "PORT_ACTIVE_DEFER",
    }
    PhysState("physical state", "a state such as LinkUp, Polling or Disabled") {
        NO_CHANGE = "NoChange" | "No state change",
        SLEEP = "Sleep",
        POLLING = "Polling",
        DISABLED = "Disabled",
        // The second is `ibv_devinfo`'s spelling.
        PORT_CONFIGURATION_TRAINING = "PortConfigurationTraining" | "PORT_CONFIGURATION TRAINNING",
        LINK_UP = "LinkUp",
        LINK_ERROR_RECOVERY = "LinkErrorRecovery",
        PHY_TEST = "PhyTest",
    }
    LinkLayer("link layer", "InfiniBand or Ethernet") {
        UNSPECIFIED = "Unspecified" | "Unknown",
        INFINIBAND = "InfiniBand" | "IB",
        ETHERNET = "Ethernet" | "Eth" | "RoCE",
    }
}
