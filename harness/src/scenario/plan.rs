//! From a scenario and the user's choices to a plan: each variant, resolved and checked, with nothing started.

use std::{fmt::Write as _, num::NonZeroU32, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::{IndexMap, IndexSet};

use super::{
    file::File,
    limits,
    params::Params,
    spec::Scenario,
    validate::{Validated, validate},
    variant::{self, Asked, Assignment, Setting, VariantFlag},
};
use crate::{
    cluster::{
        cluster_kind::ClusterKind,
        controller::spec::{Program, REF},
    },
    engine::requirements::Requirements,
    model::{
        catalogue::Catalogue,
        component::{
            APISERVER, Build, COMPONENTS, CONTROLLER_MANAGER, ControlPlane, DEFAULT_KUBERNETES, ETCD, KUBERNETES,
            NO_LOCAL_IMAGE, SCHEDULER,
        },
        record,
        text::as_text,
        units::Span,
    },
};

/// The key of `cluster` that switches the audit log on.
const AUDIT: &str = "audit";

/// The name of the one variant of a scenario that has none, and of the one on a cluster that cannot be varied.
pub(super) const LONE_VARIANT: &str = "default";
pub(super) const VARIANT_OF_CLUSTER: &str = "cluster";

/// What the command line says about a scenario.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub params: Vec<Assignment>,
    pub variants: Vec<VariantFlag>,
    pub sweep: Option<Assignment>,
    pub cluster_kind: ClusterKind,
    pub workers: Option<NonZeroU32>,
    pub audit: bool,
    pub gate: bool,
    /// Whether it runs inside one namespace of the user's.
    pub borrows_namespace: bool,
}

pub struct Plan {
    /// The scenario before any variant's keys.
    pub scenario: Scenario,
    pub variants: Vec<Variant>,
    pub cluster_kind: ClusterKind,
}

pub struct Variant {
    pub record: record::Variant,
    pub scenario: Scenario,
    /// The control plane, unless it is not planebench's to configure.
    pub plane: Option<ControlPlane>,
    /// The apiserver that the scenario asks for, wherever it runs.
    pub kubernetes: Build,
    pub requirements: Requirements,
    pub catalogue: Catalogue,
    /// What it does, phase by phase.
    lines: Vec<String>,
}

impl Plan {
    pub fn new(name_or_path: &str, choices: &Choices) -> Result<Self> {
        let file = File::open(name_or_path)?;
        let mut params = file.params()?;
        for Assignment { key, value } in &choices.params {
            params.set_from_command_line(key, value).with_context(|| format!("--set {key}={value}"))?;
        }
        let mut scenario = file.resolve(&params.variables())?;
        let builds = build_params(&file, &params);
        let resolve = |asked| Variant::new(&file, params.clone(), asked, choices, &builds);
        let mut variants: Vec<_> = ask(&file, &scenario, choices)?.into_iter().map(resolve).collect::<Result<_>>()?;
        let audits: IndexSet<_> = variants.iter().filter_map(|variant| Some(variant.plane.as_ref()?.audit)).collect();
        if audits.len() > 1 {
            let place = file.place.at("cluster").at(AUDIT);
            return Err(place.error("auditing costs the apiserver time, so it must be the same for all variants"));
        }
        // One schedule for all variants. On a named cluster, the scraper thins its own out as the answer grows.
        let sparse = variants.iter().filter_map(|variant| variant.requirements.sparse_scrape()).max();
        if let Some(interval) = sparse.filter(|_| choices.cluster_kind.is_configurable()) {
            for variant in &mut variants {
                // The controller-manager's grows with the kinds that its garbage collector watches.
                for component in [APISERVER, CONTROLLER_MANAGER] {
                    variant.scenario.scrape.entry(component.to_owned()).or_insert(interval);
                }
            }
        }
        // Such a gate rests on counters alone. Each scrape would add to them, and to a varying extent.
        if choices.gate && scenario.compare.metrics.is_empty() && scenario.checks.is_empty() {
            for Variant { scenario, .. } in &mut variants {
                for component in COMPONENTS.map(String::from).into_iter().chain(scenario.controllers.keys().cloned()) {
                    scenario.scrape.entry(component).or_insert(Span::seconds(600));
                }
            }
        }
        scenario.params = params.values();
        scenario.params.retain(|name, _| !builds.contains_key(name));
        Ok(Self { scenario, variants, cluster_kind: choices.cluster_kind })
    }

