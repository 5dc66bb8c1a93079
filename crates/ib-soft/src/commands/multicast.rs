//! Attaching queue pairs to multicast groups.

use std::sync::atomic::Ordering::Release;

use ib_types::{Gid, Lid};
use ib_verbs::Result;
use ib_verbs::abi::{AttachMcast, DetachMcast, QpState, QpType};

use super::{DeviceFile, Objects, invalid, unknown};
use crate::member::Table;
use crate::shared::records::Attachment;

impl Objects {
    fn attachments(&mut self, qp: u32) -> Result<&mut Vec<u32>> {
        let found =
            self.qps.get_mut(&qp).ok_or_else(|| unknown("no queue pair has handle {}", qp))?;
        Ok(&mut found.attachments)
    }
}

impl DeviceFile {
    fn attachment(&self, index: u32) -> &Attachment {
        &self.node().tables().attachments[index as usize]
    }

    /// Where among `attachments` the one for this group is.
    fn position(&self, attachments: &[u32], gid: Gid, lid: Lid) -> Option<usize> {
        attachments.iter().position(|&index| self.attachment(index).is_for(gid, lid))
    }

    pub(super) fn attach(&self, objects: &mut Objects, attach: AttachMcast) -> Result<()> {
        let AttachMcast { gid, qp_handle: qp, mlid, .. } = attach;
        let (attachments, tables) = (objects.attachments(qp)?, self.node().tables());
        if self.with_qp(qp, |qp| Ok(qp.settings.kind))? != QpType::UD {
            return Err(invalid("only a UD queue pair joins multicast groups"));
        }
        if gid.get()[0] != 0xff || !mlid.is_multicast() {
            return Err(invalid(
                "a group's GID starts with ff, and its LID is from 0xc000 to 0xfffe",
            ));
        }
        if tables.qp(qp).status().state() == QpState::RESET {
            return Err(invalid("a queue pair joins no group in the RESET state"));
        }
        if self.position(attachments, gid, mlid).is_none() {
            let index = self.member.take_index(Table::Attachment)?;
            self.attachment(index).set(qp, gid, mlid);
            tables.attachments_used.fetch_max(index + 1, Release);
            attachments.push(index);
        }
        Ok(())
    }

    pub(super) fn detach(&self, objects: &mut Objects, detach: DetachMcast) -> Result<()> {
        let attachments = objects.attachments(detach.qp_handle)?;
        let position = self.position(attachments, detach.gid, detach.mlid);
        let position =
            position.ok_or_else(|| invalid("the queue pair is not attached to that group"))?;
        self.release(attachments.swap_remove(position));
        Ok(())
    }

    pub(super) fn detach_all(&self, objects: &mut Objects, qp: u32) {
        objects
            .attachments(qp)
            .into_iter()
            .flat_map(std::mem::take)
            .for_each(|index| self.release(index));
    }

    fn release(&self, index: u32) {
        self.attachment(index).qp.store(0, Release);
        self.member.give_back(Table::Attachment, index);
    }
}
