//! The command line: flags to calls, one file per command.

#![allow(clippy::print_stdout, clippy::print_stderr)]

mod catalog;
mod check;
mod cluster;
mod compare;
mod crd_profile;
mod history;
mod progress;
mod report;
mod run;

use clap::Parser;

use crate::exit::Exit;

/// Loads and benchmarks real Kubernetes control planes.
#[derive(Parser)]
#[command(name = "planebench", version)]
enum Command {
    /// List the built-in scenarios
    List,
    /// Print a built-in scenario, to copy and edit
    Show { name: String },
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Validate a scenario and print its plan and downloads; touches no cluster
    Check(check::Args),
    /// Run a scenario
    Run(run::Args),
    /// Rebuild every report from stored results
    Report(report::Args),
    /// Compare two result folders, and gate on the verdicts
    Compare(compare::Args),
    /// Show each metric's trend over a folder of runs
    History(history::Args),
    /// Print the profile of a set of CRDs, from which any number like them can be generated
    CrdProfile(crd_profile::Args),
    /// Start or stop a local control plane to use by hand
    Cluster(cluster::Args),
}

pub fn main() -> Exit {
    // Fails only if a provider is already installed, which is as good.
    #[expect(deprecated, reason = "kube and rcgen are built on ring, and the other provider needs a C toolchain")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::List => catalog::list(),
        Command::Show { name } => catalog::show(&name),
        Command::Schema => print(&crate::scenario::schema::json()),
        Command::Check(args) => check::run(&args),
        Command::Run(args) => run::run(args),
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::History(args) => history::run(&args),
        Command::CrdProfile(args) => crd_profile::run(&args),
        Command::Cluster(args) => cluster::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::from(&error)
    })
}

/// Prints a command's whole output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<Exit> {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Exit::Holds),
    }
}
