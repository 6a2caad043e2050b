//! The four writes to a cloud, and why each is made.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use super::Fact;
use crate::{
    api::status::Change,
    model::{Balancer, Inspection, Mark, Order, Owner, Process, ProviderData, State},
    plan::diff::diff,
};

#[derive(Clone, Debug)]
pub enum Write {
    Create {
        order: Order,
    },
    /// `changes` is empty if the running configuration was not read.
    Configure {
        balancer: Arc<Balancer>,
        data: ProviderData,
        order: Order,
        changes: Vec<Change>,
        why: UpdateReason,
    },
    Mark {
        balancer: Arc<Balancer>,
        mark: Mark,
        why: MarkReason,
    },
    Delete {
        balancer: Arc<Balancer>,
        why: DeleteReason,
        /// The addresses that its object asks for.
        asked_for: Vec<IpAddr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateReason {
    Follow,
    /// Only the backends' roles change. That happens with every rollout, so users are not told.
    Roles,
    RepairDrift,
    Park,
    /// Starts a stopped balancer with its last configuration, and its released ports parked.
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkReason {
    TakeOver,
    Adopt,
    HandOver,
    Inherit,
    Regain,
    RestoreMark,
    Refresh,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteReason {
    Unwanted,
    Duplicate,
    FailedStart,
    /// By `mooring prune`.
    Pruned,
}

impl Write {
    pub fn balancer(&self) -> Option<&Arc<Balancer>> {
        match self {
            Self::Create { .. } => None,
            Self::Configure { balancer, .. }
            | Self::Mark { balancer, .. }
            | Self::Delete { balancer, .. } => Some(balancer),
        }
    }

    pub fn is_for(&self, reason: UpdateReason) -> bool {
        matches!(self, Self::Configure { why, .. } if *why == reason)
    }

    /// Whether the write is based on the running configuration. It may park listeners, restore
    /// narrower source ranges and, after a rejection, refresh nodes.
    pub fn is_parking(&self) -> bool {
        self.is_for(UpdateReason::Park) || self.is_for(UpdateReason::Restart)
    }

    pub fn changes_only_roles(&self) -> bool {
        matches!(
            self,
            Self::Configure {
                why: UpdateReason::Roles,
                ..
            }
        )
    }

    /// Whether the write is a mark or a delete. Those must not be based on old reads.
    pub fn changes_ownership(&self) -> bool {
        matches!(self, Self::Mark { .. } | Self::Delete { .. })
    }

    pub fn changes(&self) -> Vec<Change> {
        match self {
            Self::Create { order } => diff(None, &order.config),
            Self::Configure { changes, .. } => changes.clone(),
            Self::Mark { .. } | Self::Delete { .. } => Vec::new(),
        }
    }

    /// The reply of a provider that does all that it is asked, at once. `mooring plan` uses it in
    /// place of the write.
    pub fn expected(&self) -> Fact {
        let running = |balancer: Balancer, order: &Order| {
            let config = Some(order.config.clone());
            Fact::Inspection(Inspection {
                balancer,
                config,
                process: Process::Current,
                unmanaged: Vec::new(),
                health: BTreeMap::new(),
                connections: None,
                warnings: Vec::new(),
            })
        };
        match self {
            Self::Create { order } => {
                let balancer = Balancer {
                    id: "(new)".into(),
                    name: order.config.name.clone(),
                    owner: Owner::Marked(order.mark.clone()),
                    state: State::Active,
                    addresses: vec![Ipv4Addr::UNSPECIFIED.into()],
                    subnets: Vec::new(),
                    direct_subnets: Vec::new(),
                    pools: Vec::new(),
                    active_host: None,
                    location: order.location.iter().cloned().collect(),
                    created: None,
                    updated: None,
                    notes: Vec::new(),
                };
                running(balancer, order)
            }
            Self::Configure {
                balancer, order, ..
            } => running(Balancer::clone(balancer), order),
            Self::Mark { balancer, mark, .. } => Fact::Entry {
                id: balancer.id.clone(),
                balancer: Some(Balancer {
                    owner: Owner::Marked(mark.clone()),
                    ..Balancer::clone(balancer)
                }),
            },
            Self::Delete { balancer, .. } => Fact::Entry {
                id: balancer.id.clone(),
                balancer: None,
            },
        }
    }
}

/// Completes the sentence "Mooring would ...".
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (balancer, (verb, rest)) = match self {
            Self::Create { order } => return write!(f, "create balancer {}", order.config.name),
            Self::Configure { balancer, why, .. } => (balancer, why.words()),
            Self::Mark { balancer, why, .. } => (balancer, why.words()),
            Self::Delete { balancer, why, .. } => (balancer, why.words()),
        };
        write!(f, "{verb} balancer {}{rest}", balancer.id)
    }
}

/// What comes before the balancer's ID, and what after it.
type Words = (&'static str, &'static str);

impl UpdateReason {
    fn words(self) -> Words {
        match self {
            Self::Follow | Self::Roles => ("change", ""),
            Self::RepairDrift => ("repair", ""),
            Self::Park => ("park listeners of", ""),
            Self::Restart => ("start", ", which had stopped"),
        }
    }
}

impl MarkReason {
    fn words(self) -> Words {
        match self {
            Self::TakeOver => ("adopt", ", which the old CCM created"),
            Self::Adopt => ("adopt", ", which adoptID names"),
            Self::HandOver => ("adopt", ", which its owner hands over"),
            Self::Inherit => ("adopt", ", which the old cluster owned"),
            Self::Regain => ("adopt", ", which was retained"),
            Self::RestoreMark => ("mark", ", whose mark was removed"),
            Self::Refresh => ("mark", ", whose hold or former owner is outdated"),
            Self::Retain => ("retain", ", which keeps its address"),
        }
    }
}

impl DeleteReason {
    fn words(self) -> Words {
        match self {
            Self::Unwanted | Self::Pruned => ("delete", ""),
            Self::Duplicate => ("delete", ", a duplicate of the one that was published"),
            Self::FailedStart => ("delete", ", which failed before it had an address"),
        }
    }
}
