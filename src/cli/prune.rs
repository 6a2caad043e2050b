//! `mooring prune`: the only way in which a retained or orphaned balancer is deleted, or a
//! reservation ends early.

use std::{
    io::{self, BufRead, Read},
    net::IpAddr,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use tokio::time::{Instant, sleep};

use super::{flags::Flags, output, survey::Survey};
use crate::{
    api::objects::Key,
    controllers::Context,
    model::{Balancer, Inventory, Owner},
    plan::{
        balancer::{DeleteReason, Need, Write},
        unattached::{self, Reserved},
    },
    providers::Priority,
    runtime::fence::Fence,
};

const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LONGEST_ANSWER: u64 = 64;

struct ToDelete {
    balancers: Vec<Arc<Balancer>>,
    reservations: Vec<Reserved>,
}

impl ToDelete {
    /// The facts that the user confirms, to compare with a later reading.
    fn facts(&self) -> Vec<(&String, Option<&Owner>, &Vec<IpAddr>)> {
        let balancers = self
            .balancers
            .iter()
            .map(|it| (&it.id, Some(&it.owner), &it.addresses));
        balancers
            .chain(
                self.reservations
                    .iter()
                    .map(|it| (&it.id, None, &it.addresses)),
            )
            .collect()
    }
}

pub async fn run(flags: &Flags, key: &Key, yes: bool) -> anyhow::Result<ExitCode> {
    let agreed = if yes {
        None
    } else {
        let shown = prunable(&Survey::take(flags, Fence::closed()).await?, key).await?;
        ask(key, &shown)?;
        Some(shown)
    };
    // Read everything again: the user may have taken hours to answer, and the object may be back.
    let survey = Survey::take(flags, Fence::open()).await?;
    let to_delete = prunable(&survey, key).await?;
    ensure!(
        agreed.is_none_or(|agreed| agreed.facts() == to_delete.facts()),
        "the balancer of {key} changed while waiting for confirmation, so nothing was deleted"
    );
    for Reserved { id, addresses, .. } in to_delete.reservations {
        (survey
            .context
            .cloud
            .provider
            .balancers
            .end_reservation(&id)
            .await)
            .with_context(|| format!("cannot end the reservation of balancer {id}"))?;
        output::print(&[format!("The reservation of {addresses:?} has ended.")])?;
    }
    for balancer in to_delete.balancers {
        delete(&survey.context, balancer).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(context: &Context) -> anyhow::Result<Inventory> {
    let need = Need {
        priority: Priority::Change,
        max_age: Duration::ZERO,
    };
    let list = context.cloud.balancers(need).await;
    (list.and_then(|it| it.value.into_whole())).context("cannot list the balancers")
}

async fn prunable(survey: &Survey, key: &Key) -> anyhow::Result<ToDelete> {
    let context = &survey.context;
    let inventory = list(context).await?;
    // While the CRD is being deleted, declared balancers begin to look orphaned.
    let has_crd = survey.has_crd && context.cluster.crd_installed().await?.is_some();
    let book = context.cloud.provider.balancers.address_book().await?;
    let (policy, world) = (&context.policy, context.cluster.cache.world());
    let reservations: Vec<_> = book
        .iter()
        .flat_map(|it| unattached::releasable(policy, &world, it, key))
        .collect();
    let balancers = match unattached::prunable(policy, &world, &inventory, key, has_crd) {
        Err(why) if reservations.is_empty() => bail!("{why}; nothing was deleted"),
        found => found.unwrap_or_default(),
    };
    Ok(ToDelete {
        balancers,
        reservations,
    })
}

fn ask(key: &Key, to_delete: &ToDelete) -> anyhow::Result<()> {
    let describe = |balancer: &Arc<Balancer>| {
        let state = if balancer.is_retained() {
            "retained"
        } else {
            "orphaned"
        };
        let (id, addresses) = (&balancer.id, &balancer.addresses);
        format!("{key}: {state} balancer {id} {addresses:?}")
    };
    let mut lines: Vec<_> = to_delete.balancers.iter().map(describe).collect();
    for Reserved { id, addresses, .. } in &to_delete.reservations {
        lines.push(format!(
            "{key}: reservation of deleted balancer {id} {addresses:?}"
        ));
    }
    lines.push("Its address cannot be recovered. Type yes to delete it:".into());
    output::print(&lines)?;
    let mut answer = String::new();
    (io::stdin()
        .lock()
        .take(LONGEST_ANSWER)
        .read_line(&mut answer))
    .context("cannot read the answer, so nothing was deleted")?;
    match answer.trim().to_lowercase().as_str() {
        "yes" => Ok(()),
        "" => bail!("there was no answer, so nothing was deleted: --yes skips the confirmation"),
        _ => bail!("the answer was not yes, so nothing was deleted"),
    }
}

async fn delete(context: &Context, balancer: Arc<Balancer>) -> anyhow::Result<()> {
    let id = balancer.id.clone();
    let write = Write::Delete {
        balancer,
        why: DeleteReason::Pruned,
        asked_for: Vec::new(),
    };
    (context.cloud.write(&write, Instant::now()).await)
        .with_context(|| format!("cannot delete balancer {id}"))?;
    output::print(&[format!("The provider is deleting balancer {id}.")])?;
    let deadline = Instant::now() + LONGEST_WAIT;
    while list(context).await?.get(&id).is_some() {
        ensure!(
            Instant::now() < deadline,
            "balancer {id} is still listed after {LONGEST_WAIT:?}: check again with mooring plan"
        );
        sleep(context.cloud.poll_period()).await;
    }
    output::print(&[format!("Balancer {id} is gone.")])
}
