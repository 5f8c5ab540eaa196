//! Statistics, checks and trends: pure functions of stored results.
