//! Loads and benchmarks real Kubernetes control planes. docs/architecture.md is the map.

pub mod analysis;
pub mod cli;
pub mod cluster;
pub mod exit;
pub mod report;
pub mod results;
pub mod scenario;
pub mod units;
