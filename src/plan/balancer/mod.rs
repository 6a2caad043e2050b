//! The plan for one balancer, a step at a time.
//!
//! [`Planner::next`] says what to read, what to write, or why to stop. Whoever carries the step out
//! reports back with [`Planner::learn`]. Reads are steps too, because each costs a request: the
//! planner asks only for what it needs. A dry run answers each write with [`Write::expected`].

mod converge;
mod find;
mod hold;
mod report;
mod serve;
mod steps;
mod teardown;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub use steps::{Fact, Halt, MarkReason, Read, Removal, Step, Then, Update, Write};

use super::{account::Account, diff, notice::Notice, subject::Goal, wish::Wish, world::Policy};
use crate::{
    api::{
        conditions::Reason,
        status::{Applied, Change, Status},
    },
    model::{Balancer, Config, Detail, Inventory, Mark, Order, ProviderData, State},
};

/// A value, or the step that must be taken before it can be had.
type Next<T> = Result<T, Step>;

/// What the caller remembers of earlier rounds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// Look at what is running, even if the digests say that all is well.
    pub check_drift: bool,
    /// The balancer has been looked for in vain for a minute.
    pub waited: bool,
    /// The last round failed.
    pub failed: bool,
    /// The write that it failed at. A parking takes turns with the write that it stands in for.
    pub failed_at: Option<Setback>,
    /// The cloud has rejected a parking, and has accepted no write since.
    pub parking_rejected: bool,
    /// The balancer has used up its share of writes.
    pub slowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    Delete,
    Parking,
}

pub struct Planner<'a> {
    policy: &'a Policy,
    wish: Wish,
    goal: Goal,
    hints: Hints,
    now: Timestamp,
    /// To be stored before each write, and at the end.
    status: Status,
    notices: Vec<Notice>,
    inventory: Option<Inventory>,
    list_is_fresh: bool,
    /// IDs whose entry, or whose absence, was just read by itself.
    fresh: BTreeSet<String>,
    account: Option<Account>,
    /// The list is newer than the verdict on the account.
    listed_again: bool,
    details: BTreeMap<String, Detail>,
    /// Provider states learnt in this round, by balancer.
    provider_states: BTreeMap<String, String>,
    /// What the last write sent and the cloud does not show.
    unapplied: Vec<Change>,
    /// What the digests said before the write that is under way.
    applied_before: Option<Applied>,
    /// The balancer went in this round, after an accepted delete.
    deleted: bool,
    /// Nothing stood in the way of a write in this round.
    reached_write: bool,
}

impl<'a> Planner<'a> {
    pub fn new(
        policy: &'a Policy,
        wish: Wish,
        goal: Goal,
        status: Status,
        hints: Hints,
        now: Timestamp,
    ) -> Self {
        Self {
            policy,
            wish,
            goal,
            hints,
            now,
            status,
            notices: Vec::new(),
            inventory: None,
            list_is_fresh: false,
            fresh: BTreeSet::new(),
            account: None,
            listed_again: false,
            details: BTreeMap::new(),
            provider_states: BTreeMap::new(),
            unapplied: Vec::new(),
            applied_before: None,
            deleted: false,
            reached_write: false,
        }
    }

    pub fn next(&mut self) -> Step {
        let Err(step) = self.pursue();
        step
    }

    fn pursue(&mut self) -> Next<Infallible> {
        match self.goal {
            Goal::LetGo { at_once: true } => Err(Halt::released().into()),
            Goal::AwaitService => Err(stop(
                Then::Rest,
                Reason::WaitingForService,
                "the mirror's Service does not exist",
            )),
            _ if self.inventory.is_none() => Err(Step::Read(Read::AnyList)),
            Goal::Serve => self.serve(),
            Goal::Delete | Goal::Retain | Goal::Blocked(_) | Goal::LetGo { .. } => self.tear_down(),
        }
    }

