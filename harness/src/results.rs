//! What a run leaves on disk: the records, the metric catalogue and their files.

pub mod archive;
pub mod cells;
pub mod profiles;
pub mod record;
pub mod requests;
pub mod rows;
pub mod series;
pub mod store;
