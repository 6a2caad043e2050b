//! A dry run: the controllers' plans for every balancer, with each write assumed instead of sent.

mod addresses;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use jiff::Timestamp;
use serde::Serialize;

use self::addresses::AssumedAddresses;
use super::executor::{Executor, Reply};
use crate::{
    api::{
        conditions::{DEGRADED, Reason, STALLED},
        events::Event,
        objects::{Ingress, Key},
        status::{Change, Status},
    },
    controllers::{Context, cluster},
    model::{Inspection, Inventory, Order},
    plan::{
        account::Account,
        balancer::{Desired, Fact, Goal, Hints, Need, Outcome, Planner, Read, Requeue, Write},
        claims, risks,
        schedule::Wait,
        service::{self, Step},
        subject::Subject,
        unattached::{self, Reserved, Unattached},
        world::World,
    },
    providers::{Error, Priority},
};

/// One list serves the whole run.
const NEED: Need = Need {
    priority: Priority::Change,
    max_age: Duration::MAX,
};

/// A move settles in about four passes. This limit only stops one that never would.
const MAX_PASSES: usize = 16;

pub struct Preview {
    /// Every object that has or wants a balancer, even if it is up to date.
    pub forecasts: BTreeMap<Key, Forecast>,
    /// The balancers that no object owns, and that the plan does not adopt.
    pub unattached: Vec<Unattached>,
    /// The reservations of this cluster that are in force now.
    pub reserved: Vec<Reserved>,
    /// The account as it is now.
    pub inventory: Inventory,
}

#[derive(Default)]
pub struct Forecast {
    pub writes: Vec<Write>,
    /// The addresses that its new balancer is sure to get.
    pub given: Vec<IpAddr>,
    /// What changes for clients in the Service's status.
    pub shown: Vec<Change>,
    /// Why the writes alone will not bring the balancer in sync.
    pub obstacles: Vec<Obstacle>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ObstacleKind {
    /// The obstacle goes away with time.
    Waiting,
    /// The obstacle stays until a person acts.
    Blocked,
    /// A read failed, so the plan is incomplete.
    Error,
}

impl Forecast {
    pub fn is_settled(&self) -> bool {
        self.writes.is_empty() && self.shown.is_empty() && self.obstacles.is_empty()
    }

    fn add_obstacle(&mut self, kind: ObstacleKind, reason: impl ToString, message: &str) {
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
    let inventory =
        (list.and_then(|it| it.value.into_whole())).context("cannot list the balancers")?;
    let world = context.cluster.cache.world().clone();
    let keys: BTreeSet<_> = (world.services.keys().chain(world.balancers.keys()))
        .cloned()
        .collect();
    let crd_installed = context.cluster.crd_installed().await?;
    let book = context.cloud.provider.balancers.address_book().await;
    let book = book.context("cannot read the addresses")?;
    let reserved = book
        .iter()
        .flat_map(|it| unattached::reserved(&context.policy, it));
    let reserved = reserved.filter(|it| it.is_in_force).collect();
    let mut run = DryRun {
        addresses: book.map(AssumedAddresses::new),
        context,
        now: context.clock.now(),
        crd_installed,
        account: None,
        failure: None,
        world: world.clone(),
        moving: BTreeSet::new(),
        assumed: inventory.clone(),
        inventory,
        inspected: BTreeMap::new(),
        forecasts: BTreeMap::new(),
    };
    run.follow(&keys).await?;
    // The two sides of a move alternate, so follow them until a pass changes nothing.
    for _ in 0..MAX_PASSES {
        let before = run.progress();
        run.follow(&run.moving.clone()).await?;
        if run.progress() == before {
            break;
        }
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
        reserved,
    })
}

struct DryRun<'a> {
    context: &'a Context,
    /// The cluster as it would be after the steps planned so far.
    world: World,
    now: Timestamp,
    crd_installed: Option<Timestamp>,
    account: Option<Account>,
    /// Set if the last read failed.
    failure: Option<ObstacleKind>,
    inventory: Inventory,
    /// The account as it would be after the writes planned so far.
    assumed: Inventory,
    /// `None` if the provider picks addresses itself.
    addresses: Option<AssumedAddresses>,
    /// The inspections by ID, real or assumed.
    inspected: BTreeMap<String, Inspection>,
    /// The givers and takers of all moves.
    moving: BTreeSet<Key>,
    forecasts: BTreeMap<Key, Forecast>,
}

