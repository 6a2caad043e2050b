//! `mooring plan`: a dry run of the controllers, printed.

mod overlay;
mod report;

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;

use self::{overlay::Placeholders, report::Report};
use super::{
    flags::{Flags, Output},
    manifests::{Manifest, Manifests},
    output,
    survey::Survey,
};
use crate::{controllers::balancer::preview::preview, runtime::fence::Fence};

pub async fn run(flags: &Flags, files: &[PathBuf], format: Output) -> anyhow::Result<ExitCode> {
    let manifests = applicable(files)?;
    let survey = Survey::take(flags, Fence::closed()).await?;
    let placeholders = Placeholders::after_applying(&survey, &manifests).await?;
    let preview = preview(&survey.context).await?;
    let report = Report::new(&survey, &preview, &placeholders);
    match format {
        Output::Text => output::print(&report.lines())?,
        Output::Json => {
            let json = serde_json::to_string_pretty(&report)?;
            output::print(&json.lines().collect::<Vec<_>>())?;
        }
    }
    Ok(report.exit_status())
}

/// There is no plan for an apply that would fail.
fn applicable(files: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let manifests = Manifests::read(files);
    if let Some(failure) = manifests.failures.first() {
        bail!("{failure}");
    }
    for manifest in &manifests.ours {
        let violations = manifest.violations();
        if !violations.is_empty() {
            bail!("{manifest}: {}", violations.join("; "));
        }
    }
    Ok(manifests.ours)
}
