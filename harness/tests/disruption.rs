//! Evictions and drains.
