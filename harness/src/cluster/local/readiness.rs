//! When a component is ready to be measured.
//!
//! The controller-manager and the scheduler report health seconds before they work, so each is given a small job and
//! is ready when it has done it. The probes leave no object behind but Events. The caller bounds every wait.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::net::TcpStream;

use super::{
    LOAD_GROUP,
    client::{Client, poll},
    flags,
};
use crate::scenario::component::{Component, ControlPlane};

const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const DEFAULT: &str = "/api/v1/namespaces/default";
const PROBE: &str = "planebench-probe";

/// Enough for etcd: the apiserver can start while etcd elects itself, and is not ready before etcd is.
pub async fn listening(port: u16) -> Result<()> {
    poll(async || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok()).await;
    Ok(())
}

/// Waits for the apiserver, and creates what its clients need.
pub async fn apiserver(api: &Client, plane: &ControlPlane) -> Result<()> {
    for path in ["/readyz", SYSTEM, DEFAULT] {
        api.until_served(path, "").await;
    }
    let binding = json!({
        "metadata": { "name": LOAD_GROUP },
        "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "Group", "name": LOAD_GROUP }],
    });
    api.create(BINDINGS, &binding).await?;
    if plane.controller_manager.is_some() {
        create_controller_accounts(api).await
    } else {
        // No pod is admitted without it.
        create_account(api, DEFAULT, "default").await
    }
}

/// The controller-manager would create these one by one, three requests each, within its own rate limit: seconds at
/// the default. Finding them there, as after any restart, costs it one request each.
async fn create_controller_accounts(api: &Client) -> Result<()> {
    let bindings = api.get(BINDINGS).await?;
    let bindings = bindings["items"].as_array().into_iter().flatten();
    let names = bindings.filter_map(|binding| binding["metadata"]["name"].as_str()?.strip_prefix("system:controller:"));
    try_join_all(names.collect::<Vec<_>>().chunks(12).map(async |names| {
        for name in names {
            create_account(api, SYSTEM, name).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    Ok(())
}

async fn create_account(api: &Client, namespace: &str, name: &str) -> Result<()> {
    api.create(&format!("{namespace}/serviceaccounts"), &json!({ "metadata": { "name": name } })).await
}

pub async fn controller_manager(api: &Client, own: &Client, component: &Component) -> Result<()> {
    own.until_served("/healthz", "").await;
    let runs = |names: [&str; 2]| is_enabled(flags::chosen(component, "controllers").unwrap_or("*"), names);
    if runs(["serviceaccount", "serviceaccount-controller"]) {
        api.until_served(&format!("{DEFAULT}/serviceaccounts/default"), "").await;
    }
    if runs(["pvc-protection", "persistentvolumeclaim-protection-controller"]) {
        releases_a_claim(api).await?;
    }
    let collects = flags::chosen(component, "enable-garbage-collector").is_none_or(is_true);
    if collects && runs(["garbagecollector", "garbage-collector-controller"]) {
        collects_an_orphan(api).await?;
    }
    Ok(())
}

async fn releases_a_claim(api: &Client) -> Result<()> {
    let claims = format!("{SYSTEM}/persistentvolumeclaims");
    let claim = json!({
        "metadata": { "name": PROBE },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1" } } },
    });
    api.create(&claims, &claim).await?;
    api.delete(&format!("{claims}/{PROBE}")).await?;
    api.until_gone(&format!("{claims}/{PROBE}")).await;
    Ok(())
}

/// The collector starts work only once it has listed every kind, which makes it the last controller to be ready.
async fn collects_an_orphan(api: &Client) -> Result<()> {
    let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "planebench-absent", "uid": "absent" });
    let orphan = json!({ "metadata": { "name": PROBE, "ownerReferences": [owner] } });
    api.create(&format!("{SYSTEM}/configmaps"), &orphan).await?;
    api.until_gone(&format!("{SYSTEM}/configmaps/{PROBE}")).await;
    Ok(())
}

/// With no nodes yet, a working scheduler marks a pod as not scheduled.
pub async fn scheduler(api: &Client, own: &Client) -> Result<()> {
    own.until_served("/healthz", "").await;
    let pod = json!({
        "metadata": { "name": PROBE },
        "spec": {
            "serviceAccountName": PROBE,
            "automountServiceAccountToken": false,
            "containers": [{ "name": "probe", "image": "none" }],
        },
    });
    create_account(api, SYSTEM, PROBE).await?;
    api.create(&format!("{SYSTEM}/pods"), &pod).await?;
    api.until_served(&format!("{SYSTEM}/pods/{PROBE}"), "PodScheduled").await;
    api.delete(&format!("{SYSTEM}/pods/{PROBE}")).await?;
    api.delete(&format!("{SYSTEM}/serviceaccounts/{PROBE}")).await
}

/// Reads `--controllers` as the controller-manager does: the first mention of either name decides, else `*`.
fn is_enabled(controllers: &str, names: [&str; 2]) -> bool {
    let mention = controllers.split(',').find(|entry| names.contains(&entry.trim_start_matches('-')));
    mention.map_or_else(|| controllers.split(',').any(|entry| entry == "*"), |entry| !entry.starts_with('-'))
}

/// Go's spellings of a true flag.
fn is_true(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_that_is_switched_off_is_not_waited_for() {
        for (controllers, enabled) in
            [("*", true), ("*,-job", true), ("job,old", true), ("*,-new", false), ("-old,*", false), ("job", false)]
        {
            assert_eq!(is_enabled(controllers, ["old", "new"]), enabled, "{controllers}");
        }
    }
}
