//! This machine's list of the clusters that it has asked for. An entry is locked for as long as its run lives.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::{Context, Result};

use super::Order;
use crate::cluster::detached::state_root;

pub struct Entry {
    path: PathBuf,
    file: File,
}

fn folder() -> Result<PathBuf> {
    Ok(state_root()?.join("made"))
}

impl Entry {
    /// It is on the disk when this returns.
    pub fn create(order: &Order) -> Result<Self> {
        let (folder, name) = (folder()?, format!("{}.json", order.name));
        let write = || {
            fs::create_dir_all(&folder)?;
            // Locked and whole before it has its name, or `cleanup` could take it for a dead run's.
            let draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.as_file().lock()?;
            serde_json::to_writer_pretty(draft.as_file(), order)?;
            draft.as_file().sync_all()?;
            anyhow::Ok(Self { file: draft.persist(folder.join(&name))?, path: folder.join(&name) })
        };
        write().with_context(|| format!("cannot record the cluster in {}, so it was not made", folder.display()))
    }

    /// The new text is no shorter than the old, which it overwrites.
    pub(super) fn update(&self, order: &Order) -> Result<()> {
        Ok(self.file.write_all_at(serde_json::to_string_pretty(order)?.as_bytes(), 0)?)
    }

    pub fn strike(&self) -> Result<()> {
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

/// Every cluster in the ledger, with its entry if its run is dead.
pub fn read() -> Result<Vec<(Order, Option<Entry>)>> {
    let files = match fs::read_dir(folder()?) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?,
    };
    let mut all = Vec::new();
    for path in files.flatten().map(|file| file.path()).filter(|path| path.extension().is_some_and(|end| end == "json"))
    {
        // A live run may have struck it meanwhile.
        let Ok(file) = File::open(&path) else { continue };
        let order = serde_json::from_reader(&file).with_context(|| format!("cannot read {}", path.display()))?;
        all.push((order, file.try_lock().is_ok().then_some(Entry { path, file })));
    }
    Ok(all)
}
