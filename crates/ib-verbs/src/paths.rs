//! The paths from a queue pair: to a peer's address, and back to a datagram's sender.

use crate::{AddressHandle, Error, GlobalRoute, Origin, Path, QpAddress, QpControl, Result};

impl QpControl {
    /// The path to `peer`, with the port, the source GID, the service level and the traffic class
    /// of this queue pair's options. Give it to [`create_ah`](crate::ProtectionDomain::create_ah).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a service level above 15.
    /// [`NotFound`](crate::ErrorKind::NotFound) if the port has no usable GID, or none at the
    /// options' index. Otherwise as [any command](crate::Error#commands).
    pub fn path_to(&self, peer: &QpAddress) -> Result<Path> {
        let (context, from) = (self.pd().context(), self.source_gid()?);
        self.classify(context.path_from(self.port(), &from, peer.lid, peer.gid)?)
    }

    /// The path back to the sender of a datagram that this queue pair received.
    ///
    /// `datagram` is what was received, from its first byte, so with its [`Grh`](crate::Grh). The answer leaves
    /// from the GID that the datagram was sent to, or from the port's best if that was a multicast
    /// group. It has the datagram's service level and traffic class, unless the options set them.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `origin` says that there is a GRH and
    /// `datagram` begins with none, or for a service level above 15.
    /// [`NotFound`](crate::ErrorKind::NotFound) (`ENODATA`) if the port has lost the GID that it
    /// was sent to. Otherwise as [any command](crate::Error#commands).
    #[doc(alias = "ibv_init_ah_from_wc")]
    pub fn reply_path(&self, origin: Origin, datagram: &[u8]) -> Result<Path> {
        let mut path = Path::new(self.port(), origin.lid);
        (path.sl, path.source_path_bits) = (origin.sl, origin.path_bits);
        let path = match origin.has_grh {
            true => self.route_back(datagram).map(|route| path.via(route)),
            false => Ok(path),
        };
        self.classify(path.map_err(|error| error.during("answer the datagram"))?)
    }

    /// An address handle for the [`reply_path`](Self::reply_path). Making one is slow, so keep it
    /// for a sender that is answered often.
    ///
    /// ```
    /// use ib_verbs::{Grh, QKey, QpOptions, Request};
    /// # let (pd, wait) = (ib_soft::Fabric::private()?.device().open()?.create_pd()?, std::time::Duration::from_secs(30));
    /// let qkey = QKey::new(7);
    /// let mut client = pd.create_connection(&QpOptions::ud(qkey))?;
    /// let mut server = pd.create_connection(&QpOptions::ud(qkey))?;
    /// client.recv.post(pd.buffer(Grh::LEN + 64)?)?;
    /// server.recv.post(pd.buffer(Grh::LEN + 64)?)?;
    /// let there = pd.create_ah(&client.path_to(&server.address()?)?)?;
    /// client.send.post(Request::datagram(pd.register(b"ping".into())?, &there, server.number(), qkey))?;
    ///
    /// let completion = server.recv.wait(wait)?;
    /// let origin = completion.origin();
    /// let back = server.reply_ah(origin, &completion.finish()?)?;
    /// server.send.post(Request::datagram(pd.register(b"pong".into())?, &back, origin.qpn, qkey))?;
    /// assert_eq!(&client.recv.wait(wait)?.finish()?[Grh::LEN..], b"pong");
    /// # Ok::<(), ib_verbs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`reply_path`](Self::reply_path) and
    /// [`ProtectionDomain::create_ah`](crate::ProtectionDomain::create_ah).
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn reply_ah(&self, origin: Origin, datagram: &[u8]) -> Result<AddressHandle> {
        self.pd().create_ah(&self.reply_path(origin, datagram)?)
    }

    fn route_back(&self, datagram: &[u8]) -> Result<GlobalRoute> {
        let (context, port) = (self.pd().context(), self.port());
        let (link, gids) = (context.port(port)?.link_layer, context.gids(port)?);
        GlobalRoute::back_from(datagram, link, &gids, self.options.gid_index)
    }

    /// Gives `path` the service level and the traffic class that the options set.
    fn classify(&self, mut path: Path) -> Result<Path> {
        path.sl = self.options.service_level.unwrap_or(path.sl);
        if path.sl > 15 {
            let text = "the service level is {}, but the highest is {}";
            return Err(Error::out_of_bounds(text, path.sl.into(), 15));
        }
        if let (Some(route), Some(class)) = (&mut path.global, self.options.traffic_class) {
            route.traffic_class = class;
        }
        Ok(path)
    }
}
