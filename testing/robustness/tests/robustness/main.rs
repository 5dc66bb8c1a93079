//! The short forms, with fixed seeds.

mod model;
mod seeded;
