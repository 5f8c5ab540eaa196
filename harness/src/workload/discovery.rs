//! Not built yet.

use anyhow::{Result, bail};

use super::{Generator, Job, outline::Outline, stage::Stage};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Discovery {}

impl Generator for Discovery {
    fn plan(&mut self, _: &mut Outline) -> Result<String> {
        bail!("not built yet")
    }

    async fn prepare<'a>(&'a self, _: &'a Stage) -> Result<Job<'a>> {
        bail!("not built yet")
    }
}
