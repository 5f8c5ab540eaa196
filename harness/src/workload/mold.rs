//! Makes a workload's objects from its template: named, labelled, confined, and ready to send.

use std::rc::Rc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    confine::{self, Confinement},
    site::{Site, in_turn},
};
use crate::{
    api::{
        failure::Failure,
        object::{PLACE_ANNOTATION, WORKLOAD_LABEL},
        resource::Resource,
    },
    input::{
        stencil::Stencil,
        template::{Position, Template},
    },
};

pub struct Mold {
    /// One for each of the template's documents.
    pub resources: Vec<Resource>,
    namespaces: Vec<Rc<str>>,
    run: String,
    stencil: Stencil,
    /// How many objects in a row share a namespace.
    together: u64,
    owners: Option<Box<dyn Fn(u64) -> Value>>,
}

pub struct Cast {
    pub name: String,
    pub body: String,
}

/// All that a mold is made from, which a worker can be sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blueprint {
    template: Template,
    workload: String,
    pub resources: Vec<Resource>,
    pub namespaces: Vec<Rc<str>>,
    confinement: Confinement,
    real: bool,
}

impl Blueprint {
    /// Finds the template's kinds on the cluster, and makes the namespaces that its objects go to.
    pub async fn prepare(
        site: &Site,
        workload: &str,
        template: &Template,
        namespaces: u64,
        real: bool,
    ) -> Result<Self> {
        let mut resources = Vec::new();
        for manifest in &manifests(template, Position::example(0))? {
            let found = site.discovery.find_for(&site.admin, manifest).await;
            resources.push(found.map_err(|error| template.error(&format!("{error:#}")))?);
        }
        let any_namespaced = resources.iter().any(|resource| resource.namespaced);
        let namespaces = if any_namespaced { site.namespaces(namespaces).await? } else { vec!["".into()] };
        for resource in &resources {
            ensure!(resource.namespaced || site.borrowed().is_none(), "a {} lies in no namespace", resource.kind);
            site.created.announce(resource, &namespaces[0]).await?;
        }
        let (template, workload, confinement) = (template.pruned(), workload.to_owned(), site.confinement.clone());
        let blueprint = Self { template, workload, resources, namespaces, confinement, real };
        if !site.confinement.own_cluster && !real {
            blueprint.try_admission(site).await?;
        }
        Ok(blueprint)
    }

    /// A webhook could undo a pod's confinement, so one is tried with a dry run. A refusal is the load's to report.
    async fn try_admission(&self, site: &Site) -> Result<()> {
        let mold = Mold::new(self.clone())?;
        for cast in mold.cast(0)? {
            let Some(pod) = confine::first_pod(serde_json::from_str(&cast.body)?) else { continue };
            let call = Resource::pods().create(mold.namespace(0), pod.to_string()).query("dryRun", "All");
            let Ok(admitted) = site.load.fetch(call).await else { continue };
            ensure!(
                self.confinement.holds_for(&serde_json::from_slice(&admitted)?),
                "the cluster's admission rewrites the scheduler, node or node selector of `{}`'s pods, so they could \
                 reach real nodes; exempt the label planebench/run from it",
                self.workload
            );
        }
        Ok(())
    }
}

impl Mold {
    pub async fn prepare(
        site: &Site,
        workload: &str,
        template: &Template,
        namespaces: u64,
        real: bool,
    ) -> Result<Self> {
        Self::new(Blueprint::prepare(site, workload, template, namespaces, real).await?)
    }

