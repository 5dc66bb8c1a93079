//! ib-types
