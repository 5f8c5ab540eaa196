//! Finds out, once, how each component of a cluster can be read.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    exposition::Wanted,
    prometheus::Prometheus,
    replicas::{Replicas, STARTED},
    scrape::{PROCESS_CPU, PROCESS_RSS, QUEUE_DEPTH},
    source::{Source, TIMEOUT},
};
use crate::{
    api::{
        call::METRICS_PATH,
        port::{self, Port},
        resource::Resource,
    },
    cluster::{controller::mint_token, named::NamedCluster},
    scenario::{
        component::{APISERVER, CONTROLLER_MANAGER, SCHEDULER},
        controller::manifests::Account,
        observed::Observed,
    },
};

/// Each with its port on a kubeadm cluster, and its path on EKS.
const CONTROL_PLANE: [(&str, u16, &str); 2] = [
    (CONTROLLER_MANAGER, 10257, "/apis/metrics.eks.amazonaws.com/v1/kcm/container/metrics"),
    (SCHEDULER, 10259, "/apis/metrics.eks.amazonaws.com/v1/ksh/container/metrics"),
];
/// An apiserver renews its identity Lease every 10 s, and a dead one's stays for an hour.
const IDENTITY_LIVES_FOR: SignedDuration = SignedDuration::from_secs(40);

#[derive(Default)]
pub struct Survey {
    pub sources: Vec<(String, Source)>,
    /// For the plan: where each component's metrics come from, and which it cannot give.
    pub lines: Vec<String>,
}

type Way = Result<(Source, String)>;

impl Survey {
    pub async fn take(
        cluster: &NamedCluster,
        observed: &IndexMap<String, Observed>,
        prometheus: Option<&Rc<Prometheus>>,
    ) -> Result<Self> {
        let mut survey = Self::default();
        for (name, port, path) in CONTROL_PLANE {
            let way =
                match probe(async { Ok((Source::Path(cluster.client.apart(), path), "EKS's metrics API".to_owned())) })
                    .await
                {
                    Ok(found) => Ok(found),
                    Err(_) => {
                        probe(forwarded(cluster, "kube-system", &format!("component=kube-{name}"), port, None)).await
                    }
                };
            survey.add(name, way, prometheus).await?;
        }
        survey.add(APISERVER, probe(apiserver(cluster)).await, prometheus).await?;
        for (name, Observed { namespace, selector, port, service_account }) in observed {
            let account = service_account.clone().map(|name| Account { namespace: namespace.clone(), name });
            survey
                .add(name, probe(forwarded(cluster, namespace, selector, port.get(), account)).await, prometheus)
                .await?;
        }
        Ok(survey)
    }

    async fn add(&mut self, name: &str, direct: Way, prometheus: Option<&Rc<Prometheus>>) -> Result<()> {
        let feed = match prometheus.filter(|_| direct.is_err()) {
            Some(server) => server.feed(name).await.context("cannot use --prometheus")?,
            None => None,
        };
        let way = match feed {
            Some(feed) => probe(async { Ok((Source::Prometheus(feed), "Prometheus, approximate".to_owned())) }).await,
            None => direct,
        };
        match way {
            Ok((source, how)) => {
                self.lines.push(format!("metrics of the {name}: from {how}"));
                self.sources.push((name.to_owned(), source));
            }
            Err(why) => {
                let other =
                    if prometheus.is_some() { "Prometheus has none either" } else { "--prometheus may have them" };
                self.lines.push(format!("metrics of the {name}: none, so no CPU, memory or queues ({why:#}); {other}"));
            }
        }
        Ok(())
    }
}

/// Reads it once, and adds what it lacks to its description.
async fn probe(way: impl Future<Output = Way>) -> Way {
    let usual = [(PROCESS_CPU, "CPU"), (PROCESS_RSS, "memory"), (QUEUE_DEPTH, "queues")];
    let read = async {
        let (source, how) = way.await?;
        let wanted: Wanted =
            usual.iter().map(|(name, _)| *name).chain([STARTED]).map(|name| (name.to_owned(), None)).collect();
        let scrapes = source.read(&wanted).await?;
        let absent = usual.iter().filter(|(name, _)| !scrapes.iter().any(|scrape| scrape.readings.contains_key(*name)));
        let lacking = absent.map(|(_, word)| *word).collect::<Vec<_>>().join(" or ");
        Ok((source, if lacking.is_empty() { how } else { format!("{how}; it gives no {lacking}") }))
    };
    tokio::time::timeout(TIMEOUT * 2, read).await.context("no answer")?
}

async fn apiserver(cluster: &NamedCluster) -> Way {
    let client = &cluster.client;
    let identities = Resource::leases()
        .list("kube-system")
        .query("labelSelector", "apiserver.kubernetes.io/identity=kube-apiserver");
    // Without the right to read them, only the connections can tell.
    let leases: Value = client.read(identities).await.unwrap_or_default();
    let oldest = Timestamp::now() + client.clock_offset().await? - IDENTITY_LIVES_FOR;
    let is_live =
        |lease: &&Value| lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok()) > Some(oldest);
    let replicas =
        Replicas::find(client, leases["items"].as_array().into_iter().flatten().filter(is_live).count()).await?;
    let how = match (replicas.count(), replicas.unseen()) {
        (1, 0) => METRICS_PATH.to_owned(),
        (count, 0) => format!("{METRICS_PATH} of {count} replicas, added up"),
        (count, unseen) => {
            format!("{METRICS_PATH} of {count} of its {} replicas, so no request counts", count + unseen)
        }
    };
    Ok((Source::Replicas(replicas.into()), how))
}

async fn forwarded(
    cluster: &NamedCluster,
    namespace: &str,
    selector: &str,
    port: u16,
    account: Option<Account>,
) -> Way {
    let running = Resource::pods()
        .list(namespace)
        .query("labelSelector", selector)
        .query("fieldSelector", "status.phase=Running");
    let pods: Value = cluster.client.read(running).await.context("its pods cannot be listed")?;
    let Some(pods) = pods["items"].as_array().filter(|pods| !pods.is_empty()) else {
        bail!("it has no pod in {namespace}")
    };
    ensure!(pods.len() <= 20, "{selector} selects {} pods, and the limit is 20", pods.len());
    let token = match account {
        Some(account) => Some(mint_token(&cluster.client, &account).await?),
        None => None,
    };
    let (forwarder, mut ports) = (port::forwarder(&cluster.config, &cluster.client)?, Vec::new());
    for name in pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str()) {
        let port = Port::forwarded(forwarder.clone(), namespace, name, port);
        ports.push(port.plain_or_secured(METRICS_PATH, &cluster.config, token.as_deref()).await?);
    }
    Ok((Source::Ports(ports), format!("{} pod(s), by port-forward", pods.len())))
}
