//! Runs a scenario's controllers, each as its own ServiceAccount: as a process of this machine, or as a pod.

pub mod arguments;
pub mod build;
pub mod files;
mod install;
pub mod manifests;
mod pod;
pub mod spec;

use std::{
    net::{Ipv4Addr, TcpListener},
    num::NonZeroU16,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    build::Source,
    files::ControllerFiles,
    install::Installer,
    pod::ControllerPod,
    spec::{Controller, HEALTH, METRICS, PPROF, Ports, Program, WEBHOOK},
};
use super::{
    binaries,
    local::{Audit, readiness, url},
    private_dir::PrivateDir,
    process::Process,
    process_set::{ProcessSet, poll},
};
use crate::{
    api::{accounts::Account, client::Client, discovery::Discovery, port::Port, resource::Resource},
    model::record,
    ownership::create_record::CreateRecord,
};

/// The apiserver's authorizer and admission learn of new roles and webhooks through watches of their own.
const PROPAGATION: Duration = Duration::from_millis(250);
/// A controller reports ready before it has filled its caches. It has done so when it sends nothing for this long.
const IDLE_AFTER: Duration = Duration::from_millis(400);
/// How long to wait for a controller to fall idle, which one that polls never does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a controller is given to fill its caches, where no audit log shows its requests.
const WAIT_WITHOUT_AUDIT: Duration = Duration::from_secs(2);

/// The apiserver holds each create for two seconds while its CRD is younger than this, which no real cluster's CRDs are:
/// <https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_handler.go>
const NEW_CRD_AGE: Duration = Duration::from_secs(2);

/// The cluster that controllers are started for.
pub struct Host<'a> {
    pub admin: &'a Client,
    pub config: &'a kube::Config,
    /// The record of what is installed, on a cluster that outlives the trial.
    pub installed: Option<&'a CreateRecord>,
    /// A local control plane's admin token, which may read any controller's metrics.
    pub reader: Option<String>,
    pub logs: &'a Path,
}

/// Dropping it stops the processes.
pub struct Controllers {
    pub process_set: ProcessSet,
    pub records: Vec<record::Component>,
    pods: Vec<ControllerPod>,
    accounts: Vec<(String, Account)>,
    /// When the last of their CRDs was seen to be served.
    established: Option<Instant>,
    dir: PrivateDir,
}

/// The ports at which a controller can be read, if it has them.
pub struct Diagnostics {
    pub metrics: Option<Port>,
    pub pprof: Option<Port>,
}

impl Controllers {
    pub fn new(audit: Option<Audit>) -> Result<Self> {
        let mut process_set = ProcessSet::default();
        process_set.audit = audit;
        Ok(Self {
            process_set,
            records: Vec::new(),
            pods: Vec::new(),
            accounts: Vec::new(),
            established: None,
            dir: PrivateDir::create()?,
        })
    }

    /// Installs its manifests, starts it, and returns once it is ready. Cancel-safe.
    pub async fn start(&mut self, name: &str, controller: &Controller, host: &Host<'_>) -> Result<Diagnostics> {
        let in_trial = host.installed.map(|installed| controller.planned.in_trial(&installed.owner));
        let planned = in_trial.as_ref().unwrap_or(&controller.planned);
        let installer = Installer { host, planned, discovery: Discovery::default(), established: None.into() };
        let diagnostics = match &planned.program {
            Program::Binary(binary) => Box::pin(self.start_process(name, controller, binary, &installer)).await?,
            Program::Image(image) => {
                let own_files = ControllerFiles::create(self.dir.path(), name, &pod::hosts(name, &installer))?;
                let started = Box::pin(ControllerPod::start(name, controller, image, &own_files, &installer));
                let (pod, record, metrics) = started.await.context(name.to_owned())?;
                self.pods.push(pod);
                self.records.push(record);
                Diagnostics { metrics, pprof: None }
            }
        };
        self.accounts.push((name.to_owned(), planned.account.clone()));
        installer.install(&planned.manifests.once_ready).await.context(name.to_owned())?;
        match &self.process_set.audit {
            Some(audit) => self.process_set.ready(name, until_idle(audit, name)).await?,
            None => sleep(WAIT_WITHOUT_AUDIT).await,
        }
        self.established = self.established.max(installer.established.get());
        Ok(diagnostics)
    }

    /// Waits until the apiserver no longer treats their CRDs as new, so that it delays none of the load's creates.
    pub async fn until_crds_are_old(&self) {
        if let Some(established) = self.established {
            sleep_until(established + NEW_CRD_AGE).await;
        }
    }

    /// Resolves when one exits, or lacks a permission. Cancel-safe.
    pub async fn died(&self) -> anyhow::Error {
        let mut ends: FuturesUnordered<_> = self.pods.iter().map(ControllerPod::ended).collect();
        tokio::select! { death = self.process_set.died() => death, Some(end) = ends.next() => end }
    }

    /// Fails if someone has deleted a controller's ServiceAccount. It then does no work, and may not even exit.
    pub async fn check_accounts(&self, admin: &Client) -> Result<()> {
        for (name, account) in &self.accounts {
            let found = admin.with_retry(Resource::accounts().get(&account.namespace, &account.name)).await;
            let is_gone = found.is_err_and(|failure| failure.is(StatusCode::NOT_FOUND));
            ensure!(!is_gone, "{name}'s ServiceAccount {account} was deleted during the trial");
        }
        Ok(())
    }

