//! The kinds of memory, which decide what a [`Region`](crate::Region) or a [`Page`](crate::Page) lends.
//!
//! | Kind | Peers may | The owner gets | A read may fill it |
//! |---|---|---|---|
//! | [`Owned`] | read, if asked | `&[u8]`, `&mut [u8]` | yes |
//! | [`Shared`] | read, if asked | `&[u8]`, and clones of the region | no |
//! | [`PeerWritable`] | read and write | [copies and atomics](ib_verbs::ExposedBytes) | yes |
//! | [`DeviceMemory`] | read or write, if asked | no bytes, and clones of the region | yes |

/// Memory that only its owner writes.
#[derive(Debug)]
pub enum Owned {}

/// Memory that nobody writes. It is registered without write access.
#[derive(Debug)]
pub enum Shared {}

/// Memory that any peer of the domain can write at any time.
#[derive(Debug)]
pub enum PeerWritable {}

/// Memory that Rust does not own, such as a GPU's.
#[derive(Debug)]
pub enum DeviceMemory {}
