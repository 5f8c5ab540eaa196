//! Scenario files: parse, resolve parameters and variants, validate.

pub mod claims;
pub mod component;
