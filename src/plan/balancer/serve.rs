//! The way to a balancer that serves: find or make one, own it, configure it, publish it.

use std::{convert::Infallible, sync::Arc};

use super::{
    MarkReason, Next, Notice, Planner, Removal, Then, Write,
    find::{Found, Proof},
    stop,
};
use crate::{
    api::{conditions::Reason, events::Event, spec::Settings, validate::quoted},
    model::{Balancer, Owner, State},
    plan::wish::Source,
};

const MAX_FAILED_STARTS: u16 = 3;

impl Planner<'_> {
    pub(super) fn serve(&mut self) -> Next<Infallible> {
        let balancer = match self.find()? {
            Found::Ours(balancer) => balancer,
            Found::Claim(balancer, why) => return self.claim(balancer, why),
            Found::Lost(message) => return Err(stop(Then::Rest, Reason::OwnedElsewhere, message)),
            Found::Nothing => return self.obtain(),
        };
        self.take_up(&balancer);
        self.scrap_failed_start(&balancer)?;
        let hold = self.apply_hold(&balancer);
        let mark = self.mark(hold);
        if balancer.mark() != Some(&mark)
            && !self.wish.is_paused()
            && !self.may_point_at_released_port()
        {
            let regained = balancer.is_retained();
            self.await_active(&balancer)?;
            return self.write(Write::Mark {
                balancer,
                mark,
                why: if regained {
                    MarkReason::Regain
                } else {
                    MarkReason::EndHold
                },
            });
        }
        self.converge(&balancer)?;
        self.await_active(&balancer)?;
        self.publish(&balancer)?;
        self.remove_twins(&balancer)?;
        Err(stop(Then::Rest, Reason::UpToDate, ""))
    }

    pub(super) fn claim(&mut self, balancer: Arc<Balancer>, why: MarkReason) -> Next<Infallible> {
        // It is ours by its ID, and a pause or a failure can hold its mark up for long.
        let must_wait = self.parks_first() || balancer.state != State::Active;
        if why == MarkReason::RestoreMark && must_wait && self.may_point_at_released_port() {
            self.park_released(&balancer)?;
        }
        self.await_active(&balancer)?;
        let hold = match why {
            MarkReason::TakeOver => self.hold_for_take_over(&balancer)?,
            MarkReason::Inherit => balancer.mark().and_then(|mark| mark.hold.clone()),
            _ => None,
        };
        self.write(Write::Mark {
            balancer,
            mark: self.mark(hold),
            why,
        })
    }

    fn obtain(&mut self) -> Next<Infallible> {
        if let Some((reason, message)) = self.wish.refusal.clone() {
            return Err(stop(Then::Rest, reason, message));
        }
        self.fresh_list()?;
        let wanted = self.wish.settings.adopt_id.clone();
        if let Some(id) = wanted.filter(|id| !self.status.progress.replaced.contains(id)) {
            return self.adopt(id);
        }
        // A declared balancer may come before its Services; a mirror with no use is only a bill.
        let useful = self
            .wish
            .served()
            .any(|pool| self.wish.service.is_none() || pool.source != Source::NoNodePort);
        let Some(config) = self.wish.target(None).filter(|_| useful) else {
            return Err(stop(
                Then::Rest,
                Reason::NothingToServe,
                self.wish.notes.join("; "),
            ));
        };
        // A neighbour that has this one's default name, by adoption or by choice, cannot block it.
        let ours = &self.wish.identity;
        let is_neighbours = |other: &Balancer| {
            other
                .mark()
                .is_some_and(|mark| mark.identity.cluster == ours.cluster)
        };
        let is_namesake = |other: &&Arc<Balancer>| {
            other.name == config.name
                && !self.status.progress.deleting.contains(&other.id)
                && (self.wish.settings.cloud_name.is_some() || !is_neighbours(other))
        };
        if let Some(other) = self.entries().find(is_namesake) {
            let message = format!(
                "a balancer named {} exists, and nothing proves that it is this one: its ID is {}",
                quoted(&config.name),
                other.id
            );
            return Err(stop(Then::Rest, Reason::Conflict, message));
        }
        self.require_account(Proof::Sibling)?;
        self.write(Write::Create {
            order: self.order(self.mark(None), config),
        })
    }

    fn adopt(&mut self, id: String) -> Next<Infallible> {
        let refuse =
            |reason, why: &str| Err(stop(Then::Rest, reason, format!("adoptID {id}: {why}")));
        let Some(balancer) = self.entry(&id) else {
            return refuse(Reason::Conflict, "the account has no such balancer");
        };
        let ours = &self.wish.identity;
        let retained_here = balancer.mark().is_some_and(|mark| {
            let cluster = &mark.identity.cluster;
            mark.retained
                && mark.identity.namespace == ours.namespace
                && (*cluster == ours.cluster || self.policy.inherit_from.as_ref() == Some(cluster))
        });
        match balancer.owner {
            Owner::Nobody if !self.policy.trusts(&ours.namespace) => refuse(
                Reason::UntrustedNamespace,
                "importing a balancer needs the namespace in --trusted-namespaces",
            ),
            Owner::Marked(_) | Owner::Unreadable if !retained_here => refuse(
                Reason::Conflict,
                "it has an owner, and was not retained by this namespace; a Service hands its own over once it has the annotation mooring.dev/balancer",
            ),
            _ if self.wish.adopt_id_is_held => refuse(
                Reason::Conflict,
                "it has an owner: another object of this namespace",
            ),
            _ => self.claim(balancer, MarkReason::Adopt),
        }
    }

    fn scrap_failed_start(&mut self, balancer: &Arc<Balancer>) -> Next<()> {
        let never_had_address = balancer.addresses.is_empty()
            && self.status.addresses.is_empty()
            && !self.is_published(balancer);
        let imported = self.wish.settings.adopt_id.as_ref() == Some(&balancer.id);
        let may_retry =
            self.status.progress.failed_starts < MAX_FAILED_STARTS && self.wish.refusal.is_none();
        if matches!(balancer.state, State::Failed(_)) && never_had_address && !imported && may_retry
        {
            return self.write(Write::Delete {
                balancer: balancer.clone(),
                why: Removal::FailedStart,
            });
        }
        Ok(())
    }

    fn publish(&mut self, balancer: &Balancer) -> Next<()> {
        if balancer.addresses.is_empty() {
            self.fresh_entry(balancer)?;
            return Err(stop(
                Then::Poll,
                self.working_reason(),
                format!("balancer {} has no address", balancer.id),
            ));
        }
        let open = self
            .status
            .backends
            .as_ref()
            .is_some_and(|backends| backends.total > 0);
        if open || !self.status.addresses.is_empty() || !self.lacks_source_ranges() {
            self.show_addresses(balancer);
        }
        if self.wish.refusal.is_none() {
            self.status.progress.in_effect = Some(self.wish.edition.clone());
        }
        self.status.progress.failed_starts = 0;
        // These take effect without the cloud.
        let wanted = &self.wish.settings;
        self.status.settings = self.status.settings.take().map(|in_cloud| Settings {
            node_selector: wanted.node_selector.clone(),
            max_nodes: wanted.max_nodes,
            proxy_protocol: wanted.proxy_protocol,
            hostname: wanted.hostname.clone(),
            deletion_policy: wanted.deletion_policy,
            location: self.status.location.clone(),
            ..in_cloud
        });
        Ok(())
    }

    pub(super) fn show_addresses(&mut self, balancer: &Balancer) {
        let addresses: Vec<_> = balancer.addresses.iter().map(ToString::to_string).collect();
        if !addresses.is_empty() && addresses != self.status.addresses {
            let message = format!(
                "balancer {} serves at {}",
                balancer.id,
                addresses.join(", ")
            );
            self.notices
                .push(Notice::of(Event::EnsuredLoadBalancer, message));
            self.status.addresses = addresses;
        }
    }

    fn remove_twins(&mut self, keeper: &Balancer) -> Next<()> {
        let twin = self
            .marked()
            .find(|twin| twin.id != keeper.id && !self.is_published(twin))
            .cloned();
        twin.map_or(Ok(()), |balancer| {
            self.write(Write::Delete {
                balancer,
                why: Removal::Twin,
            })
        })
    }
}
