//! The command line: flags to calls, one file per command.

#![allow(clippy::print_stdout, clippy::print_stderr)]

mod cluster;
mod compare;
mod history;
mod report;

use clap::Parser;

use crate::exit::Exit;

/// Loads and benchmarks real Kubernetes control planes.
#[derive(Parser)]
#[command(name = "planebench", version)]
enum Command {
    /// Rebuild every report from stored results
    Report(report::Args),
    /// Compare two result folders, and gate on the verdicts
    Compare(compare::Args),
    /// Show each metric's trend over a folder of runs
    History(history::Args),
    /// Start or stop a local control plane to use by hand
    Cluster(cluster::Args),
}

pub fn main() -> Exit {
    // Fails only if a provider is already installed, which is as good.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::History(args) => history::run(&args),
        Command::Cluster(args) => cluster::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::from(&error)
    })
}