    pub fn describe(&self) -> String {
        let Scenario { name, description, params, .. } = &self.scenario;
        let mut text = description.as_ref().map_or(format!("{name}\n"), |about| format!("{name}: {}\n", about.trim()));
        if !params.is_empty() {
            let values: Vec<_> = params.iter().map(|(name, value)| format!("{name}={}", as_text(value))).collect();
            let _ = writeln!(text, "parameters: {}", values.join(" "));
        }
        for (position, variant) in self.variants.iter().enumerate() {
            let builds = variant
                .plane
                .iter()
                .flat_map(ControlPlane::components)
                // kind has its own.
                .filter(|(name, component)| {
                    self.cluster_kind == ClusterKind::LOCAL
                        || *name != ETCD
                        || matches!(component.build, Build::Image(_))
                })
                .map(|(name, component)| format!("{name} {}", component.build));
            let others = variant
                .record
                .keys
                .iter()
                .filter(|(key, _)| (key.contains('.') || *key == REF) && !key.ends_with(".manifests"))
                .map(|(key, value)| format!("{key}={value}"));
            let _ = writeln!(
                text,
                "variant {}: {}",
                variant.record.name,
                builds.chain(others).collect::<Vec<_>>().join(", ")
            );
            // Variants that do the same share one list of phases, after the last of them.
            if self.variants.get(position + 1).is_none_or(|next| next.lines != variant.lines) {
                variant.lines.iter().for_each(|line| text.extend(["  ", line, "\n"]));
            }
        }
        text
    }
}

/// The parameters that name a controller's build, each with the variant key that says the same. They are recorded
/// under that key: parameters describe the work, and runs whose work differs cannot be compared.
fn build_params(file: &File, params: &Params) -> IndexMap<String, String> {
    let key_of = |name: &String| {
        let mut marked = params.clone();
        let tracer = format!("planebench-traces-{name}");
        marked.set(name, &tracer).ok()?;
        let controllers = file.resolve(&marked.variables()).ok()?.controllers;
        let tracer = tracer.into();
        controllers.iter().find_map(|(owner, controller)| Some(format!("{owner}{}", controller.key_for(&tracer)?)))
    };
    params.values().keys().filter_map(|name| Some((name.clone(), key_of(name)?))).collect()
}

fn ask(file: &File, scenario: &Scenario, choices: &Choices) -> Result<Vec<Asked>> {
    let mut asked = Asked::from_flags(&choices.variants);
    if asked.is_empty() {
        let own = scenario.variants.iter().map(|(name, keys)| {
            let place = file.place.at("variants").at(name);
            Asked::new(name, keys.as_ref().map_or_default(|keys| variant::settings(keys, &place)))
        });
        asked.extend(own);
        let is_controllers = |setting: &Setting| {
            setting.key == REF || scenario.controllers.contains_key(setting.key.split('.').next().unwrap_or_default())
        };
        let sets_control_plane =
            |asked: &Asked| asked.settings.iter().any(|it| it.param().is_none() && !is_controllers(it));
        if !choices.cluster_kind.is_configurable() && (asked.is_empty() || asked.iter().any(sets_control_plane)) {
            asked = vec![Asked::new(VARIANT_OF_CLUSTER, Vec::new())];
        } else if asked.is_empty() {
            asked.push(Asked::new(LONE_VARIANT, Vec::new()));
        }
    }
    limits::check_variants(asked.len())?;
    let Some(Assignment { key, value }) = &choices.sweep else { return Ok(asked) };
    let values: IndexSet<&str> = value.split(',').map(str::trim).filter(|value| !value.is_empty()).collect();
    ensure!(values.len() > 1, "--sweep needs two or more values, as in --sweep params.pods=500,1000,2000");
    let key =
        if scenario.params.contains_key(key) && key != KUBERNETES { format!("params.{key}") } else { key.clone() };
    limits::check_variants(values.len() * asked.len())?;
    let at = |(position, value)| asked.iter().map(|variant| variant.at(&key, value, position)).collect::<Vec<_>>();
    Ok(values.into_iter().enumerate().flat_map(at).collect())
}

impl Variant {
    fn new(
        file: &File,
        mut params: Params,
        asked: Asked,
        choices: &Choices,
        builds: &IndexMap<String, String>,
    ) -> Result<Self> {
        for (setting, name) in asked.settings.iter().filter_map(|setting| Some((setting, setting.param()?))) {
            let set = if setting.is_from_command_line() { Params::set_from_command_line } else { Params::set };
            set(&mut params, name, &setting.value).map_err(|error| setting.locate(error))?;
        }
        let mut scenario = file.resolve(&params.variables())?;
        let mut for_plane = Vec::new();
        for setting in asked.settings.iter().filter(|setting| setting.param().is_none()) {
            let (name, part) =
                setting.key.split_once('.').map_or((&*setting.key, None), |(name, part)| (name, Some(part)));
            match scenario.controllers.get_mut(name) {
                Some(controller) => controller.set(part, &setting.value, &setting.base(&file.folder)),
                None if setting.key == REF => build_all_from(&mut scenario, &setting.value),
                None if !choices.cluster_kind.is_configurable() => Err(anyhow!(
                    "{}'s control plane cannot be changed; vary `params.NAME` or a controller",
                    choices.cluster_kind
                )),
                None => {
                    for_plane.push(setting.clone());
                    Ok(())
                }
            }
            .map_err(|error| setting.locate(error))?;
        }
        if choices.cluster_kind != ClusterKind::LOCAL {
            scenario.guards.get_or_insert_default();
        }
        let Validated { mut requirements, lines, catalogue } = validate(&mut scenario, file, choices)?;
        refuse_shared_account(file, &scenario)?;
        // It is worked out on a named cluster too, so that a file is as valid on one as on the other.
        let mut plane = control_plane(file, &scenario, &requirements, choices.cluster_kind, &for_plane)?;
        plane.audit |= choices.audit;
        requirements.watch_cache |= plane.sets_watch_cache_gates();
        refuse_cluster_kind(choices.cluster_kind, &scenario, &requirements)?;

        let values = params.values();
        let given = builds.iter().filter_map(|(name, key)| Some((key.clone(), values[name].as_str()?.to_owned())));
        let own =
            asked.settings.into_iter().filter(|setting| setting.param().is_none_or(|name| !builds.contains_key(name)));
        let keys = given.chain(own.map(|setting| (setting.key, setting.value))).collect();
        let record = record::Variant { name: asked.name, keys, sweep: asked.sweep, ..record::Variant::default() };
        Ok(Self {
            record,
            scenario,
            kubernetes: plane.apiserver.build.clone(),
            plane: choices.cluster_kind.is_configurable().then_some(plane),
            requirements,
            catalogue,
            lines,
        })
    }
}

