//! A scenario's own controllers.

use anyhow::{Result, bail};

use crate::workload::outline::Outline;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Controller {}

impl Controller {
    /// Checks its keys, reads its files and says what it needs. Returns its line of the plan.
    pub fn plan(&mut self, _name: &str, _outline: &mut Outline) -> Result<String> {
        bail!("not built yet")
    }
}
