//! Which build of each control-plane component a trial runs, and how it is configured.

pub mod etcd;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use semver::Version;
use serde::Serialize;

/// The key that stands for the apiserver, the controller-manager and the scheduler together.
pub const KUBERNETES: &str = "kubernetes";
const NODE_IMAGE: &str = "kubernetes.image";
const FSYNC: &str = "etcd.fsync";
const NO_FSYNC_FLAG: &str = "unsafe-no-fsync";
pub const ETCD: &str = "etcd";
pub const APISERVER: &str = "apiserver";
pub const CONTROLLER_MANAGER: &str = "controller-manager";
pub const SCHEDULER: &str = "scheduler";
/// The name under which planebench reports on itself.
pub const HARNESS: &str = "harness";

/// The Kubernetes version of a scenario that names none.
pub const DEFAULT_KUBERNETES: Version = Version::new(1, 34, 3);

pub const NO_LOCAL_IMAGE: &str = "an image needs --provider kind; on a local control plane, give a version or a path";

/// Where a component's binary comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Build {
    Release(Version),
    /// The etcd that kubeadm would install, which nobody named. Another stands in for it if it cannot be had.
    Paired(Version),
    /// An absolute path.
    Binary(PathBuf),
    /// An absolute path: a folder that holds `kube-apiserver` and its siblings, or a built Kubernetes checkout.
    Folder(PathBuf),
    /// A container image, which only kind can run.
    Image(String),
}

/// An image's name goes into commands and manifests, so it may hold only what a reference can.
pub fn check_image(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    ensure!(
        is_plain && name.starts_with(char::is_alphanumeric),
        "`{name}` is not an image; write one as in team/name:tag"
    );
    Ok(name.to_owned())
}

impl Build {
    /// A version, or else a path from `base`, which `at_path` says how to read.
    pub fn parse(value: &str, base: &Path, at_path: fn(PathBuf) -> Self) -> Result<Self> {
        let digits = value.strip_prefix('v').unwrap_or(value);
        if let Ok(version) = Version::parse(digits) {
            return Ok(Self::Release(version));
        }
        ensure!(
            !digits.chars().all(|c| c.is_ascii_digit() || c == '.'),
            "`{value}` is neither a whole version nor a path; write one such as 1.34.3 or ./build"
        );
        Ok(at_path(std::path::absolute(base.join(value))?))
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(version) | Self::Paired(version) => version.fmt(f),
            Self::Binary(path) | Self::Folder(path) => path.display().fmt(f),
            Self::Image(image) => image.fmt(f),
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

impl Component {
    /// Sets `flags.FLAG` or `env.NAME`, or the build when there is no `setting`.
    pub fn set(&mut self, setting: Option<&str>, value: &str, base: &Path) -> Result<()> {
        match setting.map(|setting| setting.split_once('.').unwrap_or((setting, ""))) {
            None => self.build = Build::parse(value, base, Build::Binary)?,
            Some(("flags", flag)) if !flag.is_empty() => {
                self.flags.insert(flag.trim_start_matches('-').to_owned(), value.to_owned());
            }
            Some(("env", name)) if !name.is_empty() => {
                self.env.insert(name.to_owned(), value.to_owned());
            }
            Some(("image", "")) => self.build = Build::Image(check_image(value)?),
            Some(_) => bail!("a component's name may be followed by `.flags.FLAG`, `.env.NAME` or `.image` only"),
        }
        Ok(())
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
    /// Whether requests are counted from the audit log.
    pub audit: bool,
    /// kind's node image, in place of the one for the apiserver's version.
    pub node_image: Option<String>,
}

impl ControlPlane {
    /// All four components, with the Kubernetes ones from one build.
    pub fn new(kubernetes: Build) -> Self {
        let version = if let Build::Release(version) = &kubernetes { version } else { &DEFAULT_KUBERNETES };
        Self {
            etcd: Build::Paired(etcd::paired_with(version)).into(),
            apiserver: kubernetes.clone().into(),
            controller_manager: Some(kubernetes.clone().into()),
            scheduler: Some(kubernetes.into()),
            audit: false,
            node_image: None,
        }
    }

    /// Applies one variant key. `kubernetes` replaces three builds, so it goes before the components' own keys.
    pub fn set(&mut self, key: &str, value: &str, base: &Path) -> Result<()> {
        if key == NODE_IMAGE {
            self.node_image = Some(check_image(value)?);
            return Ok(());
        }
        if key == FSYNC {
            let syncs: bool = value.parse().ok().context("it is true or false")?;
            self.etcd.flags.shift_remove(NO_FSYNC_FLAG);
            self.etcd.flags.extend((!syncs).then(|| (NO_FSYNC_FLAG.to_owned(), "true".to_owned())));
            return Ok(());
        }
        if key == KUBERNETES {
            let build = Build::parse(value, base, Build::Folder)?;
            let components = [Some(&mut self.apiserver), self.controller_manager.as_mut(), self.scheduler.as_mut()];
            components.into_iter().flatten().for_each(|component| component.build = build.clone());
            return Ok(());
        }
        let (name, setting) = key.split_once('.').map_or((key, None), |(name, setting)| (name, Some(setting)));
        let component = match name {
            ETCD => Some(&mut self.etcd),
            APISERVER => Some(&mut self.apiserver),
            CONTROLLER_MANAGER => self.controller_manager.as_mut(),
            SCHEDULER => self.scheduler.as_mut(),
            _ => bail!(
                "`{name}` is not a component; a key starts with kubernetes, params, {ETCD}, {APISERVER}, \
                 {CONTROLLER_MANAGER}, {SCHEDULER} or the name of one of the scenario's controllers"
            ),
        };
        component.with_context(|| format!("the {name} does not run here"))?.set(setting, value, base)
    }

    /// Whether a flag or a variable names a feature that needs an etcd which reports a watch's progress.
    pub fn sets_watch_cache_gates(&self) -> bool {
        let settings = self.components().flat_map(|(_, component)| component.flags.iter().chain(&component.env));
        let mut texts = settings.flat_map(|(name, value)| [name, value]);
        texts.any(|text| text.contains("WatchList") || text.contains("ConsistentListFromCache"))
    }

    /// Whether etcd waits for the disk before it answers a write.
    pub fn fsyncs(&self) -> bool {
        self.etcd.flags.get(NO_FSYNC_FLAG).is_none_or(|value| value == "false")
    }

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

/// The name of the simulator's metrics.
pub const SIMULATOR: &str = "simulator";
/// The name of the machine's own series.
pub const HOST: &str = "host";
/// The components of a control plane, in the order in which they start.
pub const COMPONENTS: [&str; 4] = [ETCD, APISERVER, CONTROLLER_MANAGER, SCHEDULER];
/// The sources of series that every trial has, whose names no controller or workload can take.
pub const OWN_SOURCES: [&str; 7] = [HARNESS, HOST, SIMULATOR, ETCD, APISERVER, CONTROLLER_MANAGER, SCHEDULER];
