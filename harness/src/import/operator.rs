//! Works out a scenario from an operator's rendered manifests, for `planebench init`.

mod controller;
mod deployment;
mod program;
mod sample;
mod settings;

use anyhow::{Result, ensure};
use serde_json::Value;

use self::{controller::Draft, deployment::Deployment, program::Program, sample::Sample};
pub use super::text::TODO;
use super::text::{ScenarioText, list, literal, scalar};
use crate::{
    cluster::controller::spec::REF,
    input::{git::Repository, manifest::kind},
    model::{
        component::{KUBERNETES, OWN_SOURCES},
        known_series::DECIDABLE_COSTS,
        values::metric_name,
    },
};

/// What a scenario is worked out from.
pub struct Operator<'a> {
    /// The objects of its manifests.
    pub objects: &'a [Value],
    /// The paths of its manifests, from the scenario's folder.
    pub manifests: &'a [String],
    /// The documents of the sample, if one was given.
    pub sample: &'a [Value],
    pub repository: Option<&'a Repository>,
}

pub struct Drafted {
    pub text: String,
    /// The variant key that builds its controllers from another commit, if planebench can build them.
    pub ref_key: Option<String>,
}

impl Operator<'_> {
    pub fn scenario(&self) -> Result<Drafted> {
        let workloads = self.objects.iter().filter(|object| matches!(kind(object), "Deployment" | "StatefulSet"));
        let mut deployments: Vec<_> =
            workloads.map(|object| Deployment::new(object, self.objects)).collect::<Result<_>>()?;
        ensure!(
            !deployments.is_empty(),
            "the manifests have no Deployment, so there is no controller to run; give the whole of what the operator installs"
        );
        // The others may need its webhooks from their first request on.
        deployments.sort_by_key(|deployment| deployment.webhook_port.is_none());
        let programs = self.repository.map_or(Ok(Vec::new()), Program::all_in)?;
        let names = controller_names(&deployments);
        let drafts: Vec<_> = names
            .iter()
            .zip(&deployments)
            .map(|(name, deployment)| {
                Draft::new(name, deployment, Program::of(deployment, &programs, deployments.len() == 1))
            })
            .collect::<Result<_>>()?;
        let sample = Sample::new(self.sample, self.objects, &names)?;

        let mut text = ScenarioText::default();
        let name = self
            .repository
            .and_then(|it| it.root.file_name())
            .map_or(deployments[0].name.into(), |it| it.to_string_lossy());
        text.add(0, &format!("name: {}", scalar(&literal(&name))));
        sample.write_size(&mut text);
        text.add(0, "\ncontrollers:");
        for draft in &drafts {
            draft.write(&list(self.manifests.iter().map(|path| literal(path))), &mut text);
        }
        text.add(0, "\nphases:");
        sample.write_phases(&mut text)?;
        text.comment(3, "Work that comes after the last object is ready counts too.");
        for name in &names {
            text.add(3, &format!("- quiet: {{ component: {name}, below: 5%, for: 1s }}"));
        }
        text.add(0, "");
        text.comment(0, "Answering a scrape allocates too, so the controllers are hardly read within a phase.");
        let intervals: Vec<_> = names.iter().map(|name| format!("{name}: 10m")).collect();
        text.add(0, &format!("scrape: {{ {} }}", intervals.join(", ")));
        write_comparison(&drafts, &sample, &mut text);
        let ref_key = if let [only] = &names[..] { format!("{only}.ref") } else { "ref".to_owned() };
        Ok(Drafted { text: text.0, ref_key: drafts.iter().all(Draft::is_built).then_some(ref_key) })
    }
}

/// Whether a controller or a workload with this name would share its metrics' names with something of planebench's own.
fn is_reserved(name: &str) -> bool {
    OWN_SOURCES.iter().any(|own| metric_name(own) == name)
}

/// Names each controller by what sets its Deployment's name apart from the others'.
fn controller_names(deployments: &[Deployment]) -> Vec<String> {
    if deployments.len() == 1 {
        return vec!["op".to_owned()];
    }
    let words: Vec<Vec<_>> = deployments.iter().map(|deployment| deployment.name.split(['-', '.']).collect()).collect();
    let shared =
        (0..words[0].len()).take_while(|at| words.iter().all(|other| other.get(*at) == words[0].get(*at))).count();
    let mut names = Vec::new();
    for own in &words {
        let name = metric_name(&own[shared..].join("_"));
        let is_taken = is_reserved(&name) || [REF, KUBERNETES, "params", "total"].contains(&name.as_str());
        let is_usable = name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken && scalar(&name) == name;
        let name = if is_usable { name } else { ["op", &name].join("_").trim_end_matches('_').to_owned() };
        names.push(if names.contains(&name) { format!("{name}{}", names.len() + 1) } else { name });
    }
    names
}

/// Gates on the controllers' costs. Several are added up, since a nearly idle one has too little CPU to compare.
fn write_comparison(drafts: &[Draft], sample: &Sample, text: &mut ScenarioText) {
    let mut gated = Vec::new();
    let mut sums = Vec::new();
    for cost in DECIDABLE_COSTS {
        let mut parts = drafts
            .iter()
            .filter(|draft| draft.has(cost))
            .map(|draft| format!("{}_{cost}", draft.name))
            .enumerate()
            .peekable();
        let Some((_, mut total)) = parts.next() else { continue };
        while let Some((count, part)) = parts.next() {
            let name = if parts.peek().is_some() { format!("subtotal{count}_{cost}") } else { format!("total_{cost}") };
            sums.push(format!("{name}: {{ of: {total}, plus: {part} }}"));
            total = name;
        }
        gated.push(format!("- {total}"));
    }
    if !sums.is_empty() {
        text.add(0, "\nmetrics:");
        text.add(1, &sums.join("\n"));
    }
    text.add(0, "\ncompare:\n  tolerance: 10%\n  metrics:");
    text.add(2, &gated.join("\n"));
    text.comment(2, "Times vary much more on a shared host. Remove `gate: false` where yours is quiet enough.");
    text.add(2, &format!("- {{ metric: {}_ready_p50, gate: false }}", sample.name));
}
