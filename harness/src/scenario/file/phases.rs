//! Reads `phases`, in which a group with `steps` stands for its phases once for each step.

use anyhow::Result;
use serde_json::Value;

use super::fill;
use crate::{
    input::{expand::Variables, place::Place},
    scenario::spec::{
        Phase,
        steps::{Repeated, Step},
    },
};

pub fn read(entries: &[Value], place: &Place, params: &Variables) -> Result<Vec<Phase>> {
    let mut phases: Vec<Phase> = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let place = place.at(position);
        if entry.get("steps").is_none() {
            phases.push(read_one(entry, place, params)?);
        } else if phases.iter().any(|phase| phase.step.is_some()) {
            return Err(place.error("a scenario has one group of steps; put these phases in the first"));
        } else {
            phases.extend(read_steps(entry, &place, params)?);
        }
    }
    Ok(phases)
}

fn read_one(entry: &Value, place: Place, variables: &Variables) -> Result<Phase> {
    let phase: Phase = place.read(&fill(entry, &place, variables)?)?;
    Ok(Phase { written_name: phase.name.clone(), place, ..phase })
}

fn read_steps(entry: &Value, place: &Place, params: &Variables) -> Result<Vec<Phase>> {
    if let Some(name) = Step::NAMES.iter().find(|name| params.contains_key(**name)) {
        return Err(place.error(format_args!("steps fill in `{name}` themselves; give the parameter another name")));
    }
    let mut entry = entry.clone();
    entry["steps"] = fill(&entry["steps"], &place.at("steps"), params)?;
    let Repeated { steps, phases: entries } = place.read::<Repeated>(&entry)?;
    let mut phases = Vec::new();
    for step in steps.each().map_err(|error| place.at("steps").error(error))? {
        for (position, entry) in entries.iter().enumerate() {
            let phase = read_one(entry, place.at("phases").at(position), &step.among(params))?;
            phases.push(Phase { name: format!("{}-{}", phase.name, step.reached), step: Some(step), ..phase });
        }
    }
    Ok(phases)
}
