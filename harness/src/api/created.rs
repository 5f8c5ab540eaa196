//! The record of what a trial made. Clean-up deletes from this record and from nothing else.
//!
//! Objects inside the trial's namespaces go with those, so only their kinds are recorded.

use std::{cell::RefCell, fs::File, io::Write, path::Path};

use anyhow::{Context, Result};
use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{
    call::Call,
    client::Client,
    failure::Failure,
    object::{Object, RUN_LABEL, TRIAL_LABEL},
    resource::Resource,
};

/// The ids that mark a trial's objects as its own.
#[derive(Clone, Debug)]
pub struct Owner {
    pub run: String,
    pub trial: String,
}

impl Owner {
    pub fn label(&self, manifest: &mut Value) {
        manifest["metadata"]["labels"][RUN_LABEL] = self.run.as_str().into();
        manifest["metadata"]["labels"][TRIAL_LABEL] = self.trial.as_str().into();
    }

    pub fn selector(&self) -> String {
        format!("{TRIAL_LABEL}={}", self.trial)
    }

    /// A name that no other trial uses, for something outside its namespaces.
    pub fn name(&self, suffix: impl std::fmt::Display) -> String {
        format!("pb-{}-{suffix}", self.trial)
    }
}

pub struct Created {
    pub owner: Owner,
    journal: File,
    pub(super) namespaced: RefCell<IndexSet<Resource>>,
    /// By name, with the UID once the server has answered.
    pub(super) cluster_scoped: RefCell<IndexMap<Resource, IndexMap<String, Option<String>>>>,
}

impl Created {
    pub fn new(owner: Owner, journal: &Path) -> Result<Self> {
        let journal = File::create(journal).with_context(|| format!("cannot write {}", journal.display()))?;
        Ok(Self { owner, journal, namespaced: RefCell::default(), cluster_scoped: RefCell::default() })
    }

    /// Records the intent, and only then returns the request. The body must carry the owner's labels.
    pub fn intend(&self, resource: &Resource, namespace: &str, name: &str, body: String) -> Result<Call, Failure> {
        let is_news = if resource.namespaced {
            !self.namespaced.borrow().contains(resource) && self.namespaced.borrow_mut().insert(resource.clone())
        } else {
            self.cluster_scoped.borrow_mut().entry(resource.clone()).or_default().entry(name.to_owned()).or_default();
            true
        };
        if is_news {
            let line = json!({ "resource": resource, "name": (!resource.namespaced).then_some(name) });
            (&self.journal).write_all(format!("{line}\n").as_bytes()).map_err(Failure::malformed)?;
        }
        Ok(resource.create(namespace, body))
    }

    pub fn confirm(&self, resource: &Resource, object: &Object<'_>) {
        if let Some(names) = self.cluster_scoped.borrow_mut().get_mut(resource) {
            names.insert(object.metadata.name.to_string(), Some(object.metadata.uid.to_owned()));
        }
    }

    /// Whether a cluster-scoped object is one that this trial made.
    pub fn holds(&self, resource: &Resource, object: &Object<'_>) -> bool {
        let (record, metadata) = (self.cluster_scoped.borrow(), &object.metadata);
        let recorded = record.get(resource).and_then(|names| names.get(&*metadata.name));
        metadata.labels.trial == self.owner.trial
            && recorded.is_some_and(|uid| uid.as_deref().is_none_or(|uid| uid == metadata.uid))
    }

    /// Labels, records and creates an object that is not part of the load.
    pub async fn set_up(
        &self,
        client: &Client,
        resource: &Resource,
        namespace: &str,
        mut manifest: Value,
    ) -> Result<Bytes, Failure> {
        self.owner.label(&mut manifest);
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let answer = match client.insist(self.intend(resource, namespace, name, manifest.to_string())?).await {
            // An earlier attempt whose answer was lost may have made it.
            Err(conflict) if conflict.is(http::StatusCode::CONFLICT) => {
                let existing = client.insist(resource.get(namespace, name)).await?;
                if Object::parse(&existing)?.metadata.labels.trial != self.owner.trial {
                    return Err(conflict);
                }
                existing
            }
            answer => answer?,
        };
        self.confirm(resource, &Object::parse(&answer)?);
        Ok(answer)
    }
}