    /// A process writes its own log, and a pod's has to be fetched.
    pub async fn keep_logs(&self) {
        for pod in &self.pods {
            pod.keep_log().await;
        }
    }

    async fn start_process(
        &mut self,
        name: &str,
        controller: &Controller,
        binary: &Path,
        installer: &Installer<'_>,
    ) -> Result<Diagnostics> {
        let Installer { host, planned, .. } = installer;
        let own_files = ControllerFiles::create(self.dir.path(), name, &[])?;
        let (ports, held) = reserve_ports(name, controller)?;
        let origin = url(ports.get(WEBHOOK).copied().unwrap_or_default());
        let authority = BASE64_STANDARD.encode(&own_files.authority);
        let webhook = |path: &str| json!({ "url": format!("{origin}{path}"), "caBundle": authority });
        let token = installer.prepare(webhook).await.context(name.to_owned())?;
        own_files.write_kubeconfig(host.config, &planned.account, &token)?;
        self.process_set.audit.iter().for_each(|audit| audit.follow(name, &planned.account, controller.allow_denied));
        let sha256 = binaries::sha256(binary)?;
        sleep(PROPAGATION).await;

        let invocation = controller.invocation(&ports)?;
        let command = own_files.command(binary, planned, &invocation)?;
        drop(held);
        self.process_set.processes.push(Process::spawn(name, command, &host.logs.join(format!("{name}.log")))?);
        let source = planned.build.as_ref().map(|build| &build.source);
        self.records.push(record::Component {
            name: name.to_owned(),
            source: source.map_or_else(|| binary.display().to_string(), |_| "build".to_owned()),
            version: source.map(Source::version),
            commit: source.and_then(|source| source.commit.clone()),
            sha256: Some(sha256),
            flags: invocation.args,
            ..record::Component::default()
        });
        self.await_process(name, &ports, controller.health_path.as_deref()).await?;

        // kubebuilder's metrics are plain in older projects. In newer ones they are behind TLS, and behind a token
        // that the controller has the apiserver review.
        let token = host.reader.as_ref().unwrap_or(&token);
        let reach = async |role, path| match ports.get(role) {
            Some(&port) => self
                .process_set
                .ready(name, Port::plain(port).plain_or_secured(path, host.admin, async || Ok(Some(token.clone()))))
                .await
                .map(Some),
            None => Ok(None),
        };
        let metrics = reach(METRICS, "/metrics").await?;
        Ok(Diagnostics { pprof: reach(PPROF, "/debug/pprof/").await?.or_else(|| metrics.clone()), metrics })
    }

    async fn await_process(&self, name: &str, ports: &Ports, health_path: Option<&str>) -> Result<()> {
        let process_set = &self.process_set;
        if let Some(audit) = process_set.audit.as_ref().filter(|_| ports.is_empty()) {
            let asked = async {
                poll(async || audit.sent_by(name) > 0).await;
                Ok(())
            };
            return process_set.ready_when(name, ": it has sent the apiserver no request", asked).await;
        }
        for (role, &port) in ports.iter().filter(|(role, _)| [METRICS, HEALTH, WEBHOOK, PPROF].contains(&role.as_str()))
        {
            let lacking = format!(": nothing listens on its {role} port, {port}");
            process_set.ready_when(name, &lacking, readiness::listening(port)).await?;
        }
        let Some(health) = ports.get(HEALTH).copied().map(Port::plain) else { return Ok(()) };
        let lacking = format!(": {} on its health port does not answer 200", health_path.unwrap_or("/readyz"));
        process_set.ready_when(name, &lacking, healthy(&health, health_path)).await
    }
}

async fn healthy(health: &Port, path: Option<&str>) -> Result<()> {
    let is_healthy = async || match health.get(path.unwrap_or("/readyz")).await {
        Err(failure) if failure.is(StatusCode::NOT_FOUND) && path.is_none() => health.get("/healthz").await.is_ok(),
        answer => answer.is_ok(),
    };
    poll(is_healthy).await;
    Ok(())
}

async fn until_idle(audit: &Audit, name: &str) -> Result<()> {
    let started = Instant::now();
    let mut sent = None;
    while sent.replace(audit.sent_by(name)) != sent && started.elapsed() < IDLE_TIMEOUT {
        sleep(IDLE_AFTER).await;
    }
    Ok(())
}

/// The listeners keep others off the ports, and show that nobody else would answer on a fixed one.
fn reserve_ports(name: &str, controller: &Controller) -> Result<(Ports, Vec<TcpListener>)> {
    let reserve = |role: &String| {
        let wanted = controller.ports.get(role).copied().map_or(0, NonZeroU16::get);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted));
        let listener = listener.with_context(|| format!("{name} cannot have its {role} port, {wanted}"))?;
        Ok(((role.clone(), listener.local_addr()?.port()), listener))
    };
    controller.planned.ports.iter().map(reserve).collect()
}
