//! `planebench init`.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::print;
use crate::{
    cluster::controller::manifests,
    import::operator::{Drafted, Operator, TODO},
    input::{git::Repository, manifest, read_text, real_path},
    model::{
        exit::{Exit, bad_input},
        redact,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The operator's rendered manifests: files, or folders of them
    #[arg(value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    /// An object that the operator acts on, after any objects that it refers to
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,
    /// The scenario to write, which must not exist
    #[arg(long, value_name = "FILE", default_value = "bench/scenario.yaml")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<Exit> {
    let drafted = write(args).map_err(bad_input)?;
    let out = args.out.display().to_string();
    let mut text = format!("Wrote {out}.\n");
    for (number, line) in (1..).zip(drafted.text.lines()) {
        if let Some(todo) = line.trim_start().strip_prefix("# ").filter(|comment| comment.starts_with(TODO)) {
            writeln!(text, "{out}:{number}: {todo}")?;
        }
    }
    let variants = match drafted.ref_key {
        Some(key) => format!("--variant base:{key}=origin/main --variant pr"),
        None => "--variant a --variant b".to_owned(),
    };
    print(&format!("{text}Next: planebench run {} --gate --budget 5m {variants}\n", shlex::try_quote(&out)?))
}

fn write(Args { manifests: paths, sample, out }: &Args) -> Result<Drafted> {
    if paths.is_empty() {
        bail!("give the operator's rendered manifests. {}", how_to_render());
    }
    ensure!(
        out.symlink_metadata().is_err(),
        "{} already exists, and init never overwrites a file; choose another with --out",
        out.display()
    );
    let objects = paths.iter().map(|path| manifests::read(path)).collect::<Result<Vec<_>>>()?.concat();
    let sample = sample.as_deref().map_or(Ok(Vec::new()), read_sample)?;
    let folder = resolved(out.parent().unwrap_or(out))?;
    let relative = |path: &PathBuf| {
        anyhow::Ok(pathdiff::diff_paths(resolved(path)?, &folder).unwrap_or_default().display().to_string())
    };
    let manifests = paths.iter().map(relative).collect::<Result<Vec<_>>>()?;
    let repository = folder.ancestors().find(|it| it.is_dir()).and_then(|it| Repository::around(it).ok());
    let drafted =
        Operator { objects: &objects, manifests: &manifests, sample: &sample, repository: repository.as_ref() }
            .scenario()?;
    let written = fs::create_dir_all(&folder).and_then(|()| File::create_new(out)?.write_all(drafted.text.as_bytes()));
    written.with_context(|| format!("cannot write {}", out.display()))?;
    Ok(drafted)
}

fn read_sample(path: &Path) -> Result<Vec<serde_json::Value>> {
    let documents = manifests::documents(&read_text(path)?, &path.display().to_string())?;
    let objects: Vec<_> = documents.into_iter().flat_map(manifest::flatten).collect();
    for (number, object) in (1..).zip(&objects) {
        redact::register_document(object);
        manifest::check(object).map_err(|problem| anyhow!("{}, object {number} {problem}", path.display()))?;
    }
    ensure!(!objects.is_empty(), "{} holds no object", path.display());
    Ok(objects)
}

/// Returns an absolute path with no links in the part of it that exists.
fn resolved(path: &Path) -> Result<PathBuf> {
    real_path(&std::path::absolute(Path::new(".").join(path))?).context("the current folder is gone")
}

fn how_to_render() -> String {
    if !Path::new("config/default/kustomization.yaml").exists() {
        return "Render them with `helm template` or `kubectl kustomize`, or take a release's YAML file, and then run \
            `planebench init release.yaml --sample FILE`."
            .to_owned();
    }
    let samples = fs::read_dir("config/samples").into_iter().flatten().flatten().map(|entry| entry.path());
    let sample = samples.filter(|path| !path.ends_with("kustomization.yaml") && path.is_file()).min();
    let sample = sample.and_then(|path| Some(shlex::try_quote(path.to_str()?).ok()?.into_owned()));
    format!(
        "In a kubebuilder project:\n  make manifests\n  kubectl kustomize config/default > release.yaml\n  \
         planebench init release.yaml --sample {}",
        sample.as_deref().unwrap_or("FILE")
    )
}
