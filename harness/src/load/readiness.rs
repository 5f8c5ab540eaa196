//! When an object counts as ready, and what to say of one that is not.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::{object::Status, resource::Resource, watch::Event},
    input::expand::as_text,
};

/// A workload's `ready` key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ready {
    /// The type of a condition that must be True.
    condition: Option<String>,
    /// The value of `status.phase`.
    phase: Option<String>,
    /// A path such as `status.state` or `status.items.0.name`, which must have the value `equals`.
    field: Option<String>,
    equals: Option<Value>,
    /// Ready as soon as the watch shows it.
    exists: Option<bool>,
    /// Where a template has several documents: the kind that this is about. The default is the last one's.
    pub kind: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Exists,
    Condition(String),
    Phase(String),
    Field {
        pointer: String,
        equals: String,
    },
    /// Ready, and no longer tainted as not ready, so that it takes pods.
    Node,
    /// As many pods as it asks for, all ready, and up to date if it rolls them out.
    Replicas {
        rolls_out: bool,
    },
    DaemonSet,
}

impl Ready {
    pub fn readiness(&self) -> Result<Readiness> {
        let field = self.field.as_ref().zip(self.equals.as_ref()).map(|(path, equals)| Readiness::Field {
            pointer: format!("/{}", path.trim_start_matches('.').replace('.', "/")),
            equals: as_text(equals),
        });
        ensure!(
            field.is_some() == (self.field.is_some() || self.equals.is_some()),
            "`ready` needs `field` and `equals` together"
        );
        let exists = self.exists.filter(|exists| *exists).map(|_| Readiness::Exists);
        let given =
            [self.condition.clone().map(Readiness::Condition), self.phase.clone().map(Readiness::Phase), field, exists];
        let mut given: Vec<_> = given.into_iter().flatten().collect();
        ensure!(given.len() == 1, "`ready` needs exactly one of `condition`, `phase`, `field` or `exists: true`");
        Ok(given.remove(0))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    replicas: u64,
    ready_replicas: u64,
    updated_replicas: u64,
    desired_number_scheduled: u64,
    number_ready: u64,
    updated_number_scheduled: u64,
    observed_generation: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    replicas: u64,
    node_name: Option<IgnoredAny>,
    #[serde(borrow)]
    taints: Vec<Taint<'a>>,
}

#[derive(Deserialize)]
struct Taint<'a> {
    key: &'a str,
}

/// Whether a pod has a node.
pub fn is_scheduled(event: &Event<'_>) -> bool {
    event.object.spec::<Spec<'_>>().node_name.is_some()
}

impl Readiness {
    /// With nothing to run pods or to provision volumes, a pod or a claim can do no more than exist.
    pub fn usual_for(resource: &Resource, pods_run: bool, claims_bind: bool) -> Self {
        match (&*resource.group, &*resource.kind) {
            ("", "Node") => Self::Node,
            ("", "PersistentVolumeClaim") if claims_bind => Self::Phase("Bound".into()),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Self::Condition("Established".into()),
            _ if !pods_run => Self::Exists,
            ("", "Pod") => Self::Condition("Ready".into()),
            ("batch", "Job") => Self::Condition("Complete".into()),
            ("apps", "Deployment" | "StatefulSet") => Self::Replicas { rolls_out: true },
            ("apps", "ReplicaSet") | ("", "ReplicationController") => Self::Replicas { rolls_out: false },
            ("apps", "DaemonSet") => Self::DaemonSet,
            _ => Self::Exists,
        }
    }

    /// Fails with the object's state, in a few words.
    pub fn check(&self, event: &Event<'_>) -> Result<(), String> {
        let object = &event.object;
        // A status that its controller wrote for an older spec says nothing about this one.
        let is_current = |observed: Option<i64>| observed.is_none() || observed >= object.metadata.generation;
        let by_status = |holds: &dyn Fn(&Status<'_>) -> bool| {
            let status: Status<'_> = object.status();
            if holds(&status) && is_current(status.observed_generation) { Ok(()) } else { Err(describe(&status)) }
        };
        let by_counts = |counts: &Counts, wanted: u64, all: [u64; 3]| {
            let observed = counts.observed_generation.is_some() && is_current(counts.observed_generation);
            if observed && all == [wanted; 3] { Ok(()) } else { Err(format!("{} of {wanted} pods ready", all[0])) }
        };
        match self {
            Self::Exists => Ok(()),
            Self::Phase(phase) => by_status(&|status| status.phase == **phase),
            Self::Condition(name) => by_status(&|status| {
                status
                    .condition(name)
                    .is_some_and(|found| found.status == "True" && is_current(found.observed_generation))
            }),
            Self::Field { pointer, equals } => match event.value().pointer(pointer).map(as_text) {
                Some(found) if found == *equals => Ok(()),
                found => {
                    Err(format!("{} is {}", pointer[1..].replace('/', "."), found.as_deref().unwrap_or("not set")))
                }
            },
            Self::Node => {
                by_status(&|status| status.is("Ready"))?;
                let barring = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
                let taint = object.spec::<Spec<'_>>().taints.into_iter().find(|taint| barring.contains(&taint.key));
                taint.map_or(Ok(()), |taint| Err(format!("tainted {}", taint.key)))
            }
            Self::Replicas { rolls_out } => {
                let counts: Counts = object.status();
                let updated = if *rolls_out { counts.updated_replicas } else { counts.replicas };
                by_counts(
                    &counts,
                    object.spec::<Spec<'_>>().replicas,
                    [counts.ready_replicas, counts.replicas, updated],
                )
            }
            Self::DaemonSet => {
                let counts: Counts = object.status();
                let wanted = counts.desired_number_scheduled;
                by_counts(&counts, wanted, [counts.number_ready, counts.updated_number_scheduled, wanted])
            }
        }
    }
}

fn describe(status: &Status<'_>) -> String {
    let conditions = status.conditions();
    let telling =
        conditions.iter().find(|found| found.status != "True" && !found.reason.is_empty()).or(conditions.last());
    let condition =
        telling.map(|found| format!("{}={} {} {:.140}", found.name, found.status, found.reason, found.message));
    match (status.phase.as_ref(), condition.as_deref().map(str::trim_end)) {
        ("", None) => "no status".to_owned(),
        (phase, None) | ("", Some(phase)) => phase.to_owned(),
        (phase, Some(condition)) => format!("{phase}, {condition}"),
    }
}
