//! `report`, `compare` and `history`, and the analysis under them, on results that are made up to have known answers.

mod checks;
mod compare;
mod history;
mod made_up;
mod reports;
mod simulation;
mod verdicts;
