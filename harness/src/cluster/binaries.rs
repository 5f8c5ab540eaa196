//! Turns each component's build into a binary on disk: the user's own, or a release fetched into the cache.

mod cache;
mod conda;
mod package;
mod program;
mod release;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use semver::Version;

use self::{cache::Cache, package::Package};
pub use self::{
    package::Download,
    program::{check_executable, sha256},
};
use super::local::flags;
use crate::{
    exit::bad_input,
    scenario::component::{APISERVER, Build, CONTROLLER_MANAGER, ControlPlane, NO_LOCAL_IMAGE, SCHEDULER},
};

#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// `None` for a development build that reports no usable version.
    pub version: Option<Version>,
    /// `conda-forge`, `release`, or the path of the user's own build.
    pub source: String,
    pub sha256: String,
}

impl Binary {
    /// Asks the program itself, for when its version cannot tell.
    pub fn accepts(&self, flag: &str) -> bool {
        program::output(&self.path, &["--version", flag]).is_ok_and(|output| output.is_some())
    }
}

/// The binary of each component of one control plane.
#[derive(Clone, Debug)]
pub struct Binaries(IndexMap<&'static str, Binary>);

impl Binaries {
    pub fn get(&self, component: &str) -> Option<&Binary> {
        self.0.get(component)
    }
}

/// What can be known of a build without the network.
enum Located {
    Release(Download),
    Own { path: PathBuf, version: Option<Version> },
}

impl Located {
    fn version(&self) -> Option<&Version> {
        match self {
            Self::Release(download) => Some(&download.version),
            Self::Own { version, .. } => version.as_ref(),
        }
    }
}

/// Checks that the control plane can be started, and lists what is not cached yet. Uses no network.
pub fn inspect(plane: &ControlPlane) -> Result<Vec<Download>> {
    let cache = Cache::locate()?;
    let mut downloads = Vec::new();
    for located in locate(plane)?.into_values() {
        if let Located::Release(download) = located
            && !cache.holds(&download)
            && !downloads.contains(&download)
        {
            downloads.push(download);
        }
    }
    Ok(downloads)
}

/// Checks as [`inspect`] does, and fetches what is missing. `progress` gets a line before each wait.
pub fn fetch(plane: &ControlPlane, progress: &dyn Fn(&str)) -> Result<Binaries> {
    let cache = Cache::locate()?;
    let binary = |name, located| match located {
        Located::Release(download) => cache.binary(&download, package::program_of(name), progress),
        Located::Own { path, version } => {
            Ok(Binary { sha256: program::sha256(&path)?, source: path.display().to_string(), path, version })
        }
    };
    let binaries = locate(plane)?.into_iter().map(|(name, located)| Ok((name, binary(name, located).context(name)?)));
    binaries.collect::<Result<_>>().map(Binaries)
}

/// The cached `kubectl` of this version, fetched if need be.
pub fn kubectl(version: &Version, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let download = Download { package: Package::Kubectl, version: version.clone() };
    Ok(Cache::locate()?.binary(&download, "kubectl", progress)?.path)
}

fn locate(plane: &ControlPlane) -> Result<IndexMap<&'static str, Located>> {
    if plane.node_image.is_some() {
        return Err(bad_input(anyhow!(NO_LOCAL_IMAGE)));
    }
    let mut all = IndexMap::new();
    for (name, component) in plane.components() {
        flags::refuse_reserved(name, component).map_err(bad_input)?;
        all.insert(name, locate_one(name, &component.build).context(name).map_err(bad_input)?);
    }
    let own_audit = plane.apiserver.flags.keys().find(|flag| plane.audit && flag.starts_with("audit"));
    if let Some(flag) = own_audit {
        return Err(bad_input(anyhow!("apiserver.flags.{flag} cannot be set while planebench reads the audit log")));
    }
    let version = |name| all.get(name).and_then(Located::version);
    for name in [CONTROLLER_MANAGER, SCHEDULER] {
        if let (Some(own), Some(apiserver)) = (version(name), version(APISERVER)) {
            check_skew(name, own, apiserver).map_err(bad_input)?;
        }
    }
    Ok(all)
}

fn locate_one(name: &str, build: &Build) -> Result<Located> {
    let path = match build {
        Build::Release(version) => {
            return Ok(Located::Release(Download { package: Package::of(name), version: version.clone() }));
        }
        Build::Image(_) => return Err(anyhow!(NO_LOCAL_IMAGE)),
        Build::Binary(path) => path.clone(),
        Build::Folder(folder) => program::find_in(folder, package::program_of(name))?,
    };
    program::check_executable(&path)?;
    Ok(Located::Own { version: program::version(&path)?, path })
}

/// <https://kubernetes.io/releases/version-skew-policy/>
pub(super) fn check_skew(name: &str, own: &Version, apiserver: &Version) -> Result<()> {
    let (major, newest, oldest) = (apiserver.major, apiserver.minor, apiserver.minor.saturating_sub(1));
    if own.major == major && (oldest..=newest).contains(&own.minor) {
        return Ok(());
    }
    Err(anyhow!(
        "{name} {own} cannot run against apiserver {apiserver}: the version skew policy allows the apiserver's minor \
         version or the one before. Use {name} {major}.{oldest} or {major}.{newest}, or change the apiserver's version"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_allows_the_same_minor_and_the_one_before() {
        let allowed = |own: &str| check_skew(SCHEDULER, &own.parse().unwrap(), &Version::new(1, 32, 2)).is_ok();
        for own in ["1.31.0", "1.32.0", "1.32.9", "1.32.0-alpha.1"] {
            assert!(allowed(own), "{own}");
        }
        for own in ["1.30.9", "1.33.0", "1.33.0-alpha.0", "2.32.2"] {
            assert!(!allowed(own), "{own}");
        }
    }
}
