//! What a run leaves on disk: the records, the metric catalogue and their files.

pub mod record;
pub mod rows;