impl DryRun<'_> {
    /// A snapshot of the moving objects, to detect when a pass changes nothing.
    fn progress(&self) -> String {
        let of = |key| (self.world.balancers.get(key), self.world.services.get(key));
        format!("{:?}", Vec::from_iter(self.moving.iter().map(of)))
    }

    /// Plans for these objects. Deletions go first, since another object may be waiting for the
    /// name or the balancer.
    async fn follow(&mut self, keys: &BTreeSet<Key>) -> anyhow::Result<()> {
        // Mirrors are planned before that, since a deletion must know of those that are about to be
        // created.
        keys.iter().try_for_each(|key| self.follow_service(key))?;
        for serving in [false, true] {
            for key in keys {
                if let Some(forecast) = self.forecasts.get_mut(key).filter(|_| !serving) {
                    forecast.obstacles.clear();
                }
                self.follow_service(key)?;
                self.follow_balancer(key, serving).await?;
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
                Step::CreateMirror(mirror) => {
                    let mirror = serde_json::from_value(mirror)
                        .with_context(|| format!("cannot read the mirror of {key}"))?;
                    self.world.balancers.insert(key.clone(), Arc::new(mirror));
                }
                Step::DeleteMirror => {
                    if let Some(mirror) = self.world.balancers.get_mut(key) {
                        Arc::make_mut(mirror).metadata.deletion_timestamp = Some(self.now);
                    }
                }
                Step::SetStatus(ingress, _) => self.show(key, ingress),
                Step::Withdraw(_) => self.show(key, Vec::new()),
                // `compare_status` reports this together with the change of the status.
                Step::Warn(notice) if notice.reason == Event::AddressMoved.reason() => {}
                Step::Warn(notice) => {
                    self.forecast(key).add_obstacle(
                        ObstacleKind::Blocked,
                        notice.reason,
                        &notice.message,
                    );
                }
                // These change nothing that the balancer's plan reads.
                Step::AddFinalizer
                | Step::RemoveFinalizer
                | Step::UpdateMirror(_)
                | Step::TearDown
                | Step::Report(_) => {}
            }
        }
        Ok(())
    }

    fn show(&mut self, key: &Key, ingress: Vec<Ingress>) {
        if let Some(service) = self.world.services.get_mut(key) {
            Arc::make_mut(service).status.load_balancer.ingress = ingress;
        }
    }

    /// Records how the Service's final status differs from `before`. Call it after all balancers
    /// are planned.
    fn compare_status(&mut self, key: &Key, before: &[Ingress]) {
        for step in service::plan(&self.context.policy, &self.world, key) {
            if let Step::SetStatus(ingress, _) = step {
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

    async fn follow_balancer(&mut self, key: &Key, serving: bool) -> cluster::Result<()> {
        let context = self.context;
        let subject = Subject::of(&self.world, key);
        let crd_is_going = subject.goes_with_the_crd(self.crd_installed);
        let goal = Goal::of(&context.policy, &self.world, &subject, crd_is_going);
        let Some(goal) = goal.filter(|goal| (*goal == Goal::Serve) == serving) else {
            return Ok(());
        };
        let status = subject.object.as_ref().map(|object| object.status.clone());
        let mut status = status.unwrap_or_default();
        // The planner does not update `Degraded` during a deletion, so a stale one would be
        // reported.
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
                show_changes: true,
                searched,
                ..Hints::default()
            };
            let mut planner = Planner::new(desired.clone(), status.clone(), hints, self.now);
            let outcome = self.take_steps(&mut planner).await?;
            let endless = (outcome == Outcome::endless()).then_some(ObstacleKind::Error);
            if let Some(kind) = endless.or(self.failure.take()) {
                self.forecast(key)
                    .add_obstacle(kind, outcome.reason, &outcome.message);
                break;
            }
            if outcome.requeue == Requeue::Never {
                self.world.balancers.remove(key);
                if subject.service.is_some_and(|it| it.metadata.is_deleting()) {
                    self.world.services.remove(key);
                } else if let Some(service) = self.world.services.get_mut(key).filter(|_| goal_ends)
                {
                    Arc::make_mut(service).metadata.finalizers.clear();
                }
                return Ok(());
            }
            let generation = subject
                .object
                .as_ref()
                .map_or(0, |it| it.metadata.generation);
            let status = describe(self.forecast(key), &mut planner, &outcome, generation);
            if let Some(object) = self.world.balancers.get_mut(key) {
                Arc::make_mut(object).status = status;
            }
            // A second round shows what happens if the missing balancer does not turn up.
            if outcome.requeue != Requeue::Search {
                break;
            }
        }
        Ok(())
    }

    /// Answers a read, with the planned writes applied on top of the provider's real answer.
    async fn answer(&mut self, read: &Read) -> Reply {
        let Context { cloud, cluster, .. } = self.context;
        let (inventory, fresh) = (self.assumed.clone(), true);
        let (balancer, data) = match read {
            Read::AnyList | Read::FreshList | Read::FreshEntry(_) => {
                return Ok(Fact::List { inventory, fresh });
            }
            Read::ListBegunNow => return Ok(Fact::ListBegunNow(inventory)),
            Read::Schedule(ticket) => return Ok(Fact::Schedule(ticket.clone(), None)),
            Read::Confirm(_) => return cloud.read(read, NEED, &cluster.cache).await,
            Read::Account => {
                let account = match self.account {
                    Some(account) => account,
                    None => cloud.account(NEED, &cluster.cache).await?,
                };
                return Ok(Fact::Account(*self.account.insert(account)));
            }
            Read::Inspect { balancer, data } => (balancer, data.clone()),
        };
        let id = balancer.id.clone();
        let mut reply = match self.inspected.get(&id) {
            Some(inspection) => Ok(Fact::Inspection(inspection.clone())),
            None => {
                let balancer = self.inventory.get(&id).unwrap_or_else(|| balancer.clone());
                let read = Read::Inspect { balancer, data };
                cloud.read(&read, NEED, &cluster.cache).await
            }
        };
        if let Ok(Fact::Inspection(inspection)) = &mut reply {
            // The real inspection does not have a planned change of the mark.
            inspection.balancer.owner = balancer.owner.clone();
            self.inspected.insert(id, inspection.clone());
        } else if let Err(Error::NotFound(_)) = reply {
            // The running controllers have deleted the balancer since the list was read.
            self.assumed.set(&id, None);
            return Ok(Fact::Entry { id, balancer: None });
        }
        reply
    }

    async fn give_addresses(
        &mut self,
        key: &Key,
        order: &Order,
        reply: &mut Inspection,
    ) -> Result<(), Error> {
        let Some(addresses) = &mut self.addresses else {
            return Ok(());
        };
        let uses = claims::uses(&self.context.policy, &self.world);
        let provider = &*self.context.cloud.provider.balancers;
        let probed = addresses.probe_for(order, uses, provider).await;
        probed.inspect_err(|_| self.failure = Some(ObstacleKind::Error))?;
        let wait = addresses.create(order, reply)?;
        let forecast = self.forecast(key);
        (wait.iter())
            .for_each(|it| forecast.add_obstacle(ObstacleKind::Waiting, Reason::AddressInUse, it));
        let given = reply.balancer.addresses.iter();
        forecast.given = given.filter(|it| !it.is_unspecified()).copied().collect();
        (forecast.warnings).extend(reply.warnings.iter().map(|it| it.message.clone()));
        Ok(())
    }

    fn forecast(&mut self, key: &Key) -> &mut Forecast {
        self.forecasts.entry(key.clone()).or_default()
    }
}

