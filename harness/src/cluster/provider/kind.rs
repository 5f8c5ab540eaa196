//! kind: a node image for the apiserver's version, kubeadm's patches for flags, and other images swapped in.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::{Dialect, Made, Order, Tool, Words};
use crate::{
    api::{
        client::Client,
        pods::{self, Course},
        resource::Resource,
    },
    cluster::{binaries::check_skew, family::start_timeout, named::NamedCluster, private_dir::write_private},
    results::record,
    scenario::component::{APISERVER, Build, CONTROLLER_MANAGER, Component, ControlPlane, ETCD},
};

/// Beside the kubeconfig.
const CONFIG: &str = "kind.json";
/// It includes pulling the image.
const SWAP_TIMEOUT: Duration = Duration::from_mins(5);

pub struct Kind;

impl Dialect for Kind {
    fn program(&self) -> &'static str {
        "kind"
    }

    fn help(&self) -> [&'static str; 2] {
        ["https://kind.sigs.k8s.io", "start Docker, and check that `docker info` works"]
    }

    fn defaults(&self) -> [&'static str; 2] {
        ["", ""]
    }

    fn whoami(&self, _: &Order) -> Words {
        Words::new("get clusters")
    }

    fn current_account(&self, _: &str) -> Option<String> {
        None
    }

    /// The order's version is the node image.
    fn create(&self, order: &Order, _: &[String], kubeconfig: &str) -> Vec<Words> {
        let cluster = Words::new("create cluster").flag("name", &order.name).flag("image", &order.version);
        let config = Path::new(kubeconfig).with_file_name(CONFIG);
        vec![cluster.flag("config", config.display()).flag("kubeconfig", kubeconfig).flag("wait", "5m")]
    }

    fn credentials(&self, order: &Order, kubeconfig: &str) -> Words {
        Words::new("export kubeconfig").flag("name", &order.name).flag("kubeconfig", kubeconfig)
    }

    fn resize(&self, _: &Order, _: u32) -> Option<Words> {
        None
    }

    fn delete(&self, order: &Order) -> Words {
        Words::new("delete cluster").flag("name", &order.name)
    }

    fn not_found(&self, _: &Order) -> Option<String> {
        None
    }

    /// Its clusters have no tags, and exist only on the machine whose ledger has them.
    fn list<'a>(&'a self, _: &'a Tool, _: &'a Order) -> LocalBoxFuture<'a, Result<Vec<Order>>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

/// Refuses what kind cannot do.
pub fn check(plane: &ControlPlane) -> Result<()> {
    for (name, component) in plane.components() {
        ensure!(component.env.is_empty(), "on kind, the {name}'s environment cannot be set");
        match (&component.build, &plane.apiserver.build) {
            (Build::Binary(_) | Build::Folder(_), _) => {
                bail!("on kind, the {name} runs from an image; give a version or {name}.image, in place of a path")
            }
            (Build::Release(_), _) if name == ETCD => {
                bail!("on kind, etcd is the node image's unless you give etcd.image")
            }
            (Build::Release(own), Build::Release(apiserver)) => check_skew(name, own, apiserver)?,
            _ => {}
        }
    }
    node_image(plane).map(drop)
}

pub fn node_image(plane: &ControlPlane) -> Result<String> {
    let versions = plane.components().filter(|(name, _)| *name != ETCD).map(|(_, component)| &component.build);
    let mut usual =
        versions.filter(|build| matches!(build, Build::Release(_))).map(|version| format!("kindest/node:v{version}"));
    plane.node_image.clone().or_else(|| usual.next()).context("give kubernetes.image, the image of kind's nodes")
}

/// The build to swap in, where it is not the node image's own.
fn swap<'a>(plane: &ControlPlane, name: &str, component: &'a Component) -> Option<&'a Build> {
    let others = plane.components().filter(|(name, _)| *name != ETCD).map(|(_, component)| &component.build);
    let nodes = others.into_iter().find(|build| matches!(build, Build::Release(_)));
    Some(&component.build).filter(|build| matches!(build, Build::Image(_)) || (name != ETCD && Some(*build) != nodes))
}

