//! Shows how a run is going: one live line on a terminal, and a plain line now and then in a log.

use std::{
    cell::Cell,
    io::Write,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::run::Progress;

const LOG_EVERY: Duration = Duration::from_secs(10);

pub struct Display {
    line: ProgressBar,
    logged: Cell<Instant>,
}

impl Display {
    pub fn new() -> anyhow::Result<Self> {
        let line = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {wide_msg}")?);
        Ok(Self { line, logged: Instant::now().into() })
    }
}

impl Progress for Display {
    fn say(&self, text: &str) {
        self.logged.set(Instant::now());
        // A closed pipe must not end a run before its clean-up.
        self.line.suspend(|| drop(writeln!(std::io::stderr(), "{text}")));
    }

    fn status(&self, text: &dyn Fn() -> String) {
        if !self.line.is_hidden() {
            self.line.set_message(text());
            self.line.tick();
        } else if self.logged.get().elapsed() >= LOG_EVERY {
            self.say(&format!("  {}", text()));
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}