impl Executor for DryRun<'_> {
    async fn read(&mut self, _: &Planner, read: &Read) -> Reply {
        let reply = self.answer(read).await;
        self.failure = reply.as_ref().err().map(|error| match error {
            Error::Busy(_) => ObstacleKind::Waiting,
            _ => ObstacleKind::Error,
        });
        reply
    }

    async fn write(&mut self, planner: &Planner, write: &Write) -> Result<Reply, Wait> {
        let (key, mut reply) = (planner.key(), write.expected());
        if let Fact::Inspection(inspection) = &mut reply {
            if let Write::Create { order } = write {
                inspection.balancer.id = format!("(new for {key})");
                if let Err(refusal) = self.give_addresses(&key, order, inspection).await {
                    return Ok(Err(refusal));
                }
            }
            let id = &inspection.balancer.id;
            self.assumed.set(id, Some(&inspection.balancer));
            self.inspected.insert(id.clone(), inspection.clone());
        } else if let Fact::Entry { id, balancer } = &reply {
            self.assumed.set(id, balancer.as_ref());
        }
        self.addresses.iter_mut().for_each(|it| it.follow(write));
        self.forecast(&key).writes.push(write.clone());
        Ok(Ok(reply))
    }
}

/// Adds to the forecast what the object's conditions and events would say.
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
        forecast.add_obstacle(ObstacleKind::Blocked, &stall.reason, &stall.message);
    }
    if !matches!(outcome.reason, Reason::UpToDate | Reason::HandedOver) {
        let kind = match outcome.requeue {
            _ if outcome.reason == Reason::WaitingForBackends => ObstacleKind::Waiting,
            Requeue::Poll | Requeue::Search => ObstacleKind::Waiting,
            _ => ObstacleKind::Blocked,
        };
        forecast.add_obstacle(kind, outcome.reason, &outcome.message);
    }
    if let Some(lack) = holding(DEGRADED).filter(|it| !forecast.warnings.contains(&it.message)) {
        forecast.warnings.push(lack.message.clone());
    }
    status
}
