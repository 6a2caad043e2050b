//! A dry run: the controllers' plans for every balancer, with each write assumed instead of sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::{
        conditions::{DEGRADED, Reason, STALLED},
        events::Event,
        objects::{Ingress, Key},
        status::{Change, Status},
    },
    controllers::Context,
    model::{Balancer, Inspection, Inventory},
    plan::{
        account::Account,
        balancer::{
            Desired, Fact, Goal, Hints, MAX_STEPS, Need, Outcome, Planner, Read, Requeue, Step,
            Write,
        },
        risks, service,
        subject::Subject,
        unattached::{self, Unattached},
        world::World,
    },
    providers::{self, Error, Priority},
};

/// One list serves the whole run.
const NEED: Need = Need {
    priority: Priority::Change,
    max_age: Duration::MAX,
};

/// In a move, the two sides take turns: consent, take, show the new address, release the finalizer.
const TURNS_OF_A_MOVE: usize = 4;

pub struct Preview {
    /// Every object that has or wants a balancer, even if it is up to date.
    pub forecasts: BTreeMap<Key, Forecast>,
    /// Those that no object owns, and that the plan does not adopt.
    pub unattached: Vec<Unattached>,
    /// The account as it is now.
    pub inventory: Inventory,
}

#[derive(Default)]
pub struct Forecast {
    pub writes: Vec<Write>,
    /// What changes for clients in the Service's status.
    pub shown: Vec<Change>,
    /// Why the writes alone will not bring the cloud in step.
    pub obstacles: Vec<Obstacle>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub kind: Hindrance,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Hindrance {
    /// It passes with time.
    Waiting,
    /// It lasts until a person acts.
    Blocked,
    /// A read failed, so the plan is incomplete.
    Error,
}

impl Forecast {
    pub fn is_settled(&self) -> bool {
        self.writes.is_empty() && self.shown.is_empty() && self.obstacles.is_empty()
    }

    fn hinder(&mut self, kind: Hindrance, reason: impl ToString, message: &str) {
        let obstacle = Obstacle {
            kind,
            reason: reason.to_string(),
            message: message.into(),
        };
        if !self.obstacles.contains(&obstacle) {
            self.obstacles.push(obstacle);
        }
    }
}

/// Call it once the cache holds the whole cluster and its members are published.
pub async fn preview(context: &Context) -> anyhow::Result<Preview> {
    let list = context.cloud.balancers(NEED).await;
    let inventory = list.context("cannot list the balancers")?.value;
    let world = context.cluster.cache.world().clone();
    let keys: BTreeSet<_> = (world.services.keys().chain(world.balancers.keys()))
        .cloned()
        .collect();
    let crd_installed = context.cluster.crd_installed().await?;
    let mut run = DryRun {
        context,
        crd_installed,
        account: None,
        world: world.clone(),
        moving: BTreeSet::new(),
        assumed: inventory.clone(),
        inventory,
        inspected: BTreeMap::new(),
        forecasts: BTreeMap::new(),
    };
    run.follow(&keys).await?;
    for _ in 0..TURNS_OF_A_MOVE {
        run.follow(&run.moving.clone()).await?;
    }
    for (key, service) in &world.services {
        run.compare_status(key, &service.status.load_balancer.ingress);
    }
    let mut unattached = unattached::find(
        &context.policy,
        &context.cluster.cache.world(),
        &run.inventory,
    );
    unattached.retain(|left| run.assumed.get(&left.balancer.id).as_ref() == Some(&left.balancer));
    Ok(Preview {
        forecasts: run.forecasts,
        inventory: run.inventory,
        unattached,
    })
}

struct DryRun<'a> {
    context: &'a Context,
    /// The cluster, once the steps so far have been taken.
    world: World,
    crd_installed: Option<Timestamp>,
    account: Option<Account>,
    inventory: Inventory,
    /// The account, once the writes so far have been made.
    assumed: Inventory,
    /// By ID, as read or as assumed.
    inspected: BTreeMap<String, Inspection>,
    /// Both sides of each move.
    moving: BTreeSet<Key>,
    forecasts: BTreeMap<Key, Forecast>,
}

