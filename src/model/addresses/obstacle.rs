//! The reasons why a balancer cannot have an address, and their messages.

use std::net::IpAddr;

use super::{AddressBook, Applicant, Holder, Pool, Reservation, Use};
use crate::{
    api::{conditions::Reason, names, objects::Key, validate::quoted},
    model::{Identity, error::Error},
};

/// How a balancer would get an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acquisition {
    /// The object asks for it, or its Service shows it.
    Request,
    /// The address comes from the reservation that the object names, or left behind.
    Return,
    /// The object asks for no address in particular.
    Assignment,
}

pub enum Obstacle<'a> {
    OutsidePools,
    /// The object asks for another pool.
    OtherPool(&'a Pool),
    ClosedPool(&'a Pool),
    Held(&'a Holder),
    Used(&'a Use),
    Reserved(&'a Reservation),
    MayBeServed,
    /// A probe was answered by the machine with this hardware address.
    Answered(&'a str),
}

impl AddressBook {
    pub(super) fn obstacle(
        &self,
        address: IpAddr,
        applicant: &Applicant,
        acquisition: Acquisition,
    ) -> Option<Obstacle<'_>> {
        self.obstacle_of_pool(address, applicant)
            .or_else(|| self.competing_claim(address, applicant, acquisition))
    }

    pub(super) fn obstacle_of_pool(
        &self,
        address: IpAddr,
        applicant: &Applicant,
    ) -> Option<Obstacle<'_>> {
        let Some(pool) = self.pools.of(address) else {
            return Some(Obstacle::OutsidePools);
        };
        if !pool.admits(&applicant.identity.namespace) {
            return Some(Obstacle::ClosedPool(pool));
        }
        let asked = applicant.request.pool.as_ref();
        (asked.is_some_and(|it| *it != pool.name)).then_some(Obstacle::OtherPool(pool))
    }

    /// Any other holder of the address, or claim to it. Reservations are checked last, since they
    /// are the only obstacle that a full pool may override.
    pub(super) fn competing_claim(
        &self,
        address: IpAddr,
        applicant: &Applicant,
        acquisition: Acquisition,
    ) -> Option<Obstacle<'_>> {
        if let Some(holder) = self.holders.get(&address) {
            return Some(Obstacle::Held(holder));
        }
        if let Some(usage) =
            (self.uses(address)).find(|it| self.blocks(it, address, applicant, acquisition))
        {
            return Some(Obstacle::Used(usage));
        }
        let may_wait = acquisition == Acquisition::Request && applicant.may_wait_for(address);
        let machine = (self.probes.as_ref()).and_then(|it| it.machine_at(address, may_wait));
        if let Some(machine) = machine {
            return Some(Obstacle::Answered(machine));
        }
        let reservation = self.reservation(address);
        let is_own = acquisition != Acquisition::Assignment
            && reservation.is_some_and(|it| it.is_for(applicant));
        if self.may_be_served(address) && !is_own && acquisition != Acquisition::Return {
            return Some(Obstacle::MayBeServed);
        }
        let is_barred = |it: &&Reservation| {
            it.is_in_force(self.now)
                && (acquisition == Acquisition::Assignment || !it.is_of_namespace(applicant))
        };
        reservation.filter(is_barred).map(Obstacle::Reserved)
    }

    pub fn may_be_served(&self, address: IpAddr) -> bool {
        self.freed(address).is_some_and(|it| it.may_be_served)
    }

    /// Whether this use keeps the applicant from the address. Fields that tenants can write never
    /// block an explicit request, or one namespace could block another.
    fn blocks(
        &self,
        usage: &Use,
        address: IpAddr,
        applicant: &Applicant,
        acquisition: Acquisition,
    ) -> bool {
        let is_other = |key: &Key| *key != applicant.identity.key();
        let may_use =
            |key: &Key| (self.pools.of(address)).is_some_and(|it| it.admits(&key.namespace));
        match usage {
            Use::Node(_) | Use::Host(_) | Use::Gateway | Use::Subnet(_) => true,
            // A reserved address may appear as a backend, since one balancer can be the target of
            // another.
            Use::Backend => self.reservation(address).is_none(),
            // A Service that has just been deleted may still show its reserved address.
            Use::Shown(key) => {
                let returns = acquisition == Acquisition::Return
                    || self
                        .reservation(address)
                        .is_some_and(|it| it.is_for(applicant));
                is_other(key) && !returns && !applicant.request.shown.contains(&address)
            }
            Use::Wanted(key) => {
                is_other(key) && acquisition == Acquisition::Assignment && may_use(key)
            }
            Use::External(key) => is_other(key) && acquisition == Acquisition::Assignment,
        }
    }

    pub(super) fn refusal(&self, address: IpAddr, applicant: &Applicant, why: &Obstacle) -> Error {
        let mut message = format!("the address {address} {}", self.describe(why, applicant));
        let reason = match why {
            Obstacle::OutsidePools | Obstacle::OtherPool(_) | Obstacle::ClosedPool(_) => {
                return Error::Rejected(message);
            }
            Obstacle::MayBeServed => return Error::Busy(message),
            // A host may give up a floating address, but never the one by which `--hosts` lists it.
            Obstacle::Used(Use::Host(host)) if *host == address => Reason::Conflict,
            Obstacle::Answered(_) | Obstacle::Used(Use::Host(_)) => {
                message += match applicant.may_wait_for(address) || matches!(why, Obstacle::Used(_))
                {
                    true => ": the balancer is created as soon as that machine lets it go",
                    false => {
                        ": it is given out after an hour of silence, or sooner to a namespace in --trusted-namespaces"
                    }
                };
                Reason::AddressInUse
            }
            _ => Reason::Conflict,
        };
        Error::NeedsUser { reason, message }
    }

    /// A warning if a node or gateway also has an address that a balancer already holds.
    pub fn clash(&self, address: IpAddr) -> Option<String> {
        let machine = self.uses(address).find_map(|usage| match usage {
            Use::Node(node) => Some(format!("node {node}")),
            Use::Gateway => Some("a gateway of the hosts".into()),
            _ => None,
        })?;
        Some(format!(
            "its address {address} belongs to {machine} too: give that machine another, or take the address out of the pool and delete this balancer"
        ))
    }

    /// Completes "the address ...".
    pub(super) fn describe(&self, obstacle: &Obstacle, applicant: &Applicant) -> String {
        let name = |key: &Key| match self.may_name(&key.namespace, applicant) {
            true => key.to_string(),
            false => "an object of another namespace".into(),
        };
        match obstacle {
            Obstacle::OutsidePools => format!("is outside {}", self.pool_flags),
            Obstacle::OtherPool(pool) => format!(
                "is in the pool {}, not in {}",
                pool.name,
                quoted(applicant.request.pool.as_deref().unwrap_or_default())
            ),
            Obstacle::ClosedPool(pool) => format!(
                "is in the pool {}, which namespace {} may not use",
                pool.name, applicant.identity.namespace
            ),
            Obstacle::Held(holder) => self.describe_holder(holder, applicant),
            Obstacle::Used(Use::Node(node)) => format!("belongs to node {node}"),
            Obstacle::Used(Use::Host(host)) => format!("belongs to host {host}"),
            Obstacle::Used(Use::Gateway) => "belongs to a gateway of the hosts".into(),
            Obstacle::Used(Use::Subnet(subnet)) => {
                format!("is the network or broadcast address of {subnet}")
            }
            Obstacle::Used(Use::Backend) => "belongs to a backend".into(),
            Obstacle::Used(Use::Shown(key)) => format!("is in the status of {}", name(key)),
            Obstacle::Used(Use::Wanted(key)) => format!("is asked for by {}", name(key)),
            Obstacle::Used(Use::External(key)) => format!("is an external IP of {}", name(key)),
            Obstacle::Reserved(Reservation { mark, until, .. }) => format!(
                "is reserved until {} for {}, which was deleted: mooring prune frees it sooner",
                until.strftime("%FT%TZ"),
                self.owner(&mark.identity, applicant)
            ),
            Obstacle::MayBeServed => {
                "is free once every host has dropped the balancer that had it".into()
            }
            Obstacle::Answered(machine) => format!("is in use by another machine ({machine})"),
        }
    }

    fn describe_holder(&self, Holder { id, mark }: &Holder, applicant: &Applicant) -> String {
        let start = format!("belongs to another balancer, {id}");
        let Some(mark) = mark else {
            return format!("{start}, which has no owner");
        };
        let (owner, own) = (
            self.owner(&mark.identity, applicant),
            applicant.identity.key(),
        );
        let adopt = format!("set adoptID ({}) to {id}", names::ADOPT_ID_ANNOTATION);
        match (applicant.is_neighbour_of(&mark.identity), mark.retained) {
            (true, true) => format!(
                "{start}, which is retained from {owner}: to use it, {adopt}; to delete it, run mooring prune {owner}"
            ),
            (true, false) => format!(
                "{start}, so {own} and {owner} want one address: to share it, declare an L4Balancer with adoptID {id} and the listeners of both, and name it in {} on each Service; to replace {owner}, {adopt}",
                names::BALANCER_ANNOTATION
            ),
            (false, true) => {
                format!(
                    "{start}, which is retained from {owner}: mooring plan lists it, and mooring prune deletes it"
                )
            }
            (false, false) => format!(
                "{start}, so {own} and {owner} want one address, which only Services of one namespace can share: ask for another"
            ),
        }
    }

    pub(super) fn owner(&self, owner: &Identity, applicant: &Applicant) -> String {
        if !applicant.shares_cluster_with(owner) {
            "an object of another cluster".into()
        } else if self.may_name(&owner.namespace, applicant) {
            owner.key().to_string()
        } else {
            "an object of another namespace".into()
        }
    }

    /// Whether messages may name objects of this namespace. A tenant must not learn the names in
    /// other namespaces.
    fn may_name(&self, namespace: &str, applicant: &Applicant) -> bool {
        self.reveals_all_namespaces
            || applicant.request.is_trusted
            || namespace == applicant.identity.namespace
    }
}
