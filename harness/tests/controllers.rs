//! Controllers under test, the request table and profiles.
