//! From a scenario and the user's choices to a plan: each variant, resolved and checked, with nothing started.

use std::fmt::Write as _;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexSet;

use super::{
    component::{Build, CONTROLLER_MANAGER, ControlPlane, DEFAULT_KUBERNETES, KUBERNETES, SCHEDULER},
    file::File,
    params::Params,
    spec::Scenario,
    validate::{Validated, validate},
    variant::{self, Asked, Assignment, Setting, VariantFlag},
};
use crate::{input::expand::as_text, results::record, workload::outline::Needs};

/// What the command line says about a scenario.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub params: Vec<Assignment>,
    pub variants: Vec<VariantFlag>,
    pub sweep: Option<Assignment>,
    /// The control plane is not planebench's to configure.
    pub named_cluster: bool,
}

pub struct Plan {
    /// Before any variant's keys.
    pub scenario: Scenario,
    pub variants: Vec<Variant>,
}

pub struct Variant {
    pub record: record::Variant,
    pub scenario: Scenario,
    /// Absent on a named cluster.
    pub plane: Option<ControlPlane>,
    pub needs: Needs,
    /// What it does, phase by phase.
    outline: Vec<String>,
}

impl Plan {
    pub fn new(name_or_path: &str, choices: &Choices) -> Result<Self> {
        let file = File::open(name_or_path)?;
        let mut params = file.params()?;
        for Assignment { key, value } in &choices.params {
            params.set_from_command_line(key, value).with_context(|| format!("--set {key}={value}"))?;
        }
        let scenario = file.resolve(&params.variables())?;
        let resolve = |asked| Variant::new(&file, params.clone(), asked, choices.named_cluster);
        let variants = ask(&file, &scenario, choices)?.into_iter().map(resolve).collect::<Result<_>>()?;
        Ok(Self { scenario, variants })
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
                .map(|(name, component)| format!("{name} {}", component.build));
            let others = variant
                .record
                .keys
                .iter()
                .filter(|(key, _)| key.contains('.'))
                .map(|(key, value)| format!("{key}={value}"));
            let _ = writeln!(
                text,
                "variant {}: {}",
                variant.record.name,
                builds.chain(others).collect::<Vec<_>>().join(", ")
            );
            // Variants that do the same share one outline, after the last of them.
            if self.variants.get(position + 1).is_none_or(|next| next.outline != variant.outline) {
                variant.outline.iter().for_each(|line| text.extend(["  ", line, "\n"]));
            }
        }
        text
    }
}

fn ask(file: &File, scenario: &Scenario, choices: &Choices) -> Result<Vec<Asked>> {
    let mut asked = Asked::from_flags(&choices.variants);
    if asked.is_empty() {
        let own = scenario.variants.iter().map(|(name, keys)| {
            let place = file.place.at("variants").at(name);
            Asked::new(name, keys.as_ref().map(|keys| variant::settings(keys, &place)).unwrap_or_default())
        });
        asked.extend(own);
        let sets_control_plane = |asked: &Asked| asked.settings.iter().any(|setting| setting.param().is_none());
        if choices.named_cluster && (asked.is_empty() || asked.iter().any(sets_control_plane)) {
            asked = vec![Asked::new("cluster", Vec::new())];
        } else if asked.is_empty() {
            asked.push(Asked::new("default", Vec::new()));
        }
    }
    let Some(Assignment { key, value }) = &choices.sweep else { return Ok(asked) };
    let values: IndexSet<&str> = value.split(',').map(str::trim).filter(|value| !value.is_empty()).collect();
    ensure!(values.len() > 1, "--sweep needs two or more values, as in --sweep params.pods=500,1000,2000");
    let key =
        if scenario.params.contains_key(key) && key != KUBERNETES { format!("params.{key}") } else { key.clone() };
    Ok(values.iter().flat_map(|value| asked.iter().map(|variant| variant.at(&key, value))).collect())
}

impl Variant {
    fn new(file: &File, mut params: Params, asked: Asked, named_cluster: bool) -> Result<Self> {
        let mut for_plane = Vec::new();
        for setting in &asked.settings {
            match setting.param() {
                Some(name) if setting.is_from_command_line() => params.set_from_command_line(name, &setting.value),
                Some(name) => params.set(name, &setting.value),
                None if named_cluster => {
                    Err(anyhow!("a named cluster's control plane cannot be changed; vary `params.NAME` only"))
                }
                None => {
                    for_plane.push(setting.clone());
                    Ok(())
                }
            }
            .map_err(|error| setting.locate(error))?;
        }
        let mut scenario = file.resolve(&params.variables())?;
        let Validated { needs, outline } = validate(&mut scenario, file)?;
        // It is worked out on a named cluster too, so that a file is as valid on one as on the other.
        let plane = control_plane(file, &scenario, &needs, &for_plane)?;
        let keys = asked.settings.into_iter().map(|setting| (setting.key, setting.value)).collect();
        let record = record::Variant { name: asked.name, keys, sweep: asked.sweep };
        Ok(Self { record, scenario, plane: (!named_cluster).then_some(plane), needs, outline })
    }
}

fn control_plane(file: &File, scenario: &Scenario, needs: &Needs, variant: &[Setting]) -> Result<ControlPlane> {
    let mut plane = ControlPlane::new(Build::Release(DEFAULT_KUBERNETES));
    let switch = |name: &str| scenario.cluster.get(name).map(|value| value.as_bool().unwrap_or(true));
    plane.controller_manager.take_if(|_| !switch(CONTROLLER_MANAGER).unwrap_or(true));
    plane.scheduler.take_if(|_| !switch(SCHEDULER).unwrap_or(needs.simulated_nodes));

    let mut cluster = scenario.cluster.clone();
    cluster.retain(|name, value| !(value.is_boolean() && [CONTROLLER_MANAGER, SCHEDULER].contains(&name.as_str())));
    for settings in [&variant::settings(&cluster, &file.place.at("cluster")), variant] {
        let (whole, parts): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| setting.key == KUBERNETES);
        for setting in whole.into_iter().chain(parts) {
            plane
                .set(&setting.key, &setting.value, &setting.base(&file.folder))
                .map_err(|error| setting.locate(error))?;
        }
    }
    Ok(plane)
}
