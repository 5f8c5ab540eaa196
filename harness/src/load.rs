//! The schedule, the one load loop, and the one tracker of objects' lives.

pub mod drive;
pub mod lifecycle;
pub mod readiness;
pub mod schedule;
pub mod tally;
