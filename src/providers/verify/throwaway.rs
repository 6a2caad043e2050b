//! Recognises and deletes throwaway balancers. `verify` deletes nothing else.

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::{
    Run,
    shared::{ABSENCE, DELETE, DELETION_SHOWS},
};
use crate::{
    model::{Balancer, Identity, Mark, Order, State},
    providers::{self, Error, steps::Steps},
};

/// The cluster ID in their marks. It has the length of a UID, but cannot be one.
const CLUSTER: &str = "mooring-verify-throwaway-balancer-00";
const NAME_PREFIX: &str = "mooring-verify-";
const DIGITS: usize = 12;

/// How far this run's own balancer has come.
#[derive(Clone, Default)]
pub enum Throwaway {
    #[default]
    Unordered,
    /// The create has no clear answer, or none yet.
    Perhaps(String),
    /// The create failed, but the provider may have rejected a balancer that the cloud did make.
    Refused(String),
    Made(Box<Balancer>),
}

pub fn new_identity() -> (String, Mark) {
    let digits: String = (0..DIGITS).map(|_| fastrand::digit(16)).collect();
    let mark = Mark {
        identity: Identity {
            cluster: CLUSTER.into(),
            namespace: "verify".into(),
            name: digits.clone(),
        },
        retained: false,
        hold: None,
        taker: None,
        former: None,
    };
    (format!("{NAME_PREFIX}{digits}"), mark)
}

/// The name is used only if there is no mark, as on a cloud that drops marks.
fn is_throwaway(balancer: &Balancer) -> bool {
    let is_random =
        |digits: &str| digits.len() == DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit());
    match balancer.identity() {
        Some(identity) => identity.cluster == CLUSTER,
        None => balancer
            .name
            .strip_prefix(NAME_PREFIX)
            .is_some_and(is_random),
    }
}

impl Run {
    pub(super) async fn leftovers(&self, steps: &Steps) -> Result<Vec<Balancer>> {
        let mut all = steps.list().await?;
        if let Some(verifier) = &self.provider.verifier {
            all.extend(steps.read(async || verifier.unmarked().await).await?);
        }
        all.retain(is_throwaway);
        Ok(all)
    }

    pub(super) async fn order_throwaway(&self, order: &Order) -> providers::Result<Balancer> {
        let name = &order.config.name;
        self.throwaway.replace(Throwaway::Perhaps(name.clone()));
        let outcome = self.steps.order(order).await;
        match &outcome {
            Ok(balancer) => drop(
                self.throwaway
                    .replace(Throwaway::Made(balancer.clone().into())),
            ),
            Err(Error::Unknown(_)) => {}
            Err(_) => drop(self.throwaway.replace(Throwaway::Refused(name.clone()))),
        }
        outcome
    }

    /// The name of this run's balancer, for as long as it may exist.
    pub fn left_behind(&self) -> Option<String> {
        match &*self.throwaway.borrow() {
            Throwaway::Unordered | Throwaway::Refused(_) => None,
            Throwaway::Perhaps(name) => Some(name.clone()),
            Throwaway::Made(balancer) => Some(balancer.name.clone()),
        }
    }

    /// Deletes this run's balancer, if there is one.
    pub async fn clean_up(&self) -> Result<()> {
        if let Some(balancer) = self.find_own().await? {
            self.throwaway
                .replace(Throwaway::Made(balancer.clone().into()));
            self.findings
                .attempt(&DELETE, self.delete(&balancer, true).await)?;
            self.findings.confirm(&DELETE, "");
            self.findings.confirm(&ABSENCE, "");
        }
        self.throwaway.take();
        Ok(())
    }

    pub async fn delete_leftover(&self, balancer: &Balancer) -> Result<()> {
        self.fence.open_for_good();
        let outcome = self.delete(balancer, false).await;
        outcome.with_context(|| format!("cannot delete {}", balancer.name))
    }

    async fn find_own(&self) -> Result<Option<Balancer>> {
        let throwaway = self.throwaway.borrow().clone();
        let (name, perhaps) = match throwaway {
            Throwaway::Unordered => return Ok(None),
            Throwaway::Made(balancer) => match self.steps.get(&balancer.id).await {
                // A new balancer may not be listed yet.
                Ok(None) => (balancer.name, true),
                _ => return Ok(Some(*balancer)),
            },
            Throwaway::Perhaps(name) => (name, true),
            Throwaway::Refused(name) => (name, false),
        };
        if perhaps {
            self.say("Looking for the balancer, for up to a minute");
        }
        let start = Instant::now();
        let look = async || {
            let late = !perhaps || start.elapsed() >= self.list_lag;
            let found = self
                .leftovers(&self.steps)
                .await?
                .into_iter()
                .find(|it| it.name == name);
            Ok((found.is_some() || late).then_some(found))
        };
        self.persist("the balancer to appear", look).await
    }

    async fn delete(&self, balancer: &Balancer, own: bool) -> Result<()> {
        self.say(&format!("Deleting {}", balancer.name));
        let (id, steps) = (&balancer.id, &self.steps);
        let attempt = async || Ok(Some(self.send_deletion(id).await?));
        let was_active = self
            .persist("the provider to accept the deletion", attempt)
            .await?;
        if own
            && was_active
            && let Ok(now) = steps.get(id).await
        {
            let shows = now.is_none_or(|it| it.state != State::Active);
            self.findings
                .settle(&DELETION_SHOWS, shows, "it still looked active");
        }
        self.say("Waiting for it to disappear");
        let look = async || Ok(steps.is_gone(id).await?.then_some(()));
        self.persist("the balancer to disappear", look).await
    }

    /// Giving up would leave a balancer behind, so every error but a refusal is retried.
    async fn persist<T>(
        &self,
        what: &'static str,
        look: impl AsyncFn() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut last_error = None;
        let attempt = async || {
            last_error = None;
            look().await.or_else(|error| match error.downcast_ref() {
                Some(Error::Denied(_) | Error::Rejected(_)) => Err(error),
                _ => {
                    last_error = Some(error);
                    Ok(None)
                }
            })
        };
        let outcome = self.steps.until(what, attempt).await;
        outcome.map_err(|error| match last_error {
            Some(last) => last.context(error.to_string()),
            None => error,
        })
    }

    /// Reads the balancer again, since somebody may have adopted it, and then deletes it. Returns
    /// whether it was active.
    async fn send_deletion(&self, id: &str) -> providers::Result<bool> {
        let cloud = &self.steps.balancers;
        let Some(balancer) = cloud.get(id, providers::Priority::Change).await? else {
            return Ok(false);
        };
        if !is_throwaway(&balancer) {
            return Err(Error::Rejected("it has another owner by now".into()));
        }
        let mut outcome = None;
        if let Some(verifier) = &self.provider.verifier {
            outcome = verifier.delete_unmarked(&balancer).await;
        }
        match outcome {
            Some(outcome) => outcome,
            None => cloud.delete(&balancer).await,
        }
        .map(|()| balancer.state == State::Active)
    }
}
