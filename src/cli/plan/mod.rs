//! `mooring plan`: a dry run of the controllers, printed.

mod overlay;
mod pruning;
mod report;

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::bail;

use self::{overlay::Placeholders, report::Report};
use super::{
    flags::{Flags, Output, Plan},
    manifests::{Manifest, Manifests},
    output,
    survey::Survey,
};
use crate::{controllers::balancer::preview::preview, plan::risks, runtime::fence::Fence};

pub async fn run(flags: &Flags, request: &Plan) -> anyhow::Result<ExitCode> {
    let manifests = applicable(&request.files)?;
    let mut survey = Survey::take(flags, Fence::closed()).await?;
    if let Some(namespace) = &request.namespace {
        survey.default_namespace.clone_from(namespace);
    }
    let (policy, cache) = (&survey.context.policy, &survey.context.cluster.cache);
    let before = cache.world().clone();
    if request.prune {
        pruning::delete_absent(&survey, request, &manifests).await?;
    }
    let placeholders = Placeholders::after_applying(&survey, &manifests).await?;
    let mut preview = preview(&survey.context).await?;
    for (key, forecast) in &mut preview.forecasts {
        (forecast.warnings).extend(risks::of_early_deletion(
            policy,
            &before,
            &cache.world(),
            key,
        ));
    }
    if let Some(namespace) = &request.namespace {
        let named = manifests.iter().map(|it| survey.key_of(it).namespace);
        let shown: BTreeSet<_> = named.chain([namespace.clone()]).collect();
        (preview.forecasts).retain(|key, _| shown.contains(&key.namespace));
        (preview.unattached).retain(|it| shown.contains(&it.key.namespace));
        (preview.reserved).retain(|it| shown.contains(&it.key.namespace));
        if preview.forecasts.is_empty() && preview.unattached.is_empty() {
            tracing::warn!("namespace {namespace} has no balancers");
        }
    }
    let report = Report::new(&survey, &preview, &placeholders);
    match request.output {
        Output::Text => output::print(&report.lines())?,
        Output::Json => {
            let json = serde_json::to_string_pretty(&report)?;
            output::print(&json.lines().collect::<Vec<_>>())?;
        }
    }
    if request.strict && report.has_warnings() {
        bail!(
            "--strict: the plan has a warning, a blocked balancer or an address that would be lost"
        );
    }
    Ok(report.exit_status())
}

/// Reads the manifests, and fails if the API server would refuse any.
fn applicable(files: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let manifests = Manifests::read(files);
    if let Some(failure) = manifests.failures.first() {
        bail!("{failure}");
    }
    for line in manifests.warnings.iter().chain(&manifests.notes) {
        tracing::warn!("{line}");
    }
    for manifest in &manifests.ours {
        let violations = manifest.violations();
        if !violations.is_empty() {
            bail!("{manifest}: {}", violations.join("; "));
        }
    }
    Ok(manifests.ours)
}
