//! Answers, in the caller's memory.

use std::io;
use std::net::IpAddr;

use zerocopy::IntoBytes;

use super::Caller;
use crate::abi::{IbRoute, PathAttr};
use crate::question::erased::Value;

/// The array that an answer goes to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Output {
    pub(super) address: usize,
    /// In records, and at least 1. No more paths than this are asked for.
    pub(super) capacity: usize,
}

impl Output {
    /// Returns the number of records written.
    pub(super) fn store(self, value: &Value, caller: &dyn Caller) -> io::Result<usize> {
        match value {
            Value::Route(route) => {
                let record = IbRoute {
                    sgid: route.sgid,
                    dgid: route.dgid,
                    out_dev: caller.device(&route.device),
                    out_port: route.port.into(),
                    attr: PathAttr {
                        qos_tag: route.qos_tag,
                        pkey: route.pkey.get().into(),
                        ..PathAttr::default()
                    },
                    ..IbRoute::default()
                };
                caller.write(self.address, record.as_bytes()).map(|()| 1)
            }
            Value::Paths(paths) => caller.write_paths(self.address, paths).map(|()| paths.len()),
            Value::Ips(ips) => {
                let v4 = ips.iter().filter_map(|ip| match ip {
                    IpAddr::V4(ip) => Some(ip.octets()),
                    IpAddr::V6(_) => None,
                });
                let records: Vec<_> = v4.take(self.capacity).collect();
                caller.write(self.address, records.as_bytes()).map(|()| records.len())
            }
        }
    }
}
