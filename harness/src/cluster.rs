//! Control planes to measure: their binaries, processes and credentials.

pub mod binaries;
pub mod local;
pub mod process;