    pub fn new(Blueprint { template, workload, resources, namespaces, confinement, real }: Blueprint) -> Result<Self> {
        let (source, examples) = (template.clone(), manifests(&template, Position::example(0))?);
        let (run, kinds) = (confinement.owner.run.clone(), resources.clone());
        let render = move |position: Position<'_>| {
            let manifests = manifests(&source, position)?;
            same_kinds(&source, &examples, &manifests)?;
            let mut texts = Vec::new();
            for (member, (mut manifest, resource)) in manifests.into_iter().zip(&kinds).enumerate() {
                // Documents of one kind would share a name.
                let twin = if kinds[..member].contains(resource) { format!("-{member}") } else { String::new() };
                let stem = format!("{}{twin}-", workload.replace('_', "-"));
                let stem = if resource.namespaced { stem } else { confinement.owner.name(stem) };
                let name = name_and_place(&mut manifest, &stem, resource.namespaced, position);
                manifest["metadata"]["labels"][WORKLOAD_LABEL] = workload.as_str().into();
                manifest["metadata"]["annotations"][PLACE_ANNOTATION] = format!("{}.{member}", position.index).into();
                confinement.owner.label(&mut manifest);
                confinement.apply(&mut manifest, &workload, real);
                texts.extend([name, manifest.to_string()]);
            }
            Ok(texts)
        };
        let stencil = Stencil::new(&template, Position { run: &run, ..Position::example(0) }, render);
        Ok(Self { resources, namespaces, run, stencil, together: 1, owners: None })
    }

    /// Keeps each `size` objects in a row in one namespace.
    pub fn in_groups_of(self, size: u64) -> Self {
        Self { together: size, ..self }
    }

    /// Gives each index the `ownerReferences` that `owners` returns when it is cast.
    pub fn owned_by(self, owners: impl Fn(u64) -> Value + 'static) -> Self {
        Self { owners: Some(Box::new(owners)), ..self }
    }

    pub fn namespace(&self, index: u64) -> &Rc<str> {
        in_turn(&self.namespaces, index / self.together).expect("a mold has a namespace")
    }

    /// One object for each of the template's documents.
    pub fn cast(&self, index: u64) -> Result<Vec<Cast>, Failure> {
        let position = Position { index, turn: index, namespace: self.namespace(index), run: &self.run };
        let mut texts = self.stencil.fill(position).map_err(Failure::malformed)?.into_iter();
        let mut casts: Vec<_> =
            std::iter::from_fn(|| Some(Cast { name: texts.next()?, body: texts.next()? })).collect();
        if let Some(owners) = &self.owners {
            for cast in &mut casts {
                let mut manifest: Value = serde_json::from_str(&cast.body)?;
                manifest["metadata"]["ownerReferences"] = owners(index);
                cast.body = manifest.to_string();
            }
        }
        Ok(casts)
    }
}

/// Names are always known before the create, so that the intent can be recorded.
fn name_and_place(manifest: &mut Value, stem: &str, namespaced: bool, position: Position<'_>) -> String {
    let metadata = &mut manifest["metadata"];
    let name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
        (Some(name), _) => name.to_owned(),
        (None, prefix) => format!("{}{}", prefix.unwrap_or(stem), position.index),
    };
    metadata["name"] = name.as_str().into();
    if let Some(metadata) = metadata.as_object_mut() {
        // A manifest saved from a cluster has these, and a create must not.
        for key in ["namespace", "generateName", "resourceVersion", "uid", "managedFields", "creationTimestamp"] {
            metadata.shift_remove(key);
        }
    }
    if namespaced {
        metadata["namespace"] = position.namespace.into();
    }
    name
}

/// A template's objects at one position. A `List` stands for its items, as with kubectl.
fn manifests(template: &Template, position: Position<'_>) -> Result<Vec<Value>> {
    let unlisted = template.render(position)?.into_iter().flat_map(|mut document| match document.take() {
        Value::Array(items) => items,
        mut list if list["kind"] == "List" => list["items"].as_array_mut().map(std::mem::take).unwrap_or_default(),
        manifest => vec![manifest],
    });
    let manifests: Vec<Value> = unlisted.collect();
    if manifests.is_empty() {
        return Err(template.error("the template holds no object"));
    }
    for (number, manifest) in (1..).zip(&manifests) {
        let problem = ["apiVersion", "kind"]
            .into_iter()
            .find(|key| !manifest[key].is_string())
            .map(|key| format!("has no `{key}`"))
            .or_else(|| confine::misshapen(manifest).map(|field| format!("needs a mapping for `{field}`")))
            .or_else(|| manifest["metadata"]["name"].is_number().then(|| "needs quotes around its name".to_owned()));
        if let Some(problem) = problem {
            return Err(template.error(&format!("document {number} of the template {problem}")));
        }
    }
    Ok(manifests)
}

fn same_kinds(template: &Template, first: &[Value], other: &[Value]) -> Result<()> {
    let kinds = |manifests: &[Value]| manifests.iter().map(|manifest| manifest["kind"].clone()).collect::<Vec<_>>();
    if kinds(first) == kinds(other) {
        return Ok(());
    }
    Err(template.error("the template's kinds differ from one index to another; give each kind a workload"))
}

/// Renders the first, the last and a few other objects, to find a template's mistakes early. Returns the first.
pub fn examine(template: &Template, count: Option<u64>, namespaces: u64) -> Result<Vec<Value>> {
    let first = manifests(template, Position::example(0))?;
    let last = count.unwrap_or(namespaces + 1).saturating_sub(1);
    for index in [1, namespaces, last].into_iter().filter(|index| (1..=last).contains(index)) {
        let other = manifests(template, Position::example(index))?;
        same_kinds(template, &first, &other)?;
        let names = |manifests: &[Value]| manifests.iter().map(|m| m["metadata"]["name"].clone()).collect::<Vec<_>>();
        let repeated = names(&first).into_iter().zip(names(&other)).find(|(a, b)| a.is_string() && a == b);
        if let Some((name, _)) = repeated.filter(|_| index == namespaces) {
            let message =
                format!("every object would be named {name}; put {{{{ index }}}} in the name, or leave it out");
            return Err(template.error(&message));
        }
    }
    Ok(first)
}