impl DryRun<'_> {
    /// Endings go first: a name or a balancer that one gives up may be what another waits for.
    async fn follow(&mut self, keys: &BTreeSet<Key>) -> anyhow::Result<()> {
        for serving in [false, true] {
            for key in keys {
                if let Some(forecast) = self.forecasts.get_mut(key).filter(|_| !serving) {
                    forecast.obstacles.clear();
                }
                self.follow_service(key)?;
                self.follow_balancer(key, serving).await;
            }
        }
        Ok(())
    }

    fn follow_service(&mut self, key: &Key) -> anyhow::Result<()> {
        let service = self.world.services.get(key);
        if let Some(shared) = service.and_then(|it| it.shared_balancer()) {
            let has_its_own = self.world.balancers.contains_key(key);
            self.moving.insert(key.clone());
            self.moving
                .extend(has_its_own.then(|| key.sibling(&shared)));
        }
        for step in service::plan(&self.context.policy, &self.world, key) {
            match step {
                service::Step::CreateMirror(mirror) => {
                    let mirror = serde_json::from_value(mirror)
                        .with_context(|| format!("cannot read the mirror of {key}"))?;
                    self.world.balancers.insert(key.clone(), Arc::new(mirror));
                }
                service::Step::DeleteMirror => {
                    if let Some(mirror) = self.world.balancers.get_mut(key) {
                        Arc::make_mut(mirror).metadata.deletion_timestamp =
                            Some(self.context.clock.now());
                    }
                }
                service::Step::SetStatus(ingress, _) => self.show(key, ingress),
                service::Step::Withdraw(_) => self.show(key, Vec::new()),
                // It is said with the change of the status.
                service::Step::Warn(notice) if notice.reason == Event::AddressMoved.reason() => {}
                service::Step::Warn(notice) => {
                    self.forecast(key)
                        .hinder(Hindrance::Blocked, notice.reason, &notice.message);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn show(&mut self, key: &Key, ingress: Vec<Ingress>) {
        if let Some(service) = self.world.services.get_mut(key) {
            Arc::make_mut(service).status.load_balancer.ingress = ingress;
        }
    }

    /// Once every balancer has been followed, a Service's last step shows where it ends.
    fn compare_status(&mut self, key: &Key, before: &[Ingress]) {
        for step in service::plan(&self.context.policy, &self.world, key) {
            if let service::Step::SetStatus(ingress, _) = step {
                self.show(key, ingress);
            }
        }
        let Some(service) = self.world.services.get(key).cloned() else {
            return;
        };
        if let Some(risk) = risks::of_a_pending_merge(&self.context.policy, &self.world, key) {
            self.forecast(key).warnings.push(risk);
        }
        let after = &service.status.load_balancer.ingress;
        let changes = service::visible_changes(before, after);
        if !changes.is_empty() {
            let forecast = self.forecast(key);
            let moved = service::address_moved(before, after);
            forecast.warnings.extend(moved.map(|it| it.message));
            forecast.shown = changes;
        }
    }

    async fn follow_balancer(&mut self, key: &Key, serving: bool) {
        let context = self.context;
        let subject = Subject::of(&self.world, key);
        let crd_is_going = subject.goes_with_the_crd(self.crd_installed);
        let goal = Goal::of(&context.policy, &self.world, &subject, crd_is_going);
        let Some(goal) = goal.filter(|goal| (*goal == Goal::Serve) == serving) else {
            return;
        };
        let status = subject.object.as_ref().map(|object| object.status.clone());
        let mut status = status.unwrap_or_default();
        // The planner would leave an old one in place on the way out.
        status.conditions.retain(|old| old.type_ != DEGRADED);
        let goal_ends = matches!(goal, Goal::Delete | Goal::Retain);
        let desired = Desired::of(&context.policy, &self.world, &subject, goal, &status);
        let holders = desired.handover.holders.iter().map(|it| it.key.clone());
        let taker = desired.handover.named_taker.iter().map(|it| it.key.clone());
        let others: Vec<_> = holders.chain(taker).collect();
        if !others.is_empty() {
            self.moving.extend(others.into_iter().chain([key.clone()]));
        }
        self.forecast(key).warnings = desired
            .warnings
            .iter()
            .map(|it| it.message.clone())
            .collect();
        for searched in [false, true] {
            let hints = Hints {
                check_drift: true,
                searched,
                ..Hints::default()
            };
            let mut planner =
                Planner::new(desired.clone(), status.clone(), hints, context.clock.now());
            let outcome = match self.take_steps(key, &mut planner).await {
                Ok(outcome) => outcome,
                Err((kind, outcome)) => {
                    return self
                        .forecast(key)
                        .hinder(kind, outcome.reason, &outcome.message);
                }
            };
            if outcome.requeue == Requeue::Never {
                self.world.balancers.remove(key);
                if subject.service.is_some_and(|it| it.metadata.is_deleting()) {
                    self.world.services.remove(key);
                } else if let Some(service) = self.world.services.get_mut(key).filter(|_| goal_ends)
                {
                    Arc::make_mut(service).metadata.finalizers.clear();
                }
                return;
            }
            let generation = subject
                .object
                .as_ref()
                .map_or(0, |it| it.metadata.generation);
            let status = describe(self.forecast(key), &mut planner, &outcome, generation);
            if let Some(object) = self.world.balancers.get_mut(key) {
                Arc::make_mut(object).status = status;
            }
            // A second round shows what follows if the search is in vain.
            if outcome.requeue != Requeue::Search {
                return;
            }
        }
    }

    async fn take_steps(
        &mut self,
        key: &Key,
        planner: &mut Planner,
    ) -> Result<Outcome, (Hindrance, Outcome)> {
        for _ in 0..MAX_STEPS {
            let read = match planner.next() {
                Step::Stop(outcome) => return Ok(outcome),
                Step::Read(read) => read,
                Step::Write(write) => match *write {
                    // The controller would save this read. A person wants the old values.
                    Write::Configure {
                        balancer,
                        data,
                        changes,
                        ..
                    } if changes.is_empty() => Read::Inspect { balancer, data },
                    write => {
                        self.assume(key, planner, write);
                        continue;
                    }
                },
            };
            if let Err(error) = self.read(planner, &read).await {
                let kind = match error {
                    Error::Busy(_) => Hindrance::Waiting,
                    _ => Hindrance::Error,
                };
                if let Some(outcome) = planner.read_failed(&read, error) {
                    return Err((kind, outcome));
                }
            }
        }
        Err((Hindrance::Error, Outcome::endless()))
    }

    /// The cloud knows nothing of assumed writes, so they are laid over its answers.
    async fn read(&mut self, planner: &mut Planner, read: &Read) -> providers::Result<()> {
        let Context { cloud, cluster, .. } = self.context;
        match read {
            Read::AnyList | Read::FreshList | Read::FreshEntry(_) => planner.learn(Fact::List {
                inventory: self.assumed.clone(),
                fresh: true,
            }),
            Read::Schedule(ticket) => planner.learn(Fact::Schedule(ticket.clone(), None)),
            Read::ListBegunNow => planner.learn(Fact::ListBegunNow(self.assumed.clone())),
            Read::Account => {
                let account = match self.account {
                    Some(account) => account,
                    None => cloud.account(NEED, &cluster.cache).await?,
                };
                planner.learn(Fact::Account(*self.account.insert(account)));
            }
            Read::Inspect { balancer, data } => {
                let id = balancer.id.clone();
                let real = self.inventory.get(&id).unwrap_or_else(|| balancer.clone());
                let read = Read::Inspect {
                    balancer: real,
                    data: data.clone(),
                };
                let reply = match self.inspected.get(&id) {
                    Some(inspection) => Ok(Fact::Inspection(inspection.clone())),
                    None => cloud.read(&read, NEED, &cluster.cache).await,
                };
                // The cluster goes on working, and has deleted it since the list.
                if let Err(Error::NotFound(_)) = reply {
                    self.assumed.set(&id, None);
                    planner.learn(Fact::Entry { id, balancer: None });
                    return Ok(());
                }
                let reply = reply?;
                let mut owner = None;
                if let Fact::Inspection(inspection) = &reply {
                    owner = Some(inspection.balancer.owner.clone());
                    self.inspected.insert(id.clone(), inspection.clone());
                }
                planner.learn(reply);
                // The inspection may be from before a mark that is assumed.
                if owner.is_some_and(|owner| owner != balancer.owner) {
                    let balancer = Some(Balancer::clone(balancer));
                    planner.learn(Fact::Entry { id, balancer });
                }
            }
            Read::Confirm(_) => planner.learn(cloud.read(read, NEED, &cluster.cache).await?),
        }
        Ok(())
    }

    fn assume(&mut self, key: &Key, planner: &mut Planner, write: Write) {
        let mut reply = write.expected();
        match &mut reply {
            Fact::Inspection(inspection) => {
                if write.balancer().is_none() {
                    inspection.balancer.id = format!("(new for {key})");
                }
                let id = &inspection.balancer.id;
                self.assumed.set(id, Some(&inspection.balancer));
                self.inspected.insert(id.clone(), inspection.clone());
            }
            Fact::Entry { id, balancer } => self.assumed.set(id, balancer.as_ref()),
            _ => {}
        }
        planner.wrote(&write, reply);
        self.forecast(key).writes.push(write);
    }

    fn forecast(&mut self, key: &Key) -> &mut Forecast {
        self.forecasts.entry(key.clone()).or_default()
    }
}

/// Says what the object's conditions and events would.
fn describe(
    forecast: &mut Forecast,
    planner: &mut Planner,
    outcome: &Outcome,
    generation: i64,
) -> Status {
    let notices = planner.take_notices().into_iter();
    let losses = notices.filter(|notice| notice.reason == Event::AddressChanged.reason());
    forecast.warnings.extend(losses.map(|loss| loss.message));
    let status = planner.status_at(outcome, generation);
    let holding = |kind| status.condition(kind).filter(|_| status.is(kind));
    if let Some(stall) = holding(STALLED) {
        forecast.hinder(Hindrance::Blocked, &stall.reason, &stall.message);
    }
    if !matches!(outcome.reason, Reason::UpToDate | Reason::HandedOver) {
        let kind = match outcome.requeue {
            _ if outcome.reason == Reason::WaitingForBackends => Hindrance::Waiting,
            Requeue::Poll | Requeue::Search => Hindrance::Waiting,
            _ => Hindrance::Blocked,
        };
        forecast.hinder(kind, outcome.reason, &outcome.message);
    }
    if let Some(lack) = holding(DEGRADED).filter(|it| !forecast.warnings.contains(&it.message)) {
        forecast.warnings.push(lack.message.clone());
    }
    status
}
