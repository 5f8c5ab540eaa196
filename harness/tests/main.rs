//! End-to-end tests: the real binary against real control planes.

#![allow(clippy::unwrap_used, clippy::float_cmp)]

mod control_plane;
mod controllers;
mod crds;
mod disruption;
mod garbage;
mod stored_results;
mod support;
