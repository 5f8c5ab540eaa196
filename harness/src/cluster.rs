//! Control planes to measure: their binaries, processes and credentials.

pub mod binaries;
pub mod detached;
pub mod local;
pub mod named;
pub mod process;
