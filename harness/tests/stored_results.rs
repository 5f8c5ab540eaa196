//! `report`, `compare` and `history`.
