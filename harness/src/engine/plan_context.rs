//! What a scenario's workloads add up to, worked out with no cluster at hand.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{
    requirements::{self, Requirements},
    rewrites::Example,
    schedule::Pace,
    split::{ALL_NODES, PlannedWorkload},
};
use crate::{
    input::{
        digest,
        documents::{self, Documents},
        expand::Variables,
        manifest,
        place::Place,
        template::Template,
    },
    model::{text::suggest, values::metric_name},
};

/// A workload's objects, as later workloads may refer to them.
#[derive(Clone, Debug)]
pub struct Planned {
    pub kinds: Vec<String>,
    /// How many there are, unless only the run can tell.
    pub count: Option<u64>,
    /// The position of the phase that makes them.
    pub phase: usize,
    /// Where their workload stands in the file. In steps it is planned again, and makes more.
    creator: Vec<String>,
}

#[derive(Default)]
pub struct PlanContext {
    /// What the scenario's paths are relative to.
    pub folder: PathBuf,
    pub params: Variables,
    /// The keys of the workload being planned.
    pub place: Place,
    /// The position of its phase.
    pub phase: usize,
    /// How long that phase's schedules last, at least.
    pub length: Duration,
    /// Whether that phase has a workload with an end of its own.
    pub ends: bool,
    pub requirements: Requirements,
    /// How many pods share the load that can be split.
    pub workers: Option<std::num::NonZeroU32>,
    pub sets: IndexMap<String, Planned>,
    /// What has been found out about the workload being planned.
    pub workload: PlannedWorkload,
    /// Every name that metrics start with, and the phase of each workload's.
    names: IndexMap<String, Option<usize>>,
    /// The names that have time series.
    pub sources: IndexSet<String>,
    /// The processes under test.
    pub components: IndexSet<String>,
    /// Whether the phase being planned is measured.
    pub measured: bool,
    /// Whether it runs on a local control plane.
    pub own_cluster: bool,
    /// The first objects of every template.
    pub examples: Vec<Example>,
    /// The plan's lines on what planebench changes in manifests, besides those that follow from `examples`.
    pub rewrites: Vec<String>,
    latest_name: String,
}

/// Each object costs the harness about 400 bytes, and etcd far more.
const MAX_OBJECTS: u64 = 10_000_000;

impl PlanContext {
    pub fn new(folder: &std::path::Path, params: &Variables) -> Self {
        Self { folder: folder.to_owned(), params: params.clone(), ..Self::default() }
    }

    /// Keeps a component's name from being given to a workload.
    pub fn reserve(&mut self, name: &str) {
        self.names.insert(metric_name(name), None);
        self.sources.insert(name.to_owned());
    }

    /// Claims a workload's name. Different phases may use the same one, unless it names objects.
    pub fn name(&mut self, name: &str) -> Result<()> {
        if self.sets.get(name).is_some_and(|set| set.creator == self.place.path()) {
            return Err(self.place.error("only `objects` and `crds` can add to their objects from step to step"));
        }
        self.growing_name(name)
    }

