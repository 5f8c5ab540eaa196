//! Binaries, local control planes and `cluster up`.
