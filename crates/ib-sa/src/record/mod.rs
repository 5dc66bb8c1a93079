//! The records in host form: a field for each bit-field, in host order.

mod fields;
mod member;
mod multipath;
mod name;
mod node;
mod path;
mod service;

pub use fields::{FieldError, Record};
pub use member::McMemberRecord;
pub use multipath::MultiPathRecord;
pub use name::Name;
pub use node::NodeRecord;
pub use path::PathRecord;
pub use service::ServiceRecord;
