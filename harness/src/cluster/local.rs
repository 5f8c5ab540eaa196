//! A control plane of child processes on loopback, fresh for each trial.

mod audit;
mod client;
mod controller;
mod credentials;
pub(super) mod flags;
mod port;
mod private_dir;
mod readiness;

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::{OptionFuture, select_all};
use indexmap::IndexMap;
use rustls::pki_types::{CertificateDer, pem::PemObject};

pub use self::{
    audit::Audit,
    credentials::{LOAD_GROUP, LOAD_USER},
    port::Port,
    private_dir::{PrivateDir, write_private},
};
use self::{client::Client, credentials::STORAGE, flags::Wiring};
use super::{binaries::Binaries, process::Process};
use crate::{
    api::endpoint::read_kubeconfig,
    results::record,
    scenario::component::{APISERVER, CONTROLLER_MANAGER, Component, ControlPlane, ETCD, SCHEDULER},
};

/// Another process can take a port between our choosing it and a component's binding it.
const PORT_ATTEMPTS: usize = 5;
/// How long each component has to become ready, unless `PLANEBENCH_START_TIMEOUT` gives other seconds.
const START_TIMEOUT: Duration = Duration::from_mins(1);

/// Dropping it kills the components, then removes their data and credentials.
pub struct LocalPlane {
    processes: Vec<Process>,
    records: Vec<record::Component>,
    ports: IndexMap<&'static str, u16>,
    admin_kubeconfig: PathBuf,
    load_kubeconfig: PathBuf,
    /// With the end of its pipe that keeps it open.
    audit: Option<(Audit, File)>,
    dir: PrivateDir,
}

/// What every step of a start needs.
struct Launch<'a> {
    plane: &'a ControlPlane,
    binaries: &'a Binaries,
    logs: &'a Path,
}

impl Launch<'_> {
    fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    fn lost_a_port(&self) -> bool {
        let mut logs = self.plane.components().filter_map(|(name, _)| fs::read_to_string(self.log(name)).ok());
        logs.any(|log| log.contains("bind: address already in use"))
    }
}

impl LocalPlane {
    /// Returns once the controllers act and the scheduler schedules. Cancel-safe.
    pub async fn start(plane: &ControlPlane, binaries: &Binaries, logs: &Path) -> Result<Self> {
        fs::create_dir_all(logs).with_context(|| format!("cannot create {}", logs.display()))?;
        let launch = Launch { plane, binaries, logs };
        let mut attempt = 1;
        loop {
            match Self::attempt(&launch).await {
                Err(_) if attempt < PORT_ATTEMPTS && launch.lost_a_port() => attempt += 1,
                outcome => {
                    // Lets the dropped clients' tasks close their connections.
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    return outcome;
                }
            }
        }
    }

    /// In `system:masters`, which priority and fairness exempts. Its context `load` is the ordinary user.
    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// An ordinary user who is bound to `cluster-admin`.
    pub fn load_kubeconfig(&self) -> &Path {
        &self.load_kubeconfig
    }

    /// Only the user can enter it, and it goes with the control plane.
    pub fn private_dir(&self) -> &Path {
        self.dir.path()
    }

    /// Where the controller-manager or the scheduler serves `/metrics` and `/debug/pprof` to the admin.
    pub fn metrics_url(&self, component: &str) -> Option<String> {
        self.ports.get(component).filter(|_| matches!(component, CONTROLLER_MANAGER | SCHEDULER)).copied().map(url)
    }

    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    pub fn records(&self) -> Vec<record::Component> {
        self.records.clone()
    }

    pub fn audit(&self) -> Option<Audit> {
        self.audit.as_ref().map(|(audit, _)| audit.clone())
    }

    /// Where each of its own four components serves `/debug/pprof`.
    pub async fn pprof_ports(&self) -> Result<IndexMap<String, Port>> {
        let mut ports = IndexMap::new();
        for (&name, &number) in &self.ports {
            let port = if name == ETCD { self.etcd_port()? } else { self.port_as_admin(number, true).await? };
            ports.insert(name.to_owned(), port);
        }
        Ok(ports)
    }

    async fn port_as_admin(&self, number: u16, verify: bool) -> Result<Port> {
        let mut config = read_kubeconfig(Some(&self.admin_kubeconfig), None).await?;
        config.accept_invalid_certs = !verify;
        Port::secure(number, &config, Some(&credentials::admin_token(self.dir.path())?))
    }

    fn etcd_port(&self) -> Result<Port> {
        let file = |name| self.dir.path().join(name);
        let mut config = kube::Config::new(url(self.ports[ETCD]).parse()?);
        config.root_cert = Some(vec![CertificateDer::from_pem_file(file(STORAGE.authority))?.to_vec()]);
        config.auth_info.client_certificate = Some(file(STORAGE.certificate).display().to_string());
        config.auth_info.client_key = Some(file(STORAGE.key).display().to_string());
        Port::secure(self.ports[ETCD], &config, None)
    }

