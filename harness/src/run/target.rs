//! The cluster that a trial runs on, whoever provides it.

use std::{ffi::OsString, path::Path, rc::Rc};

use anyhow::Result;

use crate::{
    api::{
        client::Client,
        endpoint::{Endpoint, read_kubeconfig},
    },
    cluster::{binaries::Binaries, local::LocalPlane, named::NamedCluster, process::Process},
    results::record,
    scenario::component::{APISERVER, CONTROLLER_MANAGER, ControlPlane, SCHEDULER},
};

pub enum Target<'a> {
    Local(&'a ControlPlane, Binaries),
    Named(&'a NamedCluster),
}

pub struct Cluster {
    pub admin: Client,
    pub load: Client,
    /// For a program that is to act as `load`.
    pub kubeconfig: OsString,
    pub components: Vec<record::Component>,
    /// The components whose `/metrics` can be read.
    pub metrics: Vec<(&'static str, Client)>,
    /// Absent for a cluster that has other tenants, and outlives the trial.
    pub local: Option<LocalPlane>,
}

impl Target<'_> {
    pub async fn start(&self, logs: &Path) -> Result<Cluster> {
        match self {
            Self::Local(plane, binaries) => Cluster::local(LocalPlane::start(plane, binaries, logs).await?).await,
            Self::Named(named) => {
                let admin = Client::new(named.endpoint.clone(), Rc::default());
                Ok(Cluster {
                    components: vec![named.describe(&admin).await?],
                    kubeconfig: named.kubeconfig()?,
                    metrics: vec![(APISERVER, admin.apart())],
                    load: admin.apart(),
                    admin,
                    local: None,
                })
            }
        }
    }
}

impl Cluster {
    async fn local(plane: LocalPlane) -> Result<Self> {
        let connect = async |kubeconfig, url: Option<String>, own| {
            let mut config = read_kubeconfig(Some(kubeconfig), None).await?;
            config.proxy_url = None;
            if let Some(url) = url {
                config.cluster_url = url.parse()?;
            }
            anyhow::Ok(Client::new(Rc::new(Endpoint::new(&config)?), own))
        };
        let own = Rc::default();
        let admin = connect(plane.admin_kubeconfig(), None, Rc::clone(&own)).await?;
        let load = connect(plane.load_kubeconfig(), None, own).await?;
        let mut metrics = Vec::new();
        for name in [CONTROLLER_MANAGER, SCHEDULER] {
            if let Some(url) = plane.metrics_url(name) {
                metrics.push((name, connect(plane.admin_kubeconfig(), Some(url), Rc::default()).await?));
            }
        }
        metrics.push((APISERVER, admin.apart()));
        let (kubeconfig, components) = (plane.load_kubeconfig().into(), plane.records());
        Ok(Self { admin, load, kubeconfig, components, metrics, local: Some(plane) })
    }

    pub fn processes(&self) -> &[Process] {
        self.local.as_ref().map(LocalPlane::processes).unwrap_or_default()
    }

    /// Resolves only if a component exits.
    pub async fn died(&self) -> anyhow::Error {
        match &self.local {
            Some(plane) => plane.died().await,
            None => std::future::pending().await,
        }
    }
}
