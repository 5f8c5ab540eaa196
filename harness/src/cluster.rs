//! Control planes to measure: their binaries, processes and credentials.
