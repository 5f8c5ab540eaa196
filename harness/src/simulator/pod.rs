//! A kubelet's duties to its pods: start them, let a Job's finish, and remove the deleted.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Lane, Simulator, is_worth_retrying};
use crate::api::{
    call::{PROTOBUF, STRATEGIC_PATCH},
    failure::Failure,
    object::Status,
    resource::{Deletion, Resource},
    watch::Event,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Start,
    Complete,
    Remove,
}

#[derive(Clone)]
pub(super) struct Chore {
    step: Step,
    namespace: String,
    name: String,
    uid: String,
    spec: Spec,
}

/// The step under way for each pod, by UID, so that a second event does not cause a second request.
/// A pod that is running quietly has no entry.
#[derive(Default)]
pub(super) struct Pods(HashMap<Box<str>, Step>);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

impl Simulator {
    pub(super) fn observe_pod(&self, event: &Event<'_>) {
        let (object, metadata) = (&event.object, &event.object.metadata);
        let status: Status<'_> = object.status();
        let step = match &*status.phase {
            _ if event.deleted => None,
            _ if object.is_terminating() => Some(Step::Remove),
            "Succeeded" | "Failed" => None,
            _ if !status.is("Ready") => Some(Step::Start),
            _ => metadata.owner_references.iter().any(|owner| owner.kind == "Job").then_some(Step::Complete),
        };
        let under_way = &mut self.pods.borrow_mut().0;
        let Some(step) = step else {
            under_way.remove(metadata.uid);
            return;
        };
        if under_way.get(metadata.uid) == Some(&step) {
            return;
        }
        let spec: Spec = object.spec();
        if !spec.node_name.is_empty() {
            under_way.insert(metadata.uid.into(), step);
            let (namespace, name, uid) = (metadata.namespace.into(), metadata.name.to_string(), metadata.uid.into());
            self.queue_pod(Chore { step, namespace, name, uid, spec });
        }
    }

    pub(super) fn queue_pod(&self, chore: Chore) {
        if self.nodes.borrow().working(&chore.spec.node_name).is_none() {
            return self.nodes.borrow_mut().park(&chore.spec.node_name.clone(), chore);
        }
        let lane = match chore.step {
            Step::Start => Lane::PodStart,
            Step::Complete => Lane::JobRun,
            Step::Remove => Lane::PodStop,
        };
        self.queue(lane, super::Chore::Pod(chore));
    }

    pub(super) async fn do_pod_chore(&self, chore: &Chore) -> Result<(), Failure> {
        let Chore { step, namespace, name, uid, spec } = chore;
        // The pod has moved on while this waited out its delay.
        if self.pods.borrow().0.get(uid.as_str()) != Some(step) {
            return Ok(());
        }
        let Some(node) = self.nodes.borrow().working(&spec.node_name) else {
            self.queue_pod(chore.clone());
            return Ok(());
        };
        let call = if *step == Step::Remove {
            Resource::pods().delete(namespace, name, uid, Deletion::AT_ONCE)
        } else {
            let patch = json!({ "metadata": { "uid": uid }, "status": status(spec, *step == Step::Start) });
            Resource::pods().patch(namespace, name, STRATEGIC_PATCH, patch.to_string()).subresource("status")
        };
        // Kubelets read protobuf, which is also the least work for both sides.
        let outcome = self.send(&self.client, node.sign(call.accept(PROTOBUF))).await.map(drop);
        // The event that shows it Ready may be lost in a new list, and it must start again if it is found unready.
        let under_way = &mut self.pods.borrow_mut().0;
        let is_over = !outcome.as_ref().is_err_and(is_worth_retrying);
        if is_over && *step == Step::Start && under_way.get(uid.as_str()) == Some(step) {
            under_way.remove(uid.as_str());
        }
        outcome
    }
}

/// No addresses are published: traffic to a made-up one could reach something real.
fn status(spec: &Spec, running: bool) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let containers = |containers: &[Container], running: bool| -> Vec<Value> {
        let state = if running {
            json!({ "running": { "startedAt": now } })
        } else {
            json!({ "terminated": { "exitCode": 0, "reason": "Completed", "finishedAt": now } })
        };
        let status = |Container { name, image }: &Container| json!({ "name": name, "image": image, "ready": running, "started": running, "state": state });
        containers.iter().map(status).collect()
    };
    let condition = |name, holds| json!({ "type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now });
    json!({
        "phase": if running { "Running" } else { "Succeeded" },
        "startTime": now,
        "conditions": [condition("Initialized", true), condition("ContainersReady", running), condition("Ready", running)],
        "containerStatuses": containers(&spec.containers, running),
        "initContainerStatuses": containers(&spec.init_containers, false),
    })
}
