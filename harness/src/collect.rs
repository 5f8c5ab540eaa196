//! Sources of time series, and the metrics that every trial gets from them.

pub mod exposition;
pub mod processes;
pub mod scrape;
pub mod standard;
