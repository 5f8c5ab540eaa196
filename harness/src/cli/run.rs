//! `planebench run`.

use std::{io::IsTerminal, num::NonZeroU32, path::PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::{check, print, progress::Display};
use crate::{
    cluster::named::NamedCluster,
    collect::profiles::Asked,
    exit::{Exit, bad_input},
    input::suggest,
    report,
    results::store::Results,
    run::{self, Options, Progress},
    scenario::{
        controller::{METRICS, PPROF},
        plan::{Plan, Variant},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    what: check::Args,
    /// Trials of each variant [default: the scenario's, else 1]
    #[arg(long, value_name = "N")]
    repeats: Option<NonZeroU32>,
    /// Decides the order of trials and all random arrivals [default: a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The run's own folder, which must not exist [default: a new one under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Let the comparison's verdicts decide the exit code too; repeats until it can decide, unless --repeats is given
    #[arg(long)]
    gate: bool,
    /// Take profiles of a Go component in the measured phases, as in controller-manager:cpu,heap; repeatable
    #[arg(long = "profile", value_name = "COMPONENT:KINDS", conflicts_with_all = ["kubeconfig", "context"])]
    profiles: Vec<Asked>,
    /// Leave the run's objects on the cluster
    #[arg(long, help_heading = "A named cluster")]
    keep: bool,
    /// Do not ask before running on it
    #[arg(long, help_heading = "A named cluster")]
    yes: bool,
    /// Permit what could disturb its other tenants
    #[arg(long, value_delimiter = ',', value_name = "WHAT", help_heading = "A named cluster")]
    allow: Vec<Allow>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Allow {
    SimulatedNodes,
}

pub fn run(args: Args) -> Result<Exit> {
    // One thread costs a third less CPU for each request than a pool does.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(tokio::runtime::LocalOptions::default())?;
    // Waking a task costs nothing, while waking the future given to `block_on` costs a system call.
    let outcome = runtime.block_on(runtime.spawn_local(execute(args)))?;
    runtime.shutdown_background();
    outcome
}

async fn execute(args: Args) -> Result<Exit> {
    let (plan, text) = args.what.plan()?;
    args.refuse_misuse(&plan).map_err(bad_input)?;
    let display = Display::new()?;
    let named = if args.what.names_cluster() {
        let cluster = NamedCluster::read(args.what.kubeconfig.as_deref(), args.what.context.as_deref()).await;
        let cluster = cluster.map_err(bad_input)?;
        display.say(&format!("{text}cluster: {}", cluster.address()));
        args.get_consent().map_err(bad_input)?;
        Some(cluster)
    } else {
        None
    };
    let options = Options {
        repeats: args.repeats,
        seed: args.seed,
        out: args.out,
        gate: args.gate,
        keep: args.keep,
        profiles: args.profiles,
        named,
    };
    let dir = run::run(&plan, options, &display).await?;
    drop(display);
    let report = report::write_all(&Results::open(&dir)?)?;
    print(&format!("\n{}\nReport: {}\n", report.terminal(), dir.join("report.html").display()))?;
    Ok(report.exit())
}

fn can_profile(variant: &Variant, component: &str) -> Result<()> {
    if let Some(controller) = variant.scenario.controllers.get(component) {
        let has_port = [PPROF, METRICS].iter().any(|port| controller.planned.ports.contains(*port));
        ensure!(has_port, "--profile {component}: pass it {{{{ port.pprof }}}} as the port to serve profiles on");
        return Ok(());
    }
    let own = variant.plane.iter().flat_map(|plane| plane.components().map(|(name, _)| name));
    let names: Vec<&str> = own.chain(variant.scenario.controllers.keys().map(String::as_str)).collect();
    ensure!(
        names.contains(&component),
        "--profile {component}: no such component runs; {}",
        suggest(component, &names)
    );
    Ok(())
}

impl Args {
    fn refuse_misuse(&self, plan: &Plan) -> Result<()> {
        if let Some(out) = self.out.as_ref().filter(|out| out.symlink_metadata().is_ok()) {
            bail!("--out {} already exists, and results are never overwritten; name a new folder", out.display());
        }
        for Asked { component, .. } in &self.profiles {
            plan.variants.iter().try_for_each(|variant| can_profile(variant, component))?;
        }
        if self.gate {
            let families: std::collections::HashSet<_> =
                plan.variants.iter().map(|variant| variant.record.family()).collect();
            ensure!(families.len() > 1, "--gate compares variants, and there is only one; add one with --variant");
            ensure!(!plan.scenario.compare.metrics.is_empty(), "--gate needs the scenario to list `compare.metrics`");
        }
        for needs in plan.variants.iter().map(|variant| &variant.needs).filter(|_| self.what.names_cluster()) {
            if let Some(reason) = needs.own_cluster.first() {
                bail!("this scenario cannot run on a named cluster: {reason}");
            }
            ensure!(
                !needs.simulated_nodes || self.allow.contains(&Allow::SimulatedNodes),
                "this scenario adds simulated nodes, which can upset a cluster's autoscalers and DaemonSets; \
                 permit it with --allow simulated-nodes"
            );
        }
        Ok(())
    }

    fn get_consent(&self) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            std::io::stdin().is_terminal(),
            "this would load a named cluster, and there is no terminal to ask on; add --yes"
        );
        eprint!("Send this load to that cluster? [y/N] ");
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ["y", "yes"]
            .contains(&answer.trim().to_lowercase().as_str())
            .then_some(())
            .ok_or_else(|| anyhow!("nothing was started"))
    }
}
