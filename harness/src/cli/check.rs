//! `planebench check`, and the flags that choose what `run` runs.

use std::{fmt::Write as _, path::PathBuf};

use anyhow::Result;

use super::print;
use crate::{
    cluster::binaries,
    exit::{Exit, bad_input},
    scenario::{
        plan::{Choices, Plan},
        variant::{Assignment, VariantFlag},
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A built-in scenario's name, or a file
    scenario: String,
    /// Give a parameter a value; repeatable
    #[arg(long = "set", value_name = "PARAM=VALUE")]
    params: Vec<Assignment>,
    /// Replace the scenario's variants; the same NAME again adds a key, and the first is the baseline
    #[arg(long = "variant", value_name = "NAME:KEY=VALUE", allow_hyphen_values = true)]
    variants: Vec<VariantFlag>,
    /// Run every variant at each of these values
    #[arg(long, value_name = "KEY=A,B,C")]
    sweep: Option<Assignment>,
    /// Count requests by component, verb and resource, from the apiserver's audit log
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    audit: bool,
    /// Use a cluster from this file, in place of a local control plane
    #[arg(long, value_name = "FILE", help_heading = "A named cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// Use this context, from --kubeconfig or else from your own kubeconfig
    #[arg(long, value_name = "NAME", help_heading = "A named cluster")]
    pub context: Option<String>,
}

impl Args {
    pub fn names_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// The plan, and its text with the downloads that it needs.
    pub fn plan(&self) -> Result<(Plan, String)> {
        let choices = Choices {
            params: self.params.clone(),
            variants: self.variants.clone(),
            sweep: self.sweep.clone(),
            audit: self.audit,
            named_cluster: self.names_cluster(),
        };
        let plan = Plan::new(&self.scenario, &choices).map_err(bad_input)?;
        let (mut text, mut downloads) = (plan.describe(), Vec::new());
        for plane in plan.variants.iter().filter_map(|variant| variant.plane.as_ref()) {
            for download in binaries::inspect(plane)? {
                if !downloads.contains(&download) {
                    writeln!(text, "download: {download}")?;
                    downloads.push(download);
                }
            }
        }
        if downloads.is_empty() {
            text.push_str("downloads: none\n");
        }
        Ok((plan, text))
    }
}

pub fn run(args: &Args) -> Result<Exit> {
    print(&args.plan()?.1)
}
