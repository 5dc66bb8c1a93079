//! Making a fabric fail on demand.

pub(crate) mod outages;
pub(crate) mod plan;
pub(crate) mod script;
