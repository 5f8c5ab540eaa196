//! What a controller sees of the world, in place of a pod: a folder of its own, and an environment.
//!
//! It inherits nothing but `PATH`, so that it cannot find the user's own clusters or cloud credentials by accident.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use indexmap::IndexMap;

use crate::{
    cluster::local::{credentials, write_private},
    scenario::controller::{Invocation, Planned},
};

/// Where controller-runtime looks, under `TMPDIR`.
const CERT_DIR: &str = "k8s-webhook-server/serving-certs";
const CERTIFICATES: credentials::TlsFiles =
    credentials::TlsFiles { authority: "ca.crt", certificate: "tls.crt", key: "tls.key" };

pub struct Home {
    dir: PathBuf,
    /// The certificate that signed its own, in PEM.
    pub authority: String,
}

impl Home {
    pub fn create(private_dir: &Path, name: &str) -> Result<Self> {
        let dir = private_dir.join("controllers").join(name);
        [".kube", CERT_DIR].iter().try_for_each(|folder| fs::create_dir_all(dir.join(folder)))?;
        Ok(Self { authority: credentials::write_tls(&dir.join(CERT_DIR), &CERTIFICATES, name)?, dir })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join(".kube/config")
    }

    /// Writes its files too.
    pub fn command(&self, planned: &Planned, invocation: &Invocation) -> Result<Command> {
        let shown = |path: &Path| path.display().to_string();
        let ours = [
            ("PATH", env::var("PATH").unwrap_or_default()),
            ("HOME", shown(&self.dir)),
            ("TMPDIR", shown(&self.dir)),
            ("KUBECONFIG", shown(&self.kubeconfig())),
            ("CERT_DIR", shown(&self.dir.join(CERT_DIR))),
            ("POD_NAMESPACE", planned.account.namespace.clone()),
        ];
        let mut variables: IndexMap<&str, String> = ours.into();
        for (name, value) in &invocation.env {
            variables.insert(name, substitute(value, &variables));
        }
        for (name, text) in &invocation.files {
            write_private(&self.dir.join(name), substitute(text, &variables))?;
        }
        let mut command = Command::new(&planned.binary);
        command.args(invocation.args.iter().map(|arg| substitute(arg, &variables)));
        command.current_dir(&planned.folder).env_clear().envs(variables);
        Ok(command)
    }
}

/// Fills in `$(NAME)`. As in a pod's spec, an unknown name stays as it is.
fn substitute(text: &str, variables: &IndexMap<&str, String>) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}
