//! Which build of each control-plane component a trial runs, and how it is configured.

use std::{fmt, path::PathBuf};

use indexmap::IndexMap;
use semver::Version;
use serde::Serialize;

pub const ETCD: &str = "etcd";
pub const APISERVER: &str = "apiserver";
pub const CONTROLLER_MANAGER: &str = "controller-manager";
pub const SCHEDULER: &str = "scheduler";
/// The name under which planebench reports on itself.
pub const HARNESS: &str = "harness";

/// The Kubernetes version of a scenario that names none.
pub const DEFAULT_KUBERNETES: Version = Version::new(1, 34, 3);
pub const DEFAULT_ETCD: Version = Version::new(3, 4, 16);

/// Where a component's binary comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Build {
    Release(Version),
    /// An absolute path.
    Binary(PathBuf),
    /// An absolute path: a folder that holds `kube-apiserver` and its siblings, or a built Kubernetes checkout.
    Folder(PathBuf),
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(version) => version.fmt(f),
            Self::Binary(path) | Self::Folder(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Component {
    pub build: Build,
    /// Names carry no leading dashes. These win over planebench's own flags.
    pub flags: IndexMap<String, String>,
    pub env: IndexMap<String, String>,
}

impl From<Build> for Component {
    fn from(build: Build) -> Self {
        Self { build, flags: IndexMap::new(), env: IndexMap::new() }
    }
}

/// One variant's control plane. A component that is `None` is not started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct ControlPlane {
    pub etcd: Component,
    pub apiserver: Component,
    pub controller_manager: Option<Component>,
    pub scheduler: Option<Component>,
}

impl ControlPlane {
    /// The components that run, by name, in the order in which they start.
    pub fn components(&self) -> impl Iterator<Item = (&'static str, &Component)> {
        [
            (ETCD, Some(&self.etcd)),
            (APISERVER, Some(&self.apiserver)),
            (CONTROLLER_MANAGER, self.controller_manager.as_ref()),
            (SCHEDULER, self.scheduler.as_ref()),
        ]
        .into_iter()
        .filter_map(|(name, component)| Some((name, component?)))
    }
}
