//! Turns a sample of an operator's custom resource into the phases that create many of it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    deployment::{items, text},
    is_reserved,
};
use crate::{
    cluster::controller::manifests::group,
    import::text::{ScenarioText, literal, scalar, yaml},
    input::manifest::{CRD, kind, name},
    model::values::metric_name,
};

/// The conditions that say an object's work is done, with the most usual first.
const DONE: [&str; 5] = ["Ready", "Available", "Completed", "Complete", "Succeeded"];

pub struct Sample<'a> {
    /// The name of the workload that creates it.
    pub name: String,
    object: Value,
    /// The sample's other documents, which it may refer to.
    needed: Vec<&'a Value>,
    /// The CRD's entry for its version.
    version: Option<&'a Value>,
    is_made_up: bool,
}

impl<'a> Sample<'a> {
    /// Takes the last document of one of the operator's own kinds, or makes up an empty object of its first kind.
    pub fn new(documents: &'a [Value], manifests: &'a [Value], taken: &[String]) -> Result<Self> {
        let crds = || manifests.iter().filter(|object| kind(object) == CRD).map(|crd| &crd["spec"]);
        let crd_of =
            |object: &Value| crds().find(|crd| crd["group"] == group(object) && crd["names"]["kind"] == kind(object));
        let own = documents.iter().rfind(|document| crd_of(document).is_some()).or(documents.last());
        let object = own.cloned().or_else(|| {
            let crd = crds().next()?;
            let version = items(&crd["versions"]).iter().find(|version| version["storage"] == true)?;
            Some(json!({ "apiVersion": format!("{}/{}", text(&crd["group"]), text(&version["name"])), "kind": crd["names"]["kind"], "spec": {} }))
        });
        let object =
            object.context("the manifests have no CRD; give an object that the operator acts on with --sample FILE")?;
        let version_name = text(&object["apiVersion"]).rsplit('/').next();
        let version = crd_of(&object)
            .and_then(|crd| items(&crd["versions"]).iter().find(|it| it["name"].as_str() == version_name));
        let name = metric_name(&kind(&object).to_lowercase());
        Ok(Self {
            name: if taken.contains(&name) || is_reserved(&name) { format!("{name}_object") } else { name },
            needed: documents.iter().filter(|document| Some(*document) != own).collect(),
            object,
            version,
            is_made_up: own.is_none(),
        })
    }

    /// Writes the size of the load, and the cluster that it needs. Pods cost a control plane far more than other objects.
    pub fn write_size(&self, out: &mut ScenarioText) {
        let has_pods = self.object["spec"].to_string().contains("\"containers\":");
        out.comment(0, "A gate decides soonest when the load takes a few seconds.");
        out.add(0, if has_pods { "params: { count: 20, rate: 5 }" } else { "params: { count: 100, rate: 25 }" });
        if has_pods {
            out.comment(
                0,
                "The sample has pods, which run on simulated nodes. Kubernetes' own rate limit would set their pace.",
            );
            out.add(0, "nodes: { count: 10 }\ncluster: { controller-manager: { flags: { kube-api-qps: 200, kube-api-burst: 200 } } }");
        }
    }

    pub fn write_phases(&self, out: &mut ScenarioText) -> Result<()> {
        if !self.needed.is_empty() {
            out.add(1, "- name: set-up\n  measure: false\n  workloads:\n    - objects:");
            out.add(5, "name: prerequisite\ncount: 1\nready: { exists: true }\ntemplate:");
            out.add(6, &yaml(&self.needed.iter().map(|object| template(object, None)).collect())?);
        }
        out.add(1, "- name: load\n  timeout: 2m\n  workloads:\n    - objects:");
        out.add(5, &format!("name: {}\ncount: \"{{{{ count }}}}\"\nrate: \"{{{{ rate }}}}\"", scalar(&self.name)));
        if let Some(condition) = self.ready_condition() {
            out.add(5, &format!("ready: {{ condition: {} }}", scalar(&literal(condition))));
        } else if self.version.is_some() {
            out.todo(5, "the CRD does not show when it is ready; say so, as in `ready: { condition: Ready }`.");
            out.add(5, "ready: { exists: true }");
        }
        if self.is_made_up {
            out.todo(5, "fill in the spec, or run init again with --sample FILE.");
        }
        out.add(5, "template:");
        let own_names: Vec<_> = self.needed.iter().map(|object| name(object)).collect();
        out.add(6, &yaml(&template(&self.object, Some(&own_names)))?);
        Ok(())
    }

    /// Returns the condition that the CRD's columns show, as in `.status.conditions[?(@.type=="Ready")].status`.
    fn ready_condition(&self) -> Option<&'a str> {
        let columns = items(&self.version?["additionalPrinterColumns"]).iter().map(|column| text(&column["jsonPath"]));
        let conditions: Vec<_> =
            columns.filter_map(|path| path.strip_prefix(".status.conditions[")?.split(['"', '\'']).nth(1)).collect();
        DONE.into_iter().find(|done| conditions.contains(done))
    }
}

/// Returns an object as a template. If there will be many, `shared` has the names of the objects that they all refer to.
fn template(object: &Value, shared: Option<&[&str]>) -> Value {
    let own_name = name(object);
    let mut template = object.clone();
    edit_texts(&mut template, "", &|key, text| {
        // The copies must not fight over a Secret, or over whatever else is named after the sample.
        let is_own = key == "secretName" || (text == own_name && key.to_lowercase().ends_with("name"));
        let is_unique = is_own && shared.is_some_and(|shared| !shared.contains(&text));
        if is_unique { format!("{}-{{{{ index }}}}", literal(text)) } else { literal(text) }
    });
    let kept = if shared.is_some() { &["labels", "annotations"][..] } else { &["name", "labels", "annotations"] };
    if let Some(metadata) = template["metadata"].as_object_mut() {
        metadata.retain(|key, _| kept.contains(&key.as_str()));
    }
    if let Some(fields) = template.as_object_mut() {
        // A scaffolded sample has a `spec` with nothing but a comment in it.
        fields.entry("spec").and_modify(|spec| {
            if spec.is_null() {
                *spec = json!({});
            }
        });
        fields.retain(|key, value| key != "status" && !value.is_null() && (key != "metadata" || *value != json!({})));
    }
    template
}

fn edit_texts(value: &mut Value, key: &str, edit: &dyn Fn(&str, &str) -> String) {
    match value {
        Value::String(text) => *text = edit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_texts(item, key, edit)),
        // A pod's volume reads a Secret that is already there.
        Value::Object(fields) if key == "secret" => fields.values_mut().for_each(|field| edit_texts(field, "", edit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| edit_texts(field, key, edit)),
        _ => {}
    }
}
