//! The connection manager while it is locked.

use ib_fabric::Member;

use super::ids::Ids;
use super::links::Links;

pub(super) struct Exchange<'a> {
    pub(super) member: &'a Member,
    pub(super) ids: &'a mut Ids,
    pub(super) links: &'a mut Links,
}
