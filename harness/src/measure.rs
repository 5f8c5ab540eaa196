//! What a trial measures, while it is still in memory: figures for each phase, and time series.

pub mod catalogue;
pub mod derived;
pub mod figures;
pub mod labels;
pub mod latencies;
pub mod notes;
pub mod series;
