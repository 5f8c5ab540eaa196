//! Sets the replicas of an earlier workload's objects through the scale subresource.

use anyhow::Result;
use serde_json::json;

use super::{
    Generator, Job,
    outline::Outline,
    stage::Stage,
    update::{Writer, once_each},
};
use crate::{api::call::MERGE_PATCH, load::lifecycle::Address};

paced! {
    /// Scales a workload's objects, by default all, and times each until it is ready at its new size.
    pub struct Scale {
        /// For the metrics of its requests. The default is that of the objects with `_scale`.
        name: Option<String>,
        /// The workload that made them.
        of: String,
        /// Where its template has several documents: the kind to scale. The default is the last one's.
        kind: Option<String>,
        replicas: u32,
        #[serde(skip)]
        member: usize,
    }
}

impl Scale {
    fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("{}_scale", self.of))
    }
}

impl Generator for Scale {
    fn plan(&mut self, outline: &mut Outline) -> Result<String> {
        let set = outline.earlier_set(&self.of)?;
        self.member = set.member(self.kind.as_deref())?;
        let pace = once_each(self.pace(), set.count);
        outline.name(&self.name())?;
        outline.pace(&pace)?;
        outline.acts_on("patch", &self.of, Some(self.member), "/scale");
        Ok(format!("scale {}", pace.describe(&format!("of {} to {} replicas", self.of, self.replicas))))
    }

    async fn prepare<'a>(&'a self, stage: &'a Stage) -> Result<Job<'a>> {
        let writer = Writer::new(stage, &self.of, self.member, self.compression).await?;
        Ok(Job::new(async move {
            let request = async |_, _, Address { namespace, name, uid }: &Address| {
                let patch = json!({ "metadata": { "uid": uid }, "spec": { "replicas": self.replicas } });
                Ok(writer.resource().patch(namespace, name, MERGE_PATCH, patch.to_string()).subresource("scale"))
            };
            writer.write_all(stage, &self.name(), self.pace(), request).await
        }))
    }
}
