//! Creates a controller's manifests on a control plane that goes with the trial, so nothing needs recording.

use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    api::{
        call::MERGE_PATCH,
        client::Client,
        resource::{Discovery, Resource},
    },
    scenario::controller::manifests::{self, Account, CRD},
};

const TOKEN_LIFETIME: Duration = Duration::from_hours(24 * 365);

pub struct Installer<'a> {
    pub admin: &'a Client,
    /// Objects that name no namespace go to its namespace.
    pub account: &'a Account,
    pub discovery: Discovery,
}

impl Installer<'_> {
    /// Returns once the kinds that the objects define are served.
    pub async fn install(&self, objects: &[Value]) -> Result<()> {
        let failed = |object| format!("cannot install the {} {}", manifests::kind(object), manifests::name(object));
        for object in objects {
            self.create(object.clone()).await.with_context(|| failed(object))?;
        }
        for crd in objects.iter().filter(|object| manifests::kind(object) == CRD) {
            let (spec, text) = (&crd["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
            for version in spec["versions"].as_array().into_iter().flatten().filter(|it| it["served"] == true) {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                let found = self.discovery.find(self.admin, &api_version, &text(&spec["names"]["kind"])).await;
                found.with_context(|| failed(crd))?;
            }
        }
        Ok(())
    }

    async fn create(&self, mut object: Value) -> Result<()> {
        let resource = self.discovery.find_for(self.admin, &object).await?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.account.namespace).to_owned();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|key, _| ["name", "labels", "annotations", "finalizers"].contains(&key.as_str()));
        }
        if resource.namespaced {
            // Helm leaves the namespace out of what it renders.
            self.put(&Resource::namespaces(), "", &json!({ "metadata": { "name": namespace } })).await?;
        }
        self.put(&resource, &namespace, &object).await
    }

    /// Two controllers may ship the same object.
    async fn put(&self, resource: &Resource, namespace: &str, object: &Value) -> Result<()> {
        match self.admin.insist(resource.create(namespace, object.to_string())).await {
            Err(failure) if failure.is(StatusCode::CONFLICT) => {
                self.admin
                    .insist(resource.patch(namespace, manifests::name(object), MERGE_PATCH, object.to_string()))
                    .await
            }
            answer => answer,
        }?;
        Ok(())
    }

    pub async fn token(&self) -> Result<String> {
        let accounts = Resource::new("v1", "serviceaccounts", "ServiceAccount", true);
        let request = json!({ "spec": { "expirationSeconds": TOKEN_LIFETIME.as_secs() } }).to_string();
        let answer = self.admin.insist(accounts.post(&self.account.namespace, &self.account.name, "token", request));
        let answer: Value = serde_json::from_slice(&answer.await.context("cannot get a token for its account")?)?;
        Ok(answer["status"]["token"].as_str().context("the apiserver gave no token")?.to_owned())
    }
}
