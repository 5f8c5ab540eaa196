//! Runs a provider's CLI, always with a kubeconfig of its own: several of them edit the default one unasked.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::dialect;
use crate::{
    cluster::{private_dir::PrivateDir, process::Process},
    exit::bad_input,
    scenario::venue::Provider,
};

/// A command's arguments.
#[derive(Clone, Default)]
pub struct Words(Vec<String>);

impl Words {
    /// `fixed` is split at spaces.
    pub fn new(fixed: &str) -> Self {
        Self(fixed.split(' ').map(str::to_owned).collect())
    }

    pub fn and(mut self, words: impl IntoIterator<Item = impl ToString>) -> Self {
        self.0.extend(words.into_iter().map(|word| word.to_string()));
        self
    }

    pub fn flag(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.and([format!("--{name}"), value.to_string()])
    }

    pub fn flag_if(self, name: &str, value: Option<&String>) -> Self {
        value.into_iter().fold(self, |words, value| words.flag(name, value))
    }

    /// As it would be typed into a shell.
    pub fn shown(&self, program: &str) -> String {
        let quote = |word: &String| {
            let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,@".contains(c));
            if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        [program.to_owned()].into_iter().chain(self.0.iter().map(quote)).collect::<Vec<_>>().join(" ")
    }
}

pub struct Tool {
    program: &'static str,
    dir: PrivateDir,
    /// Where each command and its messages are kept.
    log: Option<PathBuf>,
}

impl Tool {
    pub fn new(provider: Provider, log: Option<&Path>) -> Result<Self> {
        let (program, [install, _]) = (dialect(provider).program(), dialect(provider).help());
        let missing =
            |_| bad_input(anyhow!("--provider {provider} needs `{program}` on PATH; install it from {install}"));
        which::which(program).map_err(missing)?;
        Ok(Self { program, dir: PrivateDir::create()?, log: log.map(Path::to_owned) })
    }

    pub fn kubeconfig(&self) -> String {
        self.file("kubeconfig").display().to_string()
    }

    /// A private file's path.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) async fn run(&self, words: &Words) -> Result<()> {
        self.execute(self.program, words, None).await
    }

    /// Returns its standard output, which is not logged.
    pub(super) async fn ask(&self, words: &Words) -> Result<String> {
        let answer = self.file("answer");
        self.execute(self.program, words, Some(File::create(&answer)?)).await?;
        Ok(fs::read_to_string(answer)?)
    }

    pub(super) async fn ask_list(&self, words: &Words) -> Result<Vec<Value>> {
        let items: Option<Vec<Value>> = serde_json::from_str(&self.ask(words).await?)
            .with_context(|| format!("`{}` did not print a list in JSON", words.shown(self.program)))?;
        Ok(items.unwrap_or_default())
    }

    /// Dropping the future kills the command.
    pub(super) async fn execute(&self, program: &str, words: &Words, answer: Option<File>) -> Result<()> {
        let (mut command, messages) = (Command::new(program), self.file("messages"));
        command.args(&words.0).env("KUBECONFIG", self.kubeconfig());
        let _ = fs::remove_file(&messages);
        let name = Words(words.0.iter().take_while(|word| !word.starts_with('-')).cloned().collect()).shown(program);
        // A full disk must not keep a cluster from being deleted.
        let log = if File::create(&messages).is_ok() { &messages } else { Path::new("/dev/null") };
        let outcome = Process::spawn_to(&format!("`{name}`"), command, answer, log)?.succeeded().await;
        if let Some(mut log) =
            self.log.as_ref().and_then(|log| File::options().create(true).append(true).open(log).ok())
        {
            let _ = write!(log, "$ {}\n{}", words.shown(program), fs::read_to_string(messages).unwrap_or_default());
        }
        outcome
    }
}