/// Applies the variant key `ref` to every controller that planebench builds.
fn build_all_from(scenario: &mut Scenario, revision: &str) -> Result<()> {
    let mut built = scenario.controllers.values_mut().filter(|controller| controller.is_built()).peekable();
    ensure!(built.peek().is_some(), "`{REF}` needs a controller that has a `build`");
    built.try_for_each(|controller| controller.set(Some(REF), revision, Path::new("")))
}

/// Refuses what cannot run there.
fn refuse_cluster_kind(cluster_kind: ClusterKind, scenario: &Scenario, requirements: &Requirements) -> Result<()> {
    ensure!(
        requirements.added_nodes.is_none() || cluster_kind.cloud().is_some(),
        "a `node-pool` needs --provider eks, gke or aks"
    );

    for (name, controller) in &scenario.controllers {
        match (&controller.planned.program, cluster_kind) {
            (Program::Image(_), ClusterKind::LOCAL) => {
                bail!("{name}'s image needs a cluster with real nodes; here, give a binary")
            }
            (Program::Binary(_), ClusterKind::Provisioned(_))
                if cluster_kind != ClusterKind::LOCAL && controller.planned.manifests.have_webhooks() =>
            {
                bail!("{}", unreachable_webhooks(name));
            }
            _ => {}
        }
    }
    if cluster_kind == ClusterKind::LOCAL {
        ensure!(scenario.observe.is_empty(), "`observe` needs a cluster in which those controllers run; name one");
        return Ok(());
    }
    if let Some(reason) = requirements.local_only.first() {
        bail!("this scenario cannot run on {cluster_kind}: {reason}");
    }
    Ok(())
}

pub fn unreachable_webhooks(controller: &str) -> String {
    format!(
        "the apiserver cannot reach {controller}'s webhooks on this machine; give it an `image`, or `webhooks: false`"
    )
}

fn refuse_shared_account(file: &File, scenario: &Scenario) -> Result<()> {
    let mut accounts = IndexSet::new();
    match scenario.controllers.iter().find(|(_, controller)| !accounts.insert(controller.planned.account.to_string())) {
        Some((name, _)) => Err(file
            .place
            .at("controllers")
            .at(name)
            .error("requests are counted by ServiceAccount, so each controller needs its own")),
        None => Ok(()),
    }
}

fn control_plane(
    file: &File,
    scenario: &Scenario,
    requirements: &Requirements,
    cluster_kind: ClusterKind,
    variant: &[Setting],
) -> Result<ControlPlane> {
    let mut plane = ControlPlane::new(Build::Release(DEFAULT_KUBERNETES));
    let switch = |name: &str| scenario.cluster.get(name).map(|value| value.as_bool().unwrap_or(true));
    plane.controller_manager.take_if(|_| !switch(CONTROLLER_MANAGER).unwrap_or(true));
    plane
        .scheduler
        .take_if(|_| !switch(SCHEDULER).unwrap_or(requirements.simulated_nodes || cluster_kind == ClusterKind::KIND));

    let mut cluster = scenario.cluster.clone();
    let key = file.place.at("cluster").at(AUDIT);
    let has_controllers = !scenario.controllers.is_empty();
    plane.audit = cluster.shift_remove(AUDIT).map_or(Ok(has_controllers), |value| key.read(&value))?;
    if has_controllers && !plane.audit {
        return Err(key.error("a controller's requests and permissions are read from the audit log; remove this key"));
    }
    cluster.retain(|name, value| !(value.is_boolean() && [CONTROLLER_MANAGER, SCHEDULER].contains(&name.as_str())));
    for settings in [&variant::settings(&cluster, &file.place.at("cluster")), variant] {
        let (whole, parts): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| setting.key == KUBERNETES);
        for setting in whole.into_iter().chain(parts) {
            if cluster_kind == ClusterKind::LOCAL
                && setting.key.split_once('.').is_some_and(|(_, part)| part == "image")
            {
                return Err(setting.locate(anyhow!(NO_LOCAL_IMAGE)));
            }
            plane
                .set(&setting.key, &setting.value, &setting.base(&file.folder))
                .map_err(|error| setting.locate(error))?;
        }
    }
    Ok(plane)
}
