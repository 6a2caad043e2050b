//! A plan as people and scripts read it. The JSON is this module's types.

use std::{collections::BTreeMap, net::IpAddr, process::ExitCode};

use jiff::Timestamp;
use serde::Serialize;

use super::overlay::Placeholders;
use crate::{
    api::{objects::Key, status::Change},
    cli::{output::count, survey::Survey},
    controllers::balancer::preview::{Forecast, Obstacle, ObstacleKind, Preview},
    model::Balancer,
    plan::{
        balancer::{DeleteReason, MarkReason, Write},
        unattached::Cause,
    },
};

const ACTIONS: [&str; 5] = ["create", "adopt", "change", "retain", "delete"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(rename = "clusterID")]
    cluster_id: String,
    provider: &'static str,
    crd_installed: bool,
    up_to_date: usize,
    objects: Vec<Object>,
    retained: Vec<Leftover>,
    orphaned: Vec<Leftover>,
    waiting: Vec<Leftover>,
    /// The deleted balancers whose addresses are kept for their owners.
    reserved: Vec<Leftover>,
    #[serde(skip)]
    reserves_addresses: bool,
    #[serde(skip)]
    is_billed: bool,
    /// The balancers with an address that the plan deletes.
    lost: Vec<Leftover>,
    /// The number of balancers of each other cluster, by its ID.
    other_clusters: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct Object {
    namespace: String,
    name: String,
    steps: Vec<Step>,
    /// The changes to the status of the Service of this name.
    service: Vec<Change>,
    obstacles: Vec<Obstacle>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Step {
    action: &'static str,
    /// `None` for a balancer that is yet to be made.
    id: Option<String>,
    addresses: Vec<IpAddr>,
    summary: String,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Leftover {
    namespace: String,
    name: String,
    #[serde(rename = "clusterID")]
    cluster_id: Option<String>,
    id: String,
    addresses: Vec<IpAddr>,
    /// When its reservation ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
}

impl Report {
    pub fn new(survey: &Survey, preview: &Preview, placeholders: &Placeholders) -> Self {
        let policy = &survey.context.policy;
        let leftovers = |cause| {
            let chosen = preview.unattached.iter().filter(|it| it.cause == cause);
            chosen
                .map(|it| Leftover::new(&it.key, &it.balancer))
                .collect()
        };
        let mut other_clusters = BTreeMap::new();
        for mark in preview.inventory.iter().filter_map(|it| it.mark()) {
            *other_clusters
                .entry(mark.identity.cluster.clone())
                .or_default() += 1;
        }
        other_clusters.remove(&policy.cluster);
        let forecasts = &preview.forecasts;
        let is_given_again =
            |address: &IpAddr| forecasts.values().any(|it| it.given.contains(address));
        Self {
            cluster_id: policy.cluster.clone(),
            provider: policy.capabilities.name,
            crd_installed: survey.has_crd,
            up_to_date: forecasts.values().filter(|it| it.is_settled()).count(),
            objects: (forecasts.iter())
                .filter(|(_, it)| !it.is_settled() || !it.warnings.is_empty())
                .map(|(key, forecast)| Object::new(key, forecast, preview, placeholders))
                .collect(),
            retained: leftovers(Cause::Retained),
            orphaned: leftovers(Cause::Orphaned),
            waiting: leftovers(Cause::Waiting),
            reserved: (preview.reserved.iter())
                .map(|it| Leftover {
                    namespace: it.key.namespace.clone(),
                    name: it.key.name.clone(),
                    cluster_id: Some(policy.cluster.clone()),
                    id: it.id.clone(),
                    addresses: it.addresses.clone(),
                    until: Some(it.until),
                })
                .collect(),
            is_billed: policy.capabilities.is_billed,
            reserves_addresses: policy.capabilities.reserves_addresses,
            lost: (forecasts.iter().flat_map(losses))
                .filter(|it| !it.addresses.iter().all(is_given_again))
                .collect(),
            other_clusters,
        }
    }

    pub fn has_warnings(&self) -> bool {
        !self.lost.is_empty()
            || self.count_with_obstacle(ObstacleKind::Blocked) > 0
            || self.objects.iter().any(|it| !it.warnings.is_empty())
    }

    pub fn exit_status(&self) -> ExitCode {
        if self.count_with_obstacle(ObstacleKind::Error) > 0 {
            ExitCode::FAILURE
        } else if self.tally().is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(2)
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Cluster {} on {}", self.cluster_id, self.provider)];
        if !self.crd_installed {
            lines.push("The CRD is not installed, so any declared balancer looks orphaned.".into());
        }
        let mut section = |title: String, body: Vec<String>| {
            if !body.is_empty() {
                lines.extend([String::new(), title]);
                lines.extend(body.iter().map(|line| format!("  {line}")));
            }
        };
        for object in &self.objects {
            section(
                format!("{}/{}", object.namespace, object.name),
                object.lines(),
            );
        }
        let lost = match self.reserves_addresses {
            true => {
                "Addresses that would be lost, unless their owners return while they are reserved:"
            }
            false => "Addresses that would be lost permanently:",
        };
        let cost = match self.is_billed {
            true => "and still billed (mooring prune deletes one)",
            false => "and still holding an address (mooring prune deletes one)",
        };
        for (title, leftovers) in [
            (format!("Retained, {cost}:"), &self.retained),
            (format!("Orphaned, {cost}:"), &self.orphaned),
            (
                "Waiting for their objects, and left unchanged:".into(),
                &self.waiting,
            ),
            (
                "Reserved for their owners (mooring prune frees one):".into(),
                &self.reserved,
            ),
            (lost.into(), &self.lost),
        ] {
            let lines = leftovers.iter().map(|it| it.line(&self.cluster_id));
            section(title, lines.collect());
        }
        section(
            "Other clusters in this account:".into(),
            (self.other_clusters.iter())
                .map(|(id, balancers)| format!("{id}: {}", count(*balancers, "balancer")))
                .collect(),
        );
        let summary = match self.tally().join(", ").as_str() {
            "" => "No changes".into(),
            tally => format!("Plan: {tally}"),
        };
        let settled = self.up_to_date;
        lines.extend([String::new(), format!("{summary}. {settled} up to date.")]);
        lines
    }

    /// The counts for the summary line. Empty if nothing is left to do.
    fn tally(&self) -> Vec<String> {
        let actions = ACTIONS.map(|action| {
            let has_it = |it: &&Object| match &it.steps[..] {
                [] => action == "change" && !it.service.is_empty(),
                steps => steps.iter().any(|step| step.action == action),
            };
            (
                self.objects.iter().filter(has_it).count(),
                format!("to {action}"),
            )
        });
        let obstacles = [
            (ObstacleKind::Waiting, "waiting"),
            (ObstacleKind::Blocked, "blocked"),
            (ObstacleKind::Error, "not read"),
        ];
        let obstacles =
            obstacles.map(|(kind, words)| (self.count_with_obstacle(kind), words.into()));
        (actions.into_iter().chain(obstacles))
            .filter(|(number, _)| *number > 0)
            .map(|(number, words)| format!("{number} {words}"))
            .collect()
    }

    fn count_with_obstacle(&self, kind: ObstacleKind) -> usize {
        let has_it = |it: &&Object| it.obstacles.iter().any(|obstacle| obstacle.kind == kind);
        self.objects.iter().filter(has_it).count()
    }
}

impl Object {
    fn new(key: &Key, forecast: &Forecast, preview: &Preview, placeholders: &Placeholders) -> Self {
        let step = |write: &Write| {
            let real = write
                .balancer()
                .and_then(|it| preview.inventory.get(&it.id));
            let reworded = |change: Change| Change {
                new: placeholders.reword(&change.new),
                ..change
            };
            Step {
                action: action(write),
                id: real.as_ref().map(|it| it.id.clone()),
                addresses: real.map_or(forecast.given.clone(), |it| it.addresses.clone()),
                summary: placeholders.reword(&write.to_string()),
                changes: write.changes().into_iter().map(reworded).collect(),
            }
        };
        let obstacle = |obstacle: &Obstacle| Obstacle {
            message: placeholders.reword(&obstacle.message),
            ..obstacle.clone()
        };
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            steps: forecast.writes.iter().map(step).collect(),
            service: forecast.shown.clone(),
            obstacles: forecast.obstacles.iter().map(obstacle).collect(),
            warnings: forecast.warnings.clone(),
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for step in &self.steps {
            lines.push(format!("{}{}", step.summary, at(&step.addresses)));
            lines.extend(step.changes.iter().map(|change| match step.action {
                "create" => format!("    {}: {}", change.field, change.new),
                _ => format!("    {change}"),
            }));
        }
        if !self.service.is_empty() {
            lines.push("change the Service's status".into());
            lines.extend(self.service.iter().map(|change| format!("    {change}")));
        }
        for Obstacle {
            kind,
            reason,
            message,
        } in &self.obstacles
        {
            let kind = format!("{kind:?}").to_lowercase();
            lines.push(format!("{kind} ({reason}): {message}"));
        }
        lines.extend(self.warnings.iter().map(|it| format!("warning: {it}")));
        lines
    }
}

impl Leftover {
    fn new(key: &Key, balancer: &Balancer) -> Self {
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            cluster_id: balancer.mark().map(|mark| mark.identity.cluster.clone()),
            id: balancer.id.clone(),
            addresses: balancer.addresses.clone(),
            until: None,
        }
    }

    fn line(&self, this_cluster: &str) -> String {
        let until = self
            .until
            .map(|it| format!(", until {}", it.strftime("%FT%TZ")));
        let until = until.unwrap_or_default();
        let inherited = self
            .cluster_id
            .as_ref()
            .is_some_and(|it| it != this_cluster);
        format!(
            "{}/{}: balancer {}{}{until}{}",
            self.namespace,
            self.name,
            self.id,
            at(&self.addresses),
            if inherited {
                ", still owned by the old cluster"
            } else {
                ""
            }
        )
    }
}

fn losses((key, forecast): (&Key, &Forecast)) -> impl Iterator<Item = Leftover> {
    forecast.writes.iter().filter_map(move |write| match write {
        Write::Delete {
            balancer,
            why: DeleteReason::Unwanted,
            ..
        } if !balancer.addresses.is_empty() => Some(Leftover::new(key, balancer)),
        _ => None,
    })
}

fn action(write: &Write) -> &'static str {
    match write {
        Write::Create { .. } => "create",
        Write::Configure { .. } => "change",
        Write::Delete { .. } => "delete",
        Write::Mark { why, .. } => match why {
            MarkReason::TakeOver
            | MarkReason::Adopt
            | MarkReason::HandOver
            | MarkReason::Inherit
            | MarkReason::Regain => "adopt",
            MarkReason::RestoreMark | MarkReason::Refresh => "change",
            MarkReason::Retain => "retain",
        },
    }
}

fn at(addresses: &[IpAddr]) -> String {
    addresses.iter().map(|it| format!(" [{it}]")).collect()
}
