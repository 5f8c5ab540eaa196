//! CRDs, discovery, steps and guards.
