//! The cluster that a trial runs on, whoever provides it.

use std::{ffi::OsString, path::Path, rc::Rc};

use anyhow::Result;

use super::secrets;
use crate::{
    api::{
        client::Client,
        endpoint::{Endpoint, read_kubeconfig},
    },
    cluster::{binaries::Binaries, local::LocalPlane, named::NamedCluster, process::Process},
    collect::{
        profiles::{Asked, Subject},
        scrape::Source,
    },
    results::record,
    scenario::{
        component::{APISERVER, CONTROLLER_MANAGER, ControlPlane, SCHEDULER},
        spec::Scenario,
    },
};

pub enum Target<'a> {
    Local { plane: &'a ControlPlane, binaries: Binaries, scenario: &'a Scenario, profiles: &'a [Asked] },
    Named(&'a NamedCluster),
}

pub struct Cluster {
    pub admin: Client,
    pub load: Client,
    /// For a program that is to act as `load`.
    pub kubeconfig: OsString,
    pub components: Vec<record::Component>,
    /// The components whose `/metrics` can be read.
    pub metrics: Vec<(String, Source)>,
    pub profiled: Vec<Subject>,
    /// Absent for a cluster that has other tenants, and outlives the trial.
    pub local: Option<LocalPlane>,
}

impl Target<'_> {
    pub async fn start(&self, logs: &Path) -> Result<Cluster> {
        match self {
            Self::Local { plane, binaries, scenario, profiles } => {
                Box::pin(Cluster::local(LocalPlane::start(plane, binaries, logs).await?, scenario, profiles, logs))
                    .await
            }
            Self::Named(named) => {
                let admin = Client::new(named.endpoint.clone(), Rc::default());
                Ok(Cluster {
                    components: vec![named.describe(&admin).await?],
                    kubeconfig: named.kubeconfig()?,
                    metrics: vec![(APISERVER.to_owned(), Source::Api(admin.apart()))],
                    profiled: Vec::new(),
                    load: admin.apart(),
                    admin,
                    local: None,
                })
            }
        }
    }
}

impl Cluster {
    async fn local(mut plane: LocalPlane, scenario: &Scenario, profiles: &[Asked], logs: &Path) -> Result<Self> {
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
                let client = connect(plane.admin_kubeconfig(), Some(url), Rc::default()).await?;
                metrics.push((name.to_owned(), Source::Api(client)));
            }
        }
        metrics.push((APISERVER.to_owned(), Source::Api(admin.apart())));
        let mut pprof = plane.pprof_ports().await?;
        for (name, controller) in &scenario.controllers {
            let ports = plane.start_controller(name, controller, &admin, logs).await?;
            metrics.extend(ports.metrics.map(|port| (name.clone(), Source::Controller(port))));
            pprof.extend(ports.pprof.map(|port| (name.clone(), port)));
        }
        let (mut components, mut subjects) = (secrets::hidden_in(plane.records(), scenario)?, Vec::new());
        for component in &mut components {
            for &kind in profiles.iter().filter(|asked| asked.component == component.name).flat_map(|it| &it.kinds) {
                if !component.profiled.contains(&kind) {
                    component.profiled.push(kind);
                    subjects.push(Subject::new(&component.name, kind, pprof.get(&component.name)).await?);
                }
            }
        }
        let kubeconfig = plane.load_kubeconfig().into();
        Ok(Self { admin, load, kubeconfig, components, metrics, profiled: subjects, local: Some(plane) })
    }

    pub fn processes(&self) -> &[Process] {
        self.local.as_ref().map(LocalPlane::processes).unwrap_or_default()
    }

    /// Resolves only if a component exits, or a controller lacks a permission.
    pub async fn died(&self) -> anyhow::Error {
        match &self.local {
            Some(plane) => plane.died().await,
            None => std::future::pending().await,
        }
    }
}