    /// Claims the name of a workload that in each step adds to the objects of the steps before.
    pub fn growing_name(&mut self, name: &str) -> Result<()> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
        let sound =
            name.starts_with(|c: char| c.is_ascii_lowercase()) && name.ends_with(|c: char| c.is_ascii_alphanumeric());
        if !(sound && name.len() <= 32 && name.chars().all(allowed)) {
            let fix = "use up to 32 lower-case letters, digits, `-` and `_`, starting with a letter";
            return Err(self.place.at("name").error(format_args!("`{name}` becomes part of names and labels; {fix}")));
        }
        let earlier = self.names.insert(metric_name(name), Some(self.phase));
        let names_others_objects = self.sets.get(name).is_some_and(|set| set.creator != self.place.path());
        if earlier.is_some_and(|phase| phase.is_none_or(|phase| phase == self.phase)) || names_others_objects {
            return Err(self.place.at("name").error(format_args!("the name `{name}` is taken; choose another")));
        }
        self.sources.insert(name.to_owned());
        name.clone_into(&mut self.latest_name);
        Ok(())
    }

    pub fn pace(&mut self, pace: &Pace) -> Result<()> {
        pace.validate()?;
        self.lasts(pace.length().unwrap_or_default());
        Ok(())
    }

    /// Notes a workload that ends by itself, after at least this long.
    pub fn lasts(&mut self, length: Duration) {
        (self.length, self.ends) = (self.length.max(length), true);
    }

    pub fn template(&mut self, place: &Place, value: &Value, verbatim: bool) -> Result<Template> {
        let template = Template::load(value, &place.at("template"), &self.folder, &self.params)?.verbatim(verbatim);
        self.requirements
            .digests
            .extend(template.files().map(|(path, text)| (format!("the template {path}"), digest([text]))));
        Ok(template)
    }

    /// Loads some of the workload's own keys as a template, whose expressions are worked out for each object.
    pub fn expression(&self, keys: &Value) -> Result<Template> {
        Template::load(keys, &self.place, &self.folder, &self.params)
    }

    /// Tries a template of whole objects, notes what they need, and returns their kinds.
    pub fn manifests(
        &mut self,
        template: &Template,
        count: Option<u64>,
        namespaces: u64,
        real: bool,
    ) -> Result<Vec<String>> {
        let Documents { definitions, objects: manifests } = documents::examine(template, count, namespaces)?;
        self.refuse_crd_of_same_phase(&manifests)?;
        self.requirements.classes.note_template(template, &manifests, count, real)?;
        for manifest in definitions.iter().chain(&manifests) {
            self.requirements.makes(manifest["apiVersion"].as_str().unwrap_or_default(), manifest::kind(manifest));
            self.workload.objects.extend((!real && manifest["kind"] == "Node").then(|| ALL_NODES.to_owned()));
            requirements::note_manifest(manifest, real, &mut self.requirements);
            self.requirements.node_count += count.filter(|_| manifest["kind"] == "Node").unwrap_or_default();
        }
        self.requirements.namespaces = self.requirements.namespaces.max(1);
        let kinds = manifests.iter().map(|manifest| manifest["kind"].as_str().unwrap_or_default().to_owned()).collect();
        for definition in &definitions {
            self.requirements.installs_crds();
            self.rewrites.push(format!(
                "{} installs the CRD {} once, before its phase",
                self.latest_name, definition["metadata"]["name"]
            ));
        }
        self.examples.push(Example { workload: self.latest_name.clone(), phase: self.phase, manifests, real });
        Ok(kinds)
    }

    /// Notes that `count` of the template that was tried last go round `namespaces`, and stay.
    pub fn keeps(&mut self, count: Option<u64>, namespaces: std::num::NonZeroU32) {
        if let Some((example, count)) = self.examples.last().zip(count) {
            self.requirements.object_counts.add(&example.manifests, count, namespaces.get().into());
        }
    }

    fn refuse_crd_of_same_phase(&self, manifests: &[Value]) -> Result<()> {
        for other in self.examples.iter().filter(|other| other.phase == self.phase) {
            let pairs = manifests.iter().flat_map(|ours| other.manifests.iter().map(move |theirs| (ours, theirs)));
            ensure!(
                !pairs.into_iter().any(|(a, b)| documents::defines(a, b) || documents::defines(b, a)),
                "`{}` starts together with this workload, so one cannot use the other's CRD; make the CRD in an earlier phase, or in the same template as its objects",
                other.workload
            );
        }
        Ok(())
    }

    pub fn add_set(&mut self, name: &str, kinds: Vec<String>, count: Option<u64>) -> Result<()> {
        let earlier = self.sets.get(name);
        ensure!(earlier.is_none_or(|set| set.kinds == kinds), "the template's kinds differ from one step to another");
        let count = count.zip(earlier.map_or(Some(0), |set| set.count)).map(|(more, made)| more.saturating_add(made));
        let total = count.unwrap_or_default().saturating_mul(kinds.len() as u64);
        ensure!(total <= MAX_OBJECTS, "{total} objects are over the limit of {MAX_OBJECTS} for one workload");
        self.workload.objects.push(name.to_owned());
        self.sets
            .insert(name.to_owned(), Planned { kinds, count, phase: self.phase, creator: self.place.path().to_vec() });
        Ok(())
    }

    /// Notes that the objects of `name` are deleted, changed or read, all of their documents or only one.
    pub fn acts_on(&mut self, verbs: &'static str, name: &str, member: Option<usize>, subresource: &'static str) {
        let kinds = self.sets.get(name).map_or_default(|set| set.kinds.clone());
        for (_, kind) in
            kinds.iter().enumerate().filter(|(position, _)| member.is_none_or(|member| member == *position))
        {
            self.calls_kind(verbs, kind, subresource);
        }
    }

    /// Declares the workload's calls to a kind that the scenario makes.
    pub fn calls_kind(&mut self, verbs: &'static str, kind: &str, subresource: &'static str) {
        for api_version in self.requirements.kinds.get(kind).into_iter().flatten() {
            self.workload.calls.on_kind(verbs, api_version, kind, subresource);
        }
    }

    /// Declares that the workload creates the objects of `name`, and watches them.
    pub fn creates_and_follows(&mut self, name: &str) {
        self.acts_on("create", name, None, "");
        self.acts_on("list watch", name, None, "");
    }

    /// Notes that the workload must run in the processes that follow the objects of `name`.
    pub fn runs_beside(&mut self, name: &str) {
        self.workload.objects.push(name.to_owned());
    }

    /// Notes that workers may share a workload which has this pace, and acts as this many users.
    pub fn can_split(&mut self, pace: &Pace, identities: NonZeroU32) {
        let has_enough_slots = self.workers.is_none_or(|workers| pace.in_flight() >= workers.get() as usize);
        self.workload.can_split = true;
        self.workload.split_only_if(identities.get() == 1, "workers may not act as other `identities`");
        self.workload.split_only_if(has_enough_slots, "its `concurrency` is less than the number of workers");
        self.requirements.identities(identities.get());
    }

    pub fn spreads_over(&mut self, namespaces: std::num::NonZeroU32) {
        self.requirements.namespaces = self.requirements.namespaces.max(namespaces.get().into());
    }

    /// The objects that an `of` key names, from this phase or an earlier one.
    pub fn set(&self, name: &str) -> Result<&Planned> {
        let hint = || format!("no objects are named `{name}` so far; {}", suggest(name, self.sets.keys()));
        self.sets.get(name).with_context(hint)
    }

    /// Returns the objects that an `of` key names, for a workload that needs them to exist when it starts.
    pub fn earlier_set(&self, name: &str) -> Result<&Planned> {
        let set = self.set(name)?;
        if set.phase == self.phase {
            bail!("`{name}` is made in this same phase, whose workloads all start together; use a later phase");
        }
        Ok(set)
    }
}

impl Planned {
    /// Checks a `kind` key, which picks one of a template's documents.
    pub fn member(&self, kind: Option<&str>) -> Result<usize> {
        let Some(kind) = kind else { return Ok(self.kinds.len() - 1) };
        let position = self.kinds.iter().position(|other| other == kind);
        position.with_context(|| format!("the template has no kind `{kind}`; {}", suggest(kind, &self.kinds)))
    }
}
