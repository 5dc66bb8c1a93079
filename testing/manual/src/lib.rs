//! The items that `docs/interfaces.md` names. If one is missing, rustdoc fails.
//!
#![doc = include_str!(concat!(env!("OUT_DIR"), "/interfaces.md"))]
