//! Runs a scenario's controller beside a local control plane, as its own ServiceAccount.

mod home;
mod install;

use std::{
    net::{Ipv4Addr, TcpListener},
    num::NonZeroU16,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use tokio::time::{Instant, sleep};

use self::{home::Home, install::Installer};
use super::{Audit, LocalPlane, Port, client::poll, credentials, readiness, url};
use crate::{
    api::{client::Client, resource::Discovery},
    cluster::{binaries, process::Process},
    results::record,
    scenario::{
        component::APISERVER,
        controller::{Controller, HEALTH, METRICS, PPROF, Ports, WEBHOOK, manifests::redirect_webhooks},
    },
};

/// The apiserver's authorizer and admission learn of new roles and webhooks through watches of their own.
const PROPAGATION: Duration = Duration::from_millis(250);
/// A controller reports ready before it has filled its caches. It has done so when it sends nothing for this long.
const LULL: Duration = Duration::from_millis(400);
/// One that polls has no lull.
const LULL_PATIENCE: Duration = Duration::from_secs(5);

/// Where a controller can be read, if it has the ports.
pub struct Diagnostics {
    pub metrics: Option<Port>,
    pub pprof: Option<Port>,
}

impl LocalPlane {
    /// Installs its manifests, starts it, and returns once it is ready. Cancel-safe.
    pub async fn start_controller(
        &mut self,
        name: &str,
        controller: &Controller,
        admin: &Client,
        logs: &Path,
    ) -> Result<Diagnostics> {
        let (planned, audit) = (&controller.planned, self.audit().context("a controller needs the audit log")?);
        let (ports, held) = reserve_ports(name, controller)?;
        let home = Home::create(self.dir.path(), name)?;
        let installer = Installer { admin, account: &planned.account, discovery: Discovery::default() };
        let mut objects = planned.manifests.before_start.clone();
        if let Some(&port) = ports.get(WEBHOOK) {
            let authority = BASE64_STANDARD.encode(&home.authority);
            for object in &mut objects {
                redirect_webhooks(object, &url(port), &authority);
            }
        }
        installer.install(&objects).await.context(name.to_owned())?;
        let (server, token) = (url(self.ports[APISERVER]), installer.token().await.context(name.to_owned())?);
        credentials::write_kubeconfig(self.dir.path(), &home.kubeconfig(), &server, &planned.account, &token)?;
        audit.follow(name, &planned.account, controller.allow_denied);
        let sha256 = binaries::sha256(&planned.binary)?;
        sleep(PROPAGATION).await;

        let invocation = controller.invocation(&ports)?;
        let command = home.command(planned, &invocation)?;
        drop(held);
        self.processes.push(Process::spawn(name, command, &logs.join(format!("{name}.log")))?);
        self.records.push(record::Component {
            name: name.to_owned(),
            version: None,
            source: planned.binary.display().to_string(),
            sha256: Some(sha256),
            flags: invocation.args,
            profiled: Vec::new(),
        });
        self.await_controller(name, &ports, &audit).await?;
        installer.install(&planned.manifests.once_ready).await.context(name.to_owned())?;
        self.ready(name, lull(&audit, name)).await?;

        let metrics = self.reach(name, ports.get(METRICS), "/metrics").await?;
        let pprof = self.reach(name, ports.get(PPROF), "/debug/pprof/").await?.or_else(|| metrics.clone());
        Ok(Diagnostics { metrics, pprof })
    }

    async fn await_controller(&self, name: &str, ports: &Ports, audit: &Audit) -> Result<()> {
        if ports.is_empty() {
            let asked = async {
                poll(async || audit.sent_by(name) > 0).await;
                Ok(())
            };
            return self.ready_when(name, ": it has sent the apiserver no request", asked).await;
        }
        for (role, &port) in ports.iter().filter(|(role, _)| [METRICS, HEALTH, WEBHOOK, PPROF].contains(&role.as_str()))
        {
            let lacking = format!(": nothing listens on its {role} port, {port}");
            self.ready_when(name, &lacking, readiness::listening(port)).await?;
        }
        let Some(health) = ports.get(HEALTH).copied().map(Port::plain) else { return Ok(()) };
        let is_healthy = async || match health.get("/readyz").await {
            Err(failure) if failure.is(StatusCode::NOT_FOUND) => health.get("/healthz").await.is_ok(),
            answer => answer.is_ok(),
        };
        let healthy = async {
            poll(is_healthy).await;
            Ok(())
        };
        self.ready_when(name, ": /readyz on its health port does not answer 200", healthy).await
    }

    /// kubebuilder's metrics are plain in older projects. In newer ones they are behind TLS, with a certificate that
    /// the controller signs itself, and behind a token that it has the apiserver review.
    async fn reach(&self, name: &str, port: Option<&u16>, path: &str) -> Result<Option<Port>> {
        let Some(&number) = port else { return Ok(None) };
        let (plain, secure) = (Port::plain(number), self.port_as_admin(number, false).await?);
        let mut chosen = None;
        let probe = async {
            chosen = Some(match plain.get(path).await {
                Ok(_) => plain,
                Err(failure) => {
                    let failed =
                        || format!("GET {path} on port {number} failed in plain HTTP ({failure}) and with TLS");
                    secure.get(path).await.with_context(failed).map(|_| secure)?
                }
            });
            Ok(())
        };
        self.ready(name, probe).await?;
        Ok(chosen)
    }
}

async fn lull(audit: &Audit, name: &str) -> Result<()> {
    let (started, mut sent) = (Instant::now(), None);
    while sent.replace(audit.sent_by(name)) != sent && started.elapsed() < LULL_PATIENCE {
        sleep(LULL).await;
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
