//! Ids, which are driven one step at a time.

mod channel;
mod commands;
mod event;
mod handle;
mod options;
mod params;
mod route;

pub use self::channel::EventChannel;
pub use self::event::{Destination, Event};
pub use self::handle::{Id, IdKey};
pub(crate) use self::params::Depths;
pub use self::params::{Params, check_data};
pub use self::route::Route;