    /// Resolves when any component exits, or a controller is denied a request. Cancel-safe.
    pub async fn died(&self) -> anyhow::Error {
        let exits = select_all(self.processes.iter().map(|process| Box::pin(process.exited())));
        tokio::select! {
            // A denial explains the exit that it causes.
            biased;
            Some(denial) = OptionFuture::from(self.audit.as_ref().map(|(audit, _)| audit.denial())) => denial,
            (status, index, _) = exits => self.processes[index].failure(&format!("exited ({status})")),
        }
    }

    async fn attempt(launch: &Launch<'_>) -> Result<Self> {
        let plane = launch.plane;
        for (name, _) in plane.components() {
            let _ = fs::remove_file(launch.log(name));
        }
        let dir = PrivateDir::create()?;
        let (ports, etcd_peer) = free_ports(plane)?;
        credentials::write(dir.path(), &url(ports[APISERVER]))?;
        let mut local = Self {
            processes: Vec::new(),
            records: Vec::new(),
            ports,
            admin_kubeconfig: credentials::kubeconfig_path(dir.path(), credentials::ADMIN),
            load_kubeconfig: credentials::kubeconfig_path(dir.path(), credentials::LOAD),
            audit: plane.audit.then(|| Audit::start(dir.path())).transpose()?,
            dir,
        };
        let spawn = |local: &mut Self, name, component| local.spawn(launch, name, component, etcd_peer);

        spawn(&mut local, ETCD, &plane.etcd)?;
        local.ready(ETCD, readiness::listening(local.ports[ETCD])).await?;
        spawn(&mut local, APISERVER, &plane.apiserver)?;
        let api = local.client(APISERVER).await?;
        local.ready(APISERVER, readiness::apiserver(&api, plane)).await?;

        for (name, component) in plane.components().filter(|(name, _)| !matches!(*name, ETCD | APISERVER)) {
            spawn(&mut local, name, component)?;
        }
        if plane.scheduler.is_some() {
            let own = local.client(SCHEDULER).await?;
            local.ready(SCHEDULER, readiness::scheduler(&api, &own)).await?;
        }
        if let Some(component) = &plane.controller_manager {
            let own = local.client(CONTROLLER_MANAGER).await?;
            local.ready(CONTROLLER_MANAGER, readiness::controller_manager(&api, &own, component)).await?;
        }
        Ok(local)
    }

    fn spawn(&mut self, launch: &Launch, name: &'static str, component: &Component, etcd_peer: u16) -> Result<()> {
        let binary = launch.binaries.get(name).with_context(|| format!("no binary was fetched for {name}"))?;
        let wiring = Wiring { dir: self.dir.path(), ports: &self.ports, etcd_peer };
        let mut flags = flags::command_line(name, component, binary, &wiring);
        if name == APISERVER && self.audit.is_some() {
            flags.extend(audit::flags(self.dir.path()));
        }
        let mut command = Command::new(&binary.path);
        command.args(&flags);
        flags::set_environment(&mut command, name, component);
        self.processes.push(Process::spawn(name, command, &launch.log(name))?);
        self.records.push(record::Component {
            name: name.to_owned(),
            version: binary.version.as_ref().map(ToString::to_string),
            source: binary.source.clone(),
            sha256: Some(binary.sha256.clone()),
            flags,
            profiled: Vec::new(),
        });
        Ok(())
    }

    async fn client(&self, component: &str) -> Result<Client> {
        Client::new(&self.admin_kubeconfig, &url(self.ports[component])).await
    }

    async fn ready(&self, name: &str, probe: impl Future<Output = Result<()>>) -> Result<()> {
        self.ready_when(name, "", probe).await
    }

    /// Waits for `probe`, unless a component exits or time runs out first. `lacking` ends the latter's sentence.
    async fn ready_when(&self, name: &str, lacking: &str, probe: impl Future<Output = Result<()>>) -> Result<()> {
        let seconds = env::var("PLANEBENCH_START_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
        let patience = seconds.map_or(START_TIMEOUT, Duration::from_secs);
        let problem = tokio::select! {
            biased;
            error = self.died() => return Err(error),
            outcome = tokio::time::timeout(patience, probe) => match outcome {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => format!("did not become ready: {error:#}"),
                Err(_) => format!("was not ready after {} s{lacking}", patience.as_secs()),
            },
        };
        // A request that fails because a component is dying should be reported as that death.
        if let Ok(error) = tokio::time::timeout(Duration::from_millis(200), self.died()).await {
            return Err(error);
        }
        let process = self.processes.iter().find(|process| process.name() == name);
        Err(process.with_context(|| format!("{name} was not started"))?.failure(&problem))
    }
}

impl Drop for LocalPlane {
    fn drop(&mut self) {
        // Clients before their servers, so that no log ends in connection errors.
        while self.processes.pop().is_some() {}
    }
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// A port for each component, and etcd's peer port.
fn free_ports(plane: &ControlPlane) -> Result<(IndexMap<&'static str, u16>, u16)> {
    // Held until all are chosen, so that they differ.
    let mut held = Vec::new();
    let mut choose = || -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
        let port = listener.local_addr()?.port();
        held.push(listener);
        Ok(port)
    };
    let ports = plane.components().map(|(name, _)| Ok((name, choose()?))).collect::<Result<_>>()?;
    Ok((ports, choose()?))
}
