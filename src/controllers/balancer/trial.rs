//! One node that the cloud refuses would block every write, and no error is sure to name it. So a
//! rejected write is tried without the nodes that are no servers of the account. If that passes,
//! all balancers leave them out. On a cloud that takes them, they stay.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    controllers::Context,
    model::Priority,
    plan::{
        account::Account,
        balancer::{Desired, Write},
        members::{Members, Unusable},
    },
};

const LIST_AGE_FOR_A_PROBE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Trial {
    suspects: BTreeMap<String, Unusable>,
    /// Of the spec that was rejected.
    edition: String,
}

impl Trial {
    /// `None` if no node is suspect, or if the cloud cannot tell.
    pub async fn after_rejection(
        context: &Context,
        write: &Write,
        edition: &str,
        sent: Instant,
        is_probe: bool,
    ) -> Option<Self> {
        let (Write::Create { order } | Write::Configure { order, .. }) = write else {
            return None;
        };
        let (cloud, cache) = (&context.cloud, &context.cluster.cache);
        let servers = (cloud.provider.servers.as_deref()).filter(|it| it.limit_backends())?;
        let will_do =
            |begun: Instant| begun >= sent || is_probe && begun.elapsed() < LIST_AGE_FOR_A_PROBE;
        let list = cloud
            .servers(servers, cache, will_do, Priority::Change)
            .await
            .ok()?;
        let suspects = cache.world().members.suspects(order, &list.value);
        let is_proven = cache.account(servers, &list.value) == Account::Proven;
        (is_proven && !suspects.is_empty()).then(|| Self {
            suspects,
            edition: edition.into(),
        })
    }

    pub fn members(&self, all: &Members) -> Arc<Members> {
        Arc::new(all.clone().without(&self.suspects))
    }

    /// It proves nothing after an edit, nor if a listener would just keep the backends that it has.
    pub fn is_fair(&self, desired: &Desired) -> bool {
        desired.edition == self.edition && desired.fixes_all_backends()
    }

    pub async fn passed(self, context: &Context) {
        for node in self.suspects.keys() {
            context.cluster.leave_out(node, Unusable::Refused).await;
        }
    }
}
