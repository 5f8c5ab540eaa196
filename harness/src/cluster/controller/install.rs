//! Creates a controller's manifests. On a cluster that outlives the trial, each is recorded and none is adopted.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Host, manifests,
    spec::{METRICS, Planned},
};
use crate::{
    api::{
        accounts::mint_token,
        call::{MERGE_PATCH, METRICS_PATH},
        discovery::Discovery,
        object::INSTALLED_LABEL,
        permissions::{self, Permission},
        resource::Resource,
    },
    engine::panics,
    input::manifest::{self, CRD},
    ownership::create_record::refuse_namespace_of_a_run,
};

/// How long a controller's token lasts, which is enough for any trial. It stops working when the trial's clean-up
/// deletes its ServiceAccount.
const TOKEN_LIFETIME: Duration = Duration::from_hours(24 * 7);

pub struct Installer<'a> {
    pub host: &'a Host<'a>,
    pub planned: &'a Planned,
    pub discovery: Discovery,
    /// When the last of its CRDs was seen to be served.
    pub established: Cell<Option<Instant>>,
}

impl Installer<'_> {
    /// Installs what it needs before it starts, and returns a token for its account.
    ///
    /// `webhook` gives the `clientConfig` that reaches a path of its webhook server.
    pub async fn prepare(&self, webhook: impl Fn(&str) -> Value) -> Result<String> {
        let Planned { manifests, account, ports, .. } = self.planned;
        let trial = self.host.installed.map(|installed| installed.owner.trial.as_str());
        let mut objects: Vec<_> =
            manifests.before_start.iter().map(|it| manifests.as_installed(it, &webhook, trial)).collect();
        if let Some(installed) = self.host.installed {
            // Its metrics are read with its own token, since the user's must not reach it.
            let reads_metrics =
                Permission::each("get", "", METRICS_PATH, "").filter(|_| ports.contains(METRICS)).collect();
            let name = installed.owner.name(format_args!("{}-metrics", account.name));
            objects.extend(permissions::as_rbac(&reads_metrics, &name, &account.subject()));
        }
        self.install(&objects).await?;
        mint_token(self.host.admin, account, TOKEN_LIFETIME).await
    }

    /// Returns once the kinds that the objects define are served.
    pub async fn install(&self, objects: &[Value]) -> Result<()> {
        let failed = |object| format!("cannot install the {} {}", manifest::kind(object), manifest::name(object));
        for object in objects {
            self.create(object.clone()).await.with_context(|| failed(object))?;
        }
        panics::fail_point("install");
        for crd in objects.iter().filter(|object| manifest::kind(object) == CRD) {
            let spec = &crd["spec"];
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            for version in spec["versions"].as_array().into_iter().flatten().filter(|it| it["served"] == true) {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                let found = self.discovery.find(self.host.admin, &api_version, &text(&spec["names"]["kind"])).await;
                let resource = found.with_context(|| failed(crd))?;
                self.established.set(Some(Instant::now()));
                if self.host.installed.is_none() {
                    // The first request starts the kind's watch cache, which answers 429 until it is ready. A controller
                    // would try again a second later, and so would seem idle before it had filled its own cache.
                    let list = resource.list("").query("resourceVersion", "0");
                    self.host.admin.with_retry(list).await.with_context(|| failed(crd))?;
                }
            }
        }
        Ok(())
    }

    async fn create(&self, mut object: Value) -> Result<()> {
        let resource = self.discovery.find_for(self.host.admin, &object).await?;
        let namespace = self.planned.account.namespace_of(&object).to_owned();
        manifests::drop_saved_metadata(&mut object);
        if resource.namespaced {
            // Helm leaves the namespace out of what it renders.
            self.put(&Resource::namespaces(), "", json!({ "metadata": { "name": namespace } })).await?;
        }
        self.put(&resource, &namespace, object).await
    }

    async fn put(&self, resource: &Resource, namespace: &str, mut object: Value) -> Result<()> {
        if self.host.installed.is_some() {
            object["metadata"]["labels"][INSTALLED_LABEL] = "true".into();
        }
        let admin = self.host.admin;
        let body = object.to_string();
        let made = match self.host.installed {
            Some(installed) => installed.set_up(admin, resource, namespace, object.clone()).await,
            None => admin.with_retry(resource.create(namespace, body.clone())).await,
        };
        match made {
            // Two controllers may ship the same object.
            Err(failure) if failure.is(StatusCode::CONFLICT) && self.host.installed.is_none() => {
                admin.with_retry(resource.patch(namespace, manifest::name(&object), MERGE_PATCH, body)).await?;
            }
            // A namespace that is already there is used, and stays.
            Err(failure) if failure.is(StatusCode::CONFLICT) && *resource == Resource::namespaces() => {
                refuse_namespace_of_a_run(admin, manifest::name(&object)).await?;
            }
            made => drop(made?),
        }
        Ok(())
    }
}