    pub fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::List { inventory, fresh } => {
                self.inventory = Some(inventory);
                self.list_is_fresh = fresh;
            }
            Fact::ListBegunNow(inventory) => {
                self.inventory = Some(inventory);
                self.listed_again = true;
                self.fresh.clear();
            }
            Fact::Entry { id, balancer } => {
                self.set_entry(&id, balancer.as_ref());
                self.fresh.insert(id);
            }
            Fact::Account(account) => self.account = Some(account),
            Fact::ProviderState { id, state } => {
                if self.status.id.as_ref() == Some(&id) {
                    self.status.provider_state = Some(state.clone());
                }
                self.provider_states.insert(id, state);
            }
            Fact::Detail(detail) => {
                self.set_entry(&detail.balancer.id, Some(&detail.balancer));
                self.details.insert(detail.balancer.id.clone(), detail);
            }
            Fact::Accepted => {}
        }
    }

    pub fn wrote(&mut self, write: &Write, reply: Fact) {
        self.notices.push(write.notice());
        match (write, &reply) {
            (Write::Create { order }, Fact::Detail(detail)) => {
                self.take_up(&detail.balancer);
                self.fresh.insert(detail.balancer.id.clone());
                if let Some(running) = &detail.config {
                    self.compare(&order.config, running);
                }
            }
            (Write::Configure { order, .. }, Fact::Detail(detail)) => {
                self.compare(
                    &order.config,
                    detail.config.as_ref().unwrap_or(&Config::default()),
                );
                self.unapplied.extend(converge::oddities(detail));
            }
            (Write::Delete { balancer, why }, _) => {
                self.status.progress.deleting.push(balancer.id.clone());
                if *why == Removal::FailedStart {
                    self.status.progress.failed_starts += 1;
                }
            }
            _ => {}
        }
        self.learn(reply);
    }

    /// The cloud answered that it did nothing.
    pub fn refused(&mut self, write: &Write) {
        match write {
            Write::Create { .. } => self.status.progress.creating_since = None,
            Write::Configure { .. } => self.status.progress.applied = self.applied_before.take(),
            Write::Mark { .. } | Write::Delete { .. } => {}
        }
    }

    /// What was read of running configurations, for a round that takes up where this one stops.
    pub fn details(&self) -> Vec<Detail> {
        self.details.values().cloned().collect()
    }

    pub fn recall(&mut self, details: Vec<Detail>) {
        self.details.extend(
            details
                .into_iter()
                .map(|detail| (detail.balancer.id.clone(), detail)),
        );
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn compare(&mut self, sent: &Config, running: &Config) {
        let shortfalls = diff::settings(running, sent);
        self.unapplied = diff::diff(Some(running), sent);
        self.unapplied.retain(|change| !shortfalls.contains(change));
        // With listeners missing, the reply is no evidence of what the cloud declines.
        if self.unapplied.is_empty() {
            self.status.progress.shortfalls = shortfalls;
        }
    }

    fn set_entry(&mut self, id: &str, balancer: Option<&Balancer>) {
        self.inventory.get_or_insert_default().set(id, balancer);
    }

    fn entry(&self, id: &str) -> Option<Arc<Balancer>> {
        self.inventory.as_ref()?.get(id)
    }

    fn entries(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.inventory.iter().flat_map(Inventory::iter)
    }

    fn fresh_list(&self) -> Next<()> {
        if self.list_is_fresh {
            Ok(())
        } else {
            Err(Step::Read(Read::FreshList))
        }
    }

    fn fresh_entry(&self, balancer: &Balancer) -> Next<()> {
        if self.list_is_fresh || self.fresh.contains(&balancer.id) {
            return Ok(());
        }
        Err(Step::Read(Read::FreshEntry(balancer.id.clone())))
    }

    fn provider_data(&self, balancer: &Balancer) -> ProviderData {
        let is_recorded = self.status.id.as_ref() == Some(&balancer.id);
        let stored = self.status.provider_state.as_ref().filter(|_| is_recorded);
        ProviderData {
            state: stored.or(self.provider_states.get(&balancer.id)).cloned(),
            annotations: self.wish.provider_annotations.clone(),
        }
    }

    fn detail(&self, balancer: &Arc<Balancer>) -> Next<Detail> {
        match self.details.get(&balancer.id) {
            Some(detail) => Ok(detail.clone()),
            None => Err(Step::Read(Read::Detail {
                data: self.provider_data(balancer),
                balancer: balancer.clone(),
            })),
        }
    }

    fn await_active(&self, balancer: &Balancer) -> Next<()> {
        let (then, reason, state) = match &balancer.state {
            State::Active => return Ok(()),
            State::Busy(state) => (Then::Poll, self.working_reason(), state),
            State::Failed(state) => (Then::Retry, Reason::CloudFailed, state),
        };
        self.fresh_entry(balancer)?;
        Err(stop(
            then,
            reason,
            format!("the cloud reports balancer {} as {state}", balancer.id),
        ))
    }

    pub fn working_reason(&self) -> Reason {
        match self.goal {
            Goal::Serve if self.status.addresses.is_empty() => Reason::Provisioning,
            Goal::Serve => Reason::Updating,
            _ => Reason::Deleting,
        }
    }

    /// Whether a released node port is parked by itself, since the whole change has to wait or may
    /// fail again.
    fn parks_first(&self) -> bool {
        let change_failed = self.hints.failed && self.hints.failed_at != Some(Setback::Parking);
        self.wish.is_paused() || self.hints.slowed || change_failed
    }

    fn mark(&self, hold: Option<String>) -> Mark {
        Mark {
            identity: self.wish.identity.clone(),
            retained: false,
            hold,
        }
    }

    fn order(&self, mark: Mark, config: Config) -> Order {
        Order {
            mark,
            config,
            location: self.wish.settings.location.clone(),
            node_region: self.wish.members.region.clone(),
            parking_address: self.wish.members.parking_address,
        }
    }

    /// Every write passes here: it needs a fresh look at the owner, and leaves its intent first.
    fn write<T>(&mut self, write: Write) -> Next<T> {
        match write.balancer() {
            Some(balancer) => self.fresh_entry(balancer)?,
            None => self.fresh_list()?,
        }
        let parking = write.is_parking();
        if self.wish.is_paused() && !parking {
            return Err(stop(
                Then::Rest,
                Reason::Paused,
                format!("waiting to {write}"),
            ));
        }
        if self.hints.slowed && write.is_rationed() {
            return Err(Halt::slowed().into());
        }
        let progress = &mut self.status.progress;
        if let Write::Create { order } | Write::Configure { order, .. } = &write {
            self.applied_before = progress.applied.take();
            progress
                .in_effect
                .take_if(|edition| !parking && *edition != self.wish.edition);
            let mut ports = self.wish.node_ports(&order.config);
            ports.extend(&progress.node_ports);
            progress.node_ports = ports.into_iter().collect();
        }
        if matches!(write, Write::Create { .. }) {
            progress.creating_since = Some(Time(self.now));
        }
        self.reached_write = true;
        self.notices.extend(write.warning());
        Err(Step::Write(Box::new(write)))
    }
}

fn stop(then: Then, reason: Reason, message: impl Into<String>) -> Step {
    Halt::new(then, reason, message).into()
}
