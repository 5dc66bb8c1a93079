//! Address vectors and address handles.

use std::sync::PoisonError;

use ib_fabric::AddressVector;
use ib_verbs::abi::{AhAttr, CreateAh, CreateAhResp};
use ib_verbs::{Error, ErrorKind, Path, Result};

use super::errors::{check_port, gone, refusal, refuse_if};
use super::objects::Objects;
use crate::gids;
use crate::model::Rings;

impl Objects {
    /// Checks an address vector as the kernel's `rdma_check_ah_attr` and rdmavt do. On RoCE it must
    /// lead somewhere, since `ib_resolve_eth_dmac` looks for the neighbour.
    pub(super) fn resolve(&self, attr: AhAttr) -> Result<AddressVector> {
        let Path { port, dlid, sl, global, .. } = attr.into();
        check_port(self.model.port, port)?;
        let entry = |index: u8| self.gids.get(usize::from(index)).map(|it| it.gid);
        let sgid = global.map(|it| entry(it.sgid_index).ok_or(Error::from_errno(libc::ENODATA)));
        let av = AddressVector { attr, sgid: sgid.transpose()?.unwrap_or_default() };
        refuse_if(sl > 15, "service levels go up to 15")?;
        if !self.model.port.is_roce() {
            refuse_if(
                global.is_none() && dlid.is_multicast(),
                "a multicast LID needs a global route",
            )?;
            // The mlx5 driver lets this through, and the packets are lost.
            refuse_if(
                dlid.get() == 0 && self.model.rings == Rings::Ipath,
                "on InfiniBand a path needs the destination's LID",
            )?;
            return Ok(av);
        }
        refuse_if(global.is_none(), "on RoCE a path needs a global route, with both ends' GIDs")?;
        let (dgid, ip) = (attr.grh.dgid, attr.grh.dgid.to_ip());
        let is_known = || self.gids.iter().any(|it| it.gid == dgid) || gids::is_local(ip);
        if !ip.is_multicast() {
            let text = "the source's GID and the destination's must both be IPv4, or both IPv6";
            refuse_if(ip.is_ipv4() != av.sgid.to_ip().is_ipv4(), text)?;
            if !dgid.is_link_local() && !is_known() {
                let text = format!("{ip} is not an address of this machine, so no port answers");
                return Err(Error::new(ErrorKind::NotFound, text).with_errno(libc::ETIMEDOUT));
            }
        }
        Ok(av)
    }

    pub(super) fn create_ah(&mut self, create: CreateAh) -> Result<CreateAhResp> {
        let av = self.resolve(create.attr)?;
        let ahs = self.ahs.clone();
        let mut ahs = ahs.write().unwrap_or_else(PoisonError::into_inner);
        if ahs.len() >= self.model.address_handles as usize {
            let text = "the embedded device allows a context {} address handles";
            return Err(refusal(ErrorKind::Exhausted, text, self.model.address_handles));
        }
        *self.pd(create.pd_handle)? += 1;
        while ahs.contains_key(&self.next_ah) {
            self.next_ah = self.next_ah.wrapping_add(1);
        }
        let ah_handle = self.next_ah;
        self.next_ah = ah_handle.wrapping_add(1);
        ahs.insert(ah_handle, (create.pd_handle, av));
        Ok(CreateAhResp { ah_handle })
    }

    pub(super) fn destroy_ah(&mut self, handle: u32) -> Result<()> {
        let ah = self.ahs.write().unwrap_or_else(PoisonError::into_inner).remove(&handle);
        self.release_pd(ah.ok_or_else(|| gone(handle))?.0);
        Ok(())
    }
}
