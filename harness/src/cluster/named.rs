//! A cluster that the user points at, which planebench did not create and must not harm.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::local::{PrivateDir, write_private};
use crate::{
    api::{
        call::Call,
        client::Client,
        endpoint::{Endpoint, read_kubeconfig},
    },
    results::record,
    scenario::component::APISERVER,
};

pub struct NamedCluster {
    pub endpoint: Rc<Endpoint>,
    /// The files that a program's `KUBECONFIG` must list to reach the same cluster.
    kubeconfigs: Vec<PathBuf>,
    _context_file: Option<PrivateDir>,
}

impl NamedCluster {
    /// Reads the kubeconfig, and sends nothing.
    pub async fn read(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let endpoint = Rc::new(Endpoint::new(&read_kubeconfig(file, context).await?)?);
        let own = std::env::var_os("KUBECONFIG").map(|list| std::env::split_paths(&list).collect());
        let usual = || std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect();
        let files: Vec<PathBuf> = file.map(|file| vec![file.to_owned()]).or(own).unwrap_or_else(usual);
        let mut kubeconfigs: Vec<_> = files.iter().filter_map(|file| std::path::absolute(file).ok()).collect();
        // The first file that names a current context decides, so no credential has to be copied.
        let mut context_file = None;
        if let Some(context) = context {
            let path = context_file.insert(PrivateDir::create()?).path().join("context.yaml");
            write_private(
                &path,
                json!({ "apiVersion": "v1", "kind": "Config", "current-context": context }).to_string(),
            )?;
            kubeconfigs.insert(0, path);
        }
        Ok(Self { endpoint, kubeconfigs, _context_file: context_file })
    }

    /// Without any password that the URL may hold.
    pub fn address(&self) -> String {
        let authority = self.endpoint.url().authority().map(http::uri::Authority::as_str).unwrap_or_default();
        format!("https://{}", authority.rsplit('@').next().unwrap_or_default())
    }

    pub fn kubeconfig(&self) -> Result<OsString> {
        Ok(std::env::join_paths(&self.kubeconfigs)?)
    }

    pub async fn describe(&self, client: &Client) -> Result<record::Component> {
        let answer =
            client.insist(Call::path("/version")).await.with_context(|| format!("cannot reach {}", self.address()))?;
        let version = serde_json::from_slice::<Value>(&answer)?["gitVersion"]
            .as_str()
            .map(|version| version.trim_start_matches('v').to_owned());
        Ok(record::Component {
            name: APISERVER.to_owned(),
            version,
            source: "cluster".to_owned(),
            ..Default::default()
        })
    }
}
