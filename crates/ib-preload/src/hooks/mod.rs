//! The C library's functions, in each of their spellings.
//!
//! A hook allocates nothing and takes no lock until it has seen one of our descriptors or the name
//! of one of our directories, so it is as safe in a signal handler as the function that it hides.
//! It holds nothing that needs dropping while it calls that function, which may be cancelled.

mod descriptors;
mod directories;
mod paths;
mod programs;