fn config(plane: &ControlPlane, size: u32) -> Value {
    // With no apiVersion, kind applies it to whichever kubeadm version the node has.
    let mut patch = json!({ "kind": "ClusterConfiguration" });
    for (name, component) in plane.components().filter(|(_, component)| !component.flags.is_empty()) {
        let section = match name {
            ETCD => &mut patch["etcd"]["local"],
            APISERVER => &mut patch["apiServer"],
            CONTROLLER_MANAGER => &mut patch["controllerManager"],
            _ => &mut patch["scheduler"],
        };
        section["extraArgs"] = json!(component.flags);
    }
    let nodes = (0..size).map(|number| json!({ "role": if number == 0 { "control-plane" } else { "worker" } }));
    json!({
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": nodes.collect::<Value>(),
        "kubeadmConfigPatches": [patch.to_string()],
    })
}

/// Creates the cluster with this control plane, and loads those of `images` that only this machine has.
pub async fn create(made: &Made, plane: &ControlPlane, images: &[&str]) -> Result<NamedCluster> {
    write_private(&made.tool.file(CONFIG), config(plane, made.order.size).to_string())?;
    let cluster = made.create().await?;
    for image in images {
        load(made, image).await?;
    }
    for (name, component) in plane.components() {
        if let Some(build) = swap(plane, name, component) {
            let swapped = swap_image(made, &cluster.client, name, build).await;
            swapped.with_context(|| format!("cannot run the {name} as {build}"))?;
        }
    }
    Ok(cluster)
}

pub fn records(plane: &ControlPlane) -> Result<Vec<record::Component>> {
    let node = node_image(plane)?;
    let record = |(name, component): (&str, &Component)| {
        let swapped = swap(plane, name, component);
        let is_as_asked = name != ETCD && (swapped.is_some() || plane.node_image.is_none());
        record::Component {
            name: name.to_owned(),
            version: matches!(component.build, Build::Release(_) if is_as_asked).then(|| component.build.to_string()),
            source: if let Some(Build::Image(image)) = swapped { image.clone() } else { node.clone() },
            flags: component.flags.iter().map(|(flag, value)| format!("--{flag}={value}")).collect(),
            ..record::Component::default()
        }
    };
    Ok(plane.components().map(record).collect())
}

async fn load(made: &Made, image: &str) -> Result<()> {
    let is_here =
        made.tool.execute("docker", &Words::new("image inspect --format {{.Id}}").and([image]), None).await.is_ok();
    if is_here {
        made.tool.run(&Words::new("load docker-image").and([image]).flag("name", &made.order.name)).await?;
    }
    Ok(())
}

/// Edits the static pod's manifest, which leaves the choice of registry to the node image.
async fn swap_image(made: &Made, client: &Client, name: &str, build: &Build) -> Result<()> {
    let program = if name == ETCD { ETCD.to_owned() } else { format!("kube-{name}") };
    let (kept, ending) = if let Build::Image(image) = build {
        load(made, image).await?;
        ("", image.clone())
    } else {
        (".*", format!(":v{build}"))
    };
    let node = format!("{}-control-plane", made.order.name);
    let replaced = if kept.is_empty() { ".*" } else { ":[^:]*" };
    let script = format!(r"s#^(\s*image: {kept}){replaced}$#\1{ending}#");
    let edit = Words::new("exec").and([
        &node,
        "sed",
        "-i",
        "-E",
        &script,
        &format!("/etc/kubernetes/manifests/{program}.yaml"),
    ]);
    made.tool.execute("docker", &edit, None).await?;

    let (call, mut state) = (Resource::pods().get("kube-system", &format!("{program}-{node}")), String::new());
    let runs = async {
        loop {
            // The apiserver itself may be the one that is restarting.
            let pod: Value = client.read(call.clone()).await.unwrap_or_default();
            let is_new = pod["spec"]["containers"][0]["image"].as_str().is_some_and(|image| image.ends_with(&ending));
            match pods::course(&pod) {
                Course::Running if is_new && pod["status"]["containerStatuses"][0]["ready"] == true => return,
                Course::Waiting(why) | Course::Over(why) => state = why,
                Course::Running => "is not ready".clone_into(&mut state),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let patience = start_timeout(SWAP_TIMEOUT);
    let outcome = tokio::time::timeout(patience.0, runs).await;
    outcome.ok().with_context(|| format!("after {patience}, its pod {state}"))
}
