//! The lifetimes of memory windows. `ibkit check` has their data path.

use std::any::Any;

use anyhow::Result;
use ibkit::{Access, ErrorKind, MwType, QpOptions, raw};

use crate::rig::*;

/// The objects of `rxe0` that the kernel counts, and the pages that this process has pinned.
fn in_use() -> Result<(String, String)> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let pinned = status.lines().find(|line| line.starts_with("VmPin:"));
    Ok((shell("rdma resource show rxe0")?, pinned.unwrap().into()))
}

#[test]
fn a_bound_window_can_be_dropped_in_any_order() -> Result<()> {
    const ORDERS: [[usize; 3]; 6] =
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

    in_guests(|| {
        for provider in ON_RXE {
            let pd = open("rxe0", provider)?.create_pd()?;
            let before = in_use()?;
            for kind in [MwType::TYPE_1, MwType::TYPE_2] {
                for order in ORDERS {
                    let mut links = connected(&pd, &QpOptions::rc())?;
                    let memory = pd.buffer(64)?.expose_by_window()?;
                    let mut window = memory.window(kind)?;
                    links[0].send.bind(&mut window, 0..8, Access::REMOTE_WRITE, 0)?;
                    links[0].send.wait(PATIENCE)?.finish()?;
                    assert!(order != ORDERS[0] || in_use()? != before, "the count sees nothing");

                    let parts: [Box<dyn Any>; 3] =
                        [Box::new(links), Box::new(memory), Box::new(window)];
                    let mut parts = parts.map(Some);
                    order.into_iter().for_each(|next| parts[next] = None);
                }
            }
            assert_eq!(in_use()?, before);
        }
        Ok(())
    })
}

#[test]
fn a_device_without_windows_says_so_and_returns_the_buffer() -> Result<()> {
    in_guests(|| {
        for provider in ["ipath", "rdmacore"] {
            let pd = open("rvt_qib", provider)?.create_pd()?;
            let (error, buffer) = pd.buffer(64)?.expose_by_window().unwrap_err().into_parts();
            assert_eq!((error.kind(), buffer.len()), (ErrorKind::Unsupported, 64));
            let window = raw::MemoryWindow::new(&pd, MwType::TYPE_2);
            refused(window, ErrorKind::Unsupported, &["no memory windows"]);
        }
        Ok(())
    })
}
