//! The records in host form: a field for each bit-field, in host order.

mod fields;
mod link;
mod member;
mod multipath;
mod name;
mod node;
mod path;
mod port_info;
mod service;
mod sm_info;

pub use fields::{FieldError, Record};
pub use link::LinkRecord;
pub use member::McMemberRecord;
pub use multipath::MultiPathRecord;
pub use name::Name;
pub use node::NodeRecord;
pub use path::PathRecord;
pub use port_info::PortInfoRecord;
pub use service::ServiceRecord;
pub use sm_info::SmInfoRecord;
