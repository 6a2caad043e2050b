//! What passes between the planner and whoever carries its plan out.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, sync::Arc};

use crate::{
    api::{conditions::Reason, events::Event, status::Change},
    model::{Balancer, Detail, Inventory, Mark, Order, Owner, ProviderData, State},
    plan::{account::Account, diff::diff, notice::Notice},
};

#[derive(Debug)]
pub enum Step {
    Read(Read),
    Write(Box<Write>),
    Stop(Halt),
}

#[derive(Debug)]
pub enum Read {
    /// Any age will do.
    AnyList,
    /// One that was begun a few seconds ago at most.
    FreshList,
    /// A fresh list will do too.
    FreshEntry(String),
    /// By its ID, since a list can skip an entry.
    Confirm(String),
    /// From a list of servers that is begun now.
    Account,
    ListBegunNow,
    Detail {
        balancer: Arc<Balancer>,
        data: ProviderData,
    },
}

#[derive(Debug)]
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
        why: Update,
    },
    Mark {
        balancer: Arc<Balancer>,
        mark: Mark,
        why: MarkReason,
    },
    Delete {
        balancer: Arc<Balancer>,
        why: Removal,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Follow,
    RepairDrift,
    Park,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkReason {
    TakeOver,
    Adopt,
    Inherit,
    Regain,
    RestoreMark,
    EndHold,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Unwanted,
    Twin,
    FailedStart,
}

#[derive(Debug)]
pub enum Fact {
    List {
        inventory: Inventory,
        fresh: bool,
    },
    ListBegunNow(Inventory),
    Entry {
        id: String,
        balancer: Option<Balancer>,
    },
    Account(Account),
    ProviderState {
        id: String,
        state: String,
    },
    Detail(Detail),
    /// A delete was accepted.
    Accepted,
}

#[derive(Clone, Debug)]
pub struct Halt {
    pub then: Then,
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// Until something changes.
    Rest,
    /// The cloud is at work: look again soon.
    Poll,
    /// The balancer is not in the list: look again soon, and count the time.
    Search,
    /// After a back-off.
    Retry,
    /// Until the balancer has earned its next write.
    AwaitRation,
    /// The cloud holds nothing more for this object.
    Release,
}

impl Halt {
    pub fn new(then: Then, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            then,
            reason,
            message: message.into(),
        }
    }

    pub fn released() -> Self {
        Self::new(Then::Release, Reason::Deleting, "")
    }

    pub fn slowed() -> Self {
        Self::new(
            Then::AwaitRation,
            Reason::Slowed,
            "this balancer changes so often that its next write has to wait",
        )
    }
}

impl From<Halt> for Step {
    fn from(halt: Halt) -> Self {
        Self::Stop(halt)
    }
}

pub fn join(changes: &[Change]) -> String {
    changes
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join("; ")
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

    pub fn is_parking(&self) -> bool {
        matches!(
            self,
            Self::Configure {
                why: Update::Park,
                ..
            }
        )
    }

    /// Whether it counts against the balancer's share of writes.
    pub fn is_rationed(&self) -> bool {
        matches!(
            self,
            Self::Create { .. }
                | Self::Configure {
                    why: Update::Follow | Update::RepairDrift,
                    ..
                }
        )
    }

    pub fn changes(&self) -> Vec<Change> {
        match self {
            Self::Create { order } => diff(None, &order.config),
            Self::Configure { changes, .. } => changes.clone(),
            Self::Mark { .. } | Self::Delete { .. } => Vec::new(),
        }
    }

    /// The reply of a cloud that does all that it is asked, at once.
    pub fn expected(&self) -> Fact {
        let running = |balancer: Balancer, order: &Order| {
            let config = Some(order.config.clone());
            Fact::Detail(Detail {
                balancer,
                config,
                oddities: Vec::new(),
                health: BTreeMap::new(),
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
                    location: order.location.iter().cloned().collect(),
                    created: None,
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

    /// Said before the write, which may fail after the evidence has gone.
    pub(super) fn warning(&self) -> Option<Notice> {
        let Self::Configure {
            why: Update::RepairDrift,
            changes,
            ..
        } = self
        else {
            return None;
        };
        Some(Notice::of(
            Event::Drifted,
            format!(
                "the balancer was changed outside Mooring, and is put back: {}",
                join(changes)
            ),
        ))
    }

    /// Said after it.
    pub(super) fn notice(&self) -> Notice {
        let event = match self {
            Self::Create { .. } => Event::CreatingLoadBalancer,
            Self::Configure {
                why: Update::Park, ..
            } => Event::ParkedLoadBalancer,
            Self::Configure { .. } => Event::UpdatedLoadBalancer,
            Self::Mark {
                why: MarkReason::Retain,
                ..
            } => Event::RetainedLoadBalancer,
            Self::Mark {
                why: MarkReason::EndHold | MarkReason::RestoreMark,
                ..
            } => Event::MarkedLoadBalancer,
            Self::Mark { .. } => Event::AdoptedLoadBalancer,
            Self::Delete { .. } => Event::DeletingLoadBalancer,
        };
        Notice::of(event, format!("the cloud accepted a request to {self}"))
    }
}

/// Completes the sentence "Mooring would ...".
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, rest) = match self {
            Self::Create { order } => return write!(f, "create balancer {}", order.config.name),
            Self::Configure {
                why: Update::Follow,
                ..
            } => ("change", ""),
            Self::Configure {
                why: Update::RepairDrift,
                ..
            } => ("repair", ""),
            Self::Configure {
                why: Update::Park, ..
            } => ("park listeners of", ""),
            Self::Mark {
                why: MarkReason::TakeOver,
                ..
            } => ("adopt", ", which the former CCM made"),
            Self::Mark {
                why: MarkReason::Adopt,
                ..
            } => ("adopt", ", which adoptID names"),
            Self::Mark {
                why: MarkReason::Inherit,
                ..
            } => ("adopt", ", which the former cluster owned"),
            Self::Mark {
                why: MarkReason::Regain,
                ..
            } => ("adopt", ", which was retained"),
            Self::Mark {
                why: MarkReason::RestoreMark,
                ..
            } => ("mark", ", whose mark was removed"),
            Self::Mark {
                why: MarkReason::EndHold,
                ..
            } => ("mark", " as edited since its take-over"),
            Self::Mark {
                why: MarkReason::Retain,
                ..
            } => ("retain", ", which stays billed"),
            Self::Delete {
                why: Removal::Unwanted,
                ..
            } => ("delete", ""),
            Self::Delete {
                why: Removal::Twin, ..
            } => ("delete", ", a twin that was never published"),
            Self::Delete {
                why: Removal::FailedStart,
                ..
            } => ("delete", ", which failed before it had an address"),
        };
        let id = self
            .balancer()
            .map(|balancer| balancer.id.as_str())
            .unwrap_or_default();
        write!(f, "{verb} balancer {id}{rest}")
    }
}
