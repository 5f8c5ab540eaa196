//! The cluster that a trial runs on, whoever provides it, with the scenario's controllers started.

use std::{ffi::OsString, path::Path, rc::Rc};

use anyhow::{Context, Result, anyhow};
use futures_util::future::OptionFuture;
use indexmap::IndexMap;

use super::attached::Attached;
use crate::{
    api::{call::METRICS_PATH, client::Client, kubeconfig, port::Port},
    cluster::{
        binaries::Binaries,
        controller::{Controllers, Host},
        local::LocalPlane,
        process::Process,
    },
    collect::{
        profiles::{Asked, Subject},
        source::Source,
    },
    engine::panics,
    model::{
        component::{APISERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER},
        record,
    },
    ownership::create_record::CreateRecord,
    scenario::{plan::Variant, spec::Scenario},
};

pub enum Target<'a> {
    Local(&'a Binaries),
    Attached(Rc<Attached>),
}

pub struct Cluster {
    pub admin: Client,
    pub load: Client,
    /// The kubeconfig for a program that is to act as `load`.
    pub kubeconfig: OsString,
    pub components: Vec<record::Component>,
    /// The components whose metrics can be read.
    pub metrics: Vec<(String, Source)>,
    pub profiled: Vec<Subject>,
    /// The scenario's controllers, which come before the control plane so that they stop first.
    pub controllers: Controllers,
    /// The local control plane. Either it or `attached` is there.
    pub local: Option<LocalPlane>,
    pub attached: Option<Rc<Attached>>,
}

impl Target<'_> {
    /// Starts a trial's cluster and controllers. `installed` records the controllers' manifests.
    pub async fn start(
        &self,
        variant: &Variant,
        profiles: &[Asked],
        installed: &CreateRecord,
        logs: &Path,
    ) -> Result<Cluster> {
        match self {
            Self::Local(binaries) => {
                let plane = variant.plane.as_ref().context("a local trial has a control plane")?;
                let plane = LocalPlane::start(plane, binaries, logs).await?;
                Box::pin(Cluster::local(plane, &variant.scenario, profiles, logs)).await
            }
            Self::Attached(attached) => {
                let named = &attached.cluster;
                let mut cluster = Cluster {
                    admin: named.client.clone(),
                    load: named.client.new_pool(),
                    kubeconfig: named.kubeconfig()?,
                    components: attached.components.clone(),
                    metrics: attached.sources.sources(),
                    profiled: Vec::new(),
                    controllers: Controllers::new(None)?,
                    local: None,
                    attached: Some(attached.clone()),
                };
                let host = Host {
                    admin: &named.client,
                    config: &named.config,
                    installed: Some(installed),
                    reader: None,
                    logs,
                };
                Box::pin(cluster.start_controllers(&variant.scenario, &host)).await?;
                Ok(cluster)
            }
        }
    }
}

impl Cluster {
    async fn local(plane: LocalPlane, scenario: &Scenario, profiles: &[Asked], logs: &Path) -> Result<Self> {
        let config = plane.admin_config().await?;
        let reader = Some(plane.admin_token()?);
        let admin = Client::connect(&config).await?;
        let mut metrics = Vec::new();
        let mut pprof = plane.pprof_ports().await?;
        for name in [CONTROLLER_MANAGER, SCHEDULER, APISERVER] {
            metrics
                .extend(plane.client(name).await?.map(|client| (name.to_owned(), Source::Path(client, METRICS_PATH))));
        }
        metrics.push((ETCD.to_owned(), Source::Port(plane.etcd_port()?)));
        let mut cluster = Self {
            load: admin.as_user_of(&kubeconfig::read(Some(plane.load_kubeconfig()), None).await?).await?,
            admin: admin.clone(),
            kubeconfig: plane.load_kubeconfig().into(),
            components: plane.records(),
            metrics,
            profiled: Vec::new(),
            controllers: Controllers::new(plane.audit())?,
            local: Some(plane),
            attached: None,
        };
        let host = Host { admin: &admin, config: &config, installed: None, reader, logs };
        pprof.extend(cluster.start_controllers(scenario, &host).await?);
        for component in &mut cluster.components {
            for &kind in profiles.iter().filter(|asked| asked.component == component.name).flat_map(|it| &it.kinds) {
                if !component.profiled.contains(&kind) {
                    component.profiled.push(kind);
                    cluster.profiled.push(Subject::new(&component.name, kind, pprof.get(&component.name)).await?);
                }
            }
        }
        Ok(cluster)
    }

    /// Returns where each can be profiled.
    async fn start_controllers(&mut self, scenario: &Scenario, host: &Host<'_>) -> Result<IndexMap<String, Port>> {
        let mut pprof = IndexMap::new();
        for (name, controller) in &scenario.controllers {
            let ports = self.controllers.start(name, controller, host).await?;
            self.metrics.extend(ports.metrics.map(|port| (name.clone(), Source::Port(port))));
            pprof.extend(ports.pprof.map(|port| (name.clone(), port)));
        }
        self.controllers.until_crds_are_old().await;
        self.components.extend_from_slice(&self.controllers.records);
        Ok(pprof)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.local.iter().flat_map(|plane| &plane.process_set.processes).chain(&self.controllers.process_set.processes)
    }

    /// Resolves only if a component exits, a controller lacks a permission, a task panics, or the run is taken for dead.
    pub async fn died(&self) -> anyhow::Error {
        let lost = OptionFuture::from(self.attached.as_ref().map(|attached| attached.lease.lost.cancelled()));
        tokio::select! {
            biased;
            Some(death) = OptionFuture::from(self.local.as_ref().map(|plane| plane.process_set.died())) => death,
            death = self.controllers.died() => death,
            panic = panics::happened() => panic,
            Some(()) = lost => anyhow!("run's Lease was deleted or taken over; its objects may be going too"),
        }
    }
}
