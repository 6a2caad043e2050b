//! Which balancer in the cloud is this object's, if any. An absence needs more proof than a presence.

use std::{collections::BTreeSet, sync::Arc};

use super::{MarkReason, Next, Notice, Planner, Read, Step, Then, stop};
use crate::{
    api::{conditions::Reason, events::Event, status::Progress},
    model::{Balancer, Config, Owner},
    plan::{account::Account, subject::Goal, wish::Source},
};

const REPLACED_KEPT: usize = 8;

pub(super) enum Found {
    Ours(Arc<Balancer>),
    /// Provably meant for this object, and not marked as its yet.
    Claim(Arc<Balancer>, MarkReason),
    /// The recorded balancer has another owner now.
    Lost(String),
    Nothing,
}

/// What it takes to believe that the account is this cluster's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    /// Another balancer of the cluster in its list, or else as `NotWrong`. That costs no request,
    /// but does not serve to give a balancer up: one made before any node had an ID can be anywhere.
    Sibling,
    /// Its servers do not speak against it. They cannot until a node has a provider ID.
    NotWrong,
    /// It holds a server of the cluster or, while servers cannot tell, another of its balancers.
    Right,
}

impl Planner<'_> {
    pub(super) fn find(&mut self) -> Next<Found> {
        self.forget_deleted();
        if let Some(found) = self.recorded()? {
            return Ok(found);
        }
        let keeper = self
            .marked()
            .min_by_key(|twin| (!self.is_published(twin), twin.created, twin.id.clone()));
        if let Some(keeper) = keeper {
            return Ok(Found::Ours(keeper.clone()));
        }
        self.await_deletions()?;
        if self.status.progress.creating_since.is_some() {
            self.search(
                self.working_reason(),
                "a create got no clear answer: looking for the balancer".into(),
            )?;
            self.require_account(Proof::NotWrong)?;
            self.status.progress.creating_since = None;
        }
        let inherited = self
            .entries()
            .filter(|balancer| self.is_inherited(balancer));
        match inherited.min_by_key(|twin| (!self.is_published(twin), twin.created)) {
            Some(balancer) => Ok(Found::Claim(balancer.clone(), MarkReason::Inherit)),
            None => Ok(self.former()?.map_or(Found::Nothing, |balancer| {
                Found::Claim(balancer, MarkReason::TakeOver)
            })),
        }
    }

    fn recorded(&mut self) -> Next<Option<Found>> {
        let Some(id) = self.status.id.clone() else {
            return Ok(None);
        };
        let lost = Found::Lost(format!(
            "balancer {id} carries another owner's mark, and is left alone"
        ));
        let Some(balancer) = self.entry(&id) else {
            if self.status.progress.owned_elsewhere {
                return Ok(Some(lost));
            }
            return self.give_up(id).map(|()| None);
        };
        if self.status.progress.deleting.contains(&id) {
            self.await_deletion(&balancer)
        } else if self.is_ours(&balancer) {
            // One that was never published may yet lose to a twin.
            Ok((!self.status.addresses.is_empty()).then_some(Found::Ours(balancer)))
        } else if balancer.owner == Owner::Nobody {
            Ok(Some(Found::Claim(balancer, MarkReason::RestoreMark)))
        } else if self.is_inherited(&balancer) {
            Ok(Some(Found::Claim(balancer, MarkReason::Inherit)))
        } else {
            self.fresh_entry(&balancer)?;
            let cluster = balancer.mark().map(|mark| &mark.identity.cluster);
            // It was retained, and a neighbour adopted it before this object had regained it.
            if cluster == Some(&self.wish.identity.cluster) && self.status.addresses.is_empty() {
                self.forget_balancer();
                return Ok(None);
            }
            self.status.progress.owned_elsewhere = true;
            Ok(Some(lost))
        }
    }

    /// Calls the recorded balancer gone: after a minute, in the right account, and asked for by ID.
    fn give_up(&mut self, id: String) -> Next<()> {
        let reason = if self.status.addresses.is_empty() {
            self.working_reason()
        } else {
            Reason::Missing
        };
        self.search(reason, format!("balancer {id} is not in the cloud's list"))?;
        // A 404 may come from the wrong account. The proof's new list makes the planner forget it,
        // so it is asked for twice: a change of credentials spoils one answer at most.
        if !self.fresh.contains(&id) {
            return Err(Step::Read(Read::Confirm(id)));
        }
        self.require_account(Proof::Right)?;
        if self.goal == Goal::Serve && !self.status.addresses.is_empty() {
            let addresses = self.status.addresses.join(", ");
            let message = format!(
                "balancer {id} was deleted outside Mooring: {addresses} is lost, and the new one will have another address"
            );
            self.notices
                .push(Notice::of(Event::AddressChanged, message));
        }
        let replaced = &mut self.status.progress.replaced;
        replaced.insert(0, id);
        replaced.truncate(REPLACED_KEPT);
        self.forget_balancer();
        Ok(())
    }

    pub(super) fn search(&self, reason: Reason, message: String) -> Next<()> {
        self.fresh_list()?;
        if self.hints.waited {
            Ok(())
        } else {
            Err(stop(Then::Search, reason, message))
        }
    }

    /// Whether an absence from the list can be believed: in another account, everything looks gone.
    pub(super) fn require_account(&self, proof: Proof) -> Next<()> {
        let cluster = &self.wish.identity.cluster;
        let has_sibling = self
            .inventory
            .as_ref()
            .is_some_and(|list| list.lists_cluster(cluster));
        let suffices = match self.account {
            _ if has_sibling && proof == Proof::Sibling => return Ok(()),
            None => return Err(Step::Read(Read::Account)),
            Some(Account::Proven) => true,
            Some(Account::Unknown) => has_sibling || proof != Proof::Right,
            Some(Account::Wrong) => false,
        };
        if !suffices {
            return Err(stop(
                Then::Retry,
                Reason::AccountUnproven,
                "the account holds none of this cluster's servers: are the credentials for another one?",
            ));
        }
        // The credentials may change at any moment, so the verdict needs a list on either side.
        if self.listed_again {
            Ok(())
        } else {
            Err(Step::Read(Read::ListBegunNow))
        }
    }

    pub(super) fn await_deletions(&self) -> Next<()> {
        let doomed = self
            .status
            .progress
            .deleting
            .iter()
            .find_map(|id| self.entry(id));
        doomed.map_or(Ok(()), |doomed| self.await_deletion(&doomed))
    }

    fn await_deletion<T>(&self, balancer: &Balancer) -> Next<T> {
        self.fresh_entry(balancer)?;
        Err(stop(
            Then::Poll,
            self.working_reason(),
            format!("the cloud is deleting balancer {}", balancer.id),
        ))
    }

    fn forget_deleted(&mut self) {
        let mut deleting = std::mem::take(&mut self.status.progress.deleting);
        for id in deleting
            .extract_if(.., |id| self.entry(id).is_none())
            .collect::<Vec<_>>()
        {
            if self.status.id == Some(id) {
                self.forget_balancer();
                self.deleted = true;
            }
        }
        self.status.progress.deleting = deleting;
    }

    fn forget_balancer(&mut self) {
        let status = &mut self.status;
        (
            status.id,
            status.location,
            status.provider_state,
            status.backends,
        ) = (None, None, None, None);
        status.addresses.clear();
        let Progress {
            deleting,
            replaced,
            failed_starts,
            ..
        } = std::mem::take(&mut status.progress);
        status.progress = Progress {
            deleting,
            replaced,
            failed_starts,
            ..Progress::default()
        };
    }

    /// Records the balancer as this object's.
    pub(super) fn take_up(&mut self, balancer: &Balancer) {
        if self.status.id.as_ref() != Some(&balancer.id) {
            let node_ports = std::mem::take(&mut self.status.progress.node_ports);
            self.forget_balancer();
            self.status.progress.node_ports = node_ports;
            self.status.id = Some(balancer.id.clone());
            self.status.provider_state = self.provider_states.get(&balancer.id).cloned();
        }
        self.status.progress.creating_since = None;
        self.status.progress.owned_elsewhere = false;
        self.status.location = balancer.location.first().cloned();
    }

    /// Those that carry our mark and are not being deleted.
    pub(super) fn marked(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.entries().filter(|balancer| {
            self.is_ours(balancer) && !self.status.progress.deleting.contains(&balancer.id)
        })
    }

    fn is_ours(&self, balancer: &Balancer) -> bool {
        balancer
            .mark()
            .is_some_and(|mark| mark.identity == self.wish.identity)
    }

    fn is_inherited(&self, balancer: &Balancer) -> bool {
        let ours = &self.wish.identity;
        balancer
            .mark()
            .map(|mark| &mark.identity)
            .is_some_and(|theirs| {
                self.policy.inherit_from.as_ref() == Some(&theirs.cluster)
                    && (&theirs.namespace, &theirs.name) == (&ours.namespace, &ours.name)
            })
    }

    /// Whether its address is, or ever was as far as can be told, in a status.
    pub(super) fn is_published(&self, balancer: &Balancer) -> bool {
        let on_service = self
            .wish
            .service
            .iter()
            .flat_map(|service| &service.addresses);
        let mut shown = self.status.addresses.iter().chain(on_service);
        shown.any(|shown| {
            shown
                .parse()
                .is_ok_and(|address| balancer.addresses.contains(&address))
        }) || self.status.progress.replaced.contains(&balancer.id)
            || balancer.is_retained()
    }

    /// The balancer that the provider's former CCM made for this Service. A name alone proves
    /// nothing, since anyone can type one into an annotation, and anyone can choose a node port.
    fn former(&self) -> Next<Option<Arc<Balancer>>> {
        let Some(service) = &self.wish.service else {
            return Ok(None);
        };
        let Some(former_name) = &service.former_name else {
            return Ok(None);
        };
        let unowned = |name: &str| {
            let named = self
                .entries()
                .filter(|balancer| balancer.owner == Owner::Nobody && balancer.name == name);
            let mut named: Vec<_> = named
                .filter(|balancer| !self.status.progress.deleting.contains(&balancer.id))
                .collect();
            named.sort_by_key(|balancer| (!self.is_published(balancer), balancer.created));
            named
        };
        let (derived, typed) = (unowned(former_name), unowned(&self.wish.name));
        // The former CCM made a second balancer when the name annotation changed.
        let published = derived
            .iter()
            .chain(&typed)
            .find(|balancer| self.is_published(balancer));
        if let Some(balancer) = published.or(derived.first()) {
            return Ok(Some(Arc::clone(balancer)));
        }
        for balancer in typed {
            let service_is_older = service
                .created
                .zip(balancer.created)
                .is_some_and(|(service, balancer)| service <= balancer);
            if service_is_older
                && self
                    .detail(balancer)?
                    .config
                    .is_some_and(|running| self.serves_our_nodes(&running))
            {
                return Ok(Some(balancer.clone()));
            }
        }
        Ok(None)
    }

    fn serves_our_nodes(&self, running: &Config) -> bool {
        let wanted = self.wish.served().filter_map(|pool| match pool.source {
            Source::Nodes { port } => Some((pool.listener.key(), port)),
            _ => None,
        });
        let mut found = BTreeSet::new();
        for listener in &running.listeners {
            for backend in &listener.backends {
                if self.wish.members.node_at(backend.address).is_none() {
                    return false;
                }
                found.insert((listener.key(), backend.port));
            }
        }
        !found.is_empty() && found == wanted.collect()
    }
}
