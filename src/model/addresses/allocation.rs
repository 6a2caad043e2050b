//! Chooses a balancer's addresses. For each IP family, in order of preference: the address that the
//! object asks for, the one that its Service shows, the one that is reserved for it, or a free one
//! from its pools.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    AddressBook, AddressRequest, DEFAULT_POOL, Freed, Pool, Reservation, Use,
    obstacle::{Acquisition, Obstacle},
};
use crate::{
    api::{conditions::Reason, events::Event, names, validate::quoted},
    model::{
        Family, Identity, Order, Warning,
        error::{Error, Result},
    },
};

/// How many skipped addresses a message names.
const SKIPS_NAMED: usize = 5;

/// A balancer that needs addresses: a new one, or an existing one that lacks a family.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub identity: &'a Identity,
    pub request: &'a AddressRequest,
    /// The IP families that it needs. If empty, one address of either family will do.
    pub families: &'a [Family],
    pub held: &'a [IpAddr],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The ID of the deleted balancer that the new one revives.
    pub revives: Option<String>,
    pub addresses: Vec<IpAddr>,
    /// The families for which no address could be found, each with the reason.
    pub lacks: Vec<(Family, Error)>,
    pub warnings: Vec<Warning>,
}

impl<'a> Applicant<'a> {
    pub fn new(order: &'a Order) -> Self {
        Self {
            identity: &order.mark.identity,
            request: &order.addresses,
            families: &order.config.families,
            held: &[],
        }
    }

    pub(super) fn shares_cluster_with(&self, other: &Identity) -> bool {
        other.cluster == self.identity.cluster
            || self.request.former_cluster.as_ref() == Some(&other.cluster)
    }

    pub(super) fn is_neighbour_of(&self, other: &Identity) -> bool {
        self.shares_cluster_with(other) && other.namespace == self.identity.namespace
    }

    /// Whether the applicant may take the address as soon as the machine that uses it falls silent.
    /// If everyone could, a tenant could ask for a server's address and get it when that server
    /// reboots.
    pub(super) fn may_wait_for(&self, address: IpAddr) -> bool {
        self.request.shown.contains(&address)
            || self.request.is_trusted && self.request.chosen.contains(&address)
    }

    pub fn lacks_an_address(&self) -> bool {
        self.held.is_empty() || self.wanted().any(|it| of_family(it, self.held).is_none())
    }

    fn wanted(&self) -> impl Iterator<Item = Family> {
        let chosen = self.request.chosen.iter().copied().map(Family::of);
        self.families.iter().copied().chain(chosen)
    }
}

fn of_family(family: Family, addresses: &[IpAddr]) -> Option<IpAddr> {
    (addresses.iter().copied()).find(|it| Family::of(*it) == family)
}

impl AddressBook {
    /// The addresses for a new balancer. A dual-stack Service whose pools lack one family still
    /// gets the other.
    pub fn for_new(&self, applicant: &Applicant) -> Result<Grant> {
        let adopted = (applicant.request.adopt_id.as_deref())
            .map(|id| self.adopted(id, applicant))
            .transpose()?;
        let held = adopted.as_ref().map_or(&[][..], |it| &it.addresses);
        let mut grant = self.for_missing_families(&Applicant { held, ..*applicant });
        if let Some(adopted) = adopted {
            grant.addresses.extend(adopted.addresses);
            grant.revives = Some(adopted.id);
            return Ok(grant);
        }
        let is_fatal = |family: Family| {
            let pools = self.pools_for(applicant, &grant.addresses, family);
            grant.addresses.is_empty()
                || of_family(family, &applicant.request.chosen).is_some()
                || self.shown(applicant, family).is_some()
                || pools.is_ok()
        };
        if let Some((_, error)) = grant.lacks.iter().find(|(family, _)| is_fatal(*family)) {
            return Err(error.clone());
        }
        let is_whole = |it: &Freed| it.addresses.iter().all(|it| grant.addresses.contains(it));
        let revived = self.own_reservations(applicant).into_iter().find(is_whole);
        grant.revives = revived.map(|it| it.id);
        // An unreachable host may still serve the address under the deleted balancer's ID.
        let is_early = |address: &&IpAddr| {
            (self.freed(**address))
                .is_some_and(|it| it.may_be_served && Some(&it.id) != grant.revives.as_ref())
        };
        match grant.addresses.iter().find(is_early) {
            Some(address) => Err(self.refusal(*address, applicant, &Obstacle::MayBeServed)),
            None => Ok(grant),
        }
    }

    /// An address, or the reason for none, for each family that the applicant lacks.
    pub fn for_missing_families(&self, applicant: &Applicant) -> Grant {
        let mut grant = Grant::default();
        let mut families = self.lacking_families(applicant);
        // Families with a requested address go first, since its pool decides the pool for the other
        // family.
        let is_named = |family: &Family| {
            (of_family(*family, &applicant.request.chosen).or(self.shown(applicant, *family)))
                .is_some()
        };
        families.sort_by_key(|it| !is_named(it));
        for family in families {
            let others = [applicant.held, &grant.addresses].concat();
            match self.pick(applicant, &others, family, &mut grant.warnings) {
                Ok(address) => grant.addresses.push(address),
                Err(error) => grant.lacks.push((family, error)),
            }
        }
        grant
    }

    pub(super) fn lacking_families(&self, applicant: &Applicant) -> Vec<Family> {
        let mut families: BTreeSet<_> = applicant.wanted().collect();
        if families.is_empty() && applicant.held.is_empty() {
            let is_served = |it: &Family| self.pools_for(applicant, &[], *it).is_ok();
            let served = [Family::V4, Family::V6].into_iter().find(is_served);
            families.insert(served.unwrap_or(Family::V4));
        }
        families.retain(|it| of_family(*it, applicant.held).is_none());
        families.into_iter().collect()
    }

    /// The deleted balancer that `adoptID` names. As with a live one, it keeps its addresses even
    /// if the pools have changed.
    fn adopted(&self, id: &str, applicant: &Applicant) -> Result<Freed> {
        let refusal = |why: &str| Error::NeedsUser {
            reason: Reason::Conflict,
            message: format!(
                "adoptID {id}: {why}: to get a new balancer, remove adoptID (on a Service, the annotation {})",
                names::ADOPT_ID_ANNOTATION
            ),
        };
        let found = self.reserved().into_iter().find(|it| it.id == id);
        let Some((reservation, freed)) = found.and_then(|it| Some((it.reservation.clone()?, it)))
        else {
            return Err(refusal(
                "there is no such balancer, and no address is reserved for it",
            ));
        };
        if !reservation.is_of_namespace(applicant) {
            return Err(refusal(
                "it was deleted, and only its own namespace can have it back",
            ));
        }
        for address in &freed.addresses {
            let obstacle = match reservation.is_in_force(self.now) {
                true => self.competing_claim(*address, applicant, Acquisition::Return),
                false => self.obstacle(*address, applicant, Acquisition::Return),
            };
            obstacle.map_or(Ok(()), |it| Err(self.refusal(*address, applicant, &it)))?;
        }
        Ok(freed)
    }

    /// The reservations that the applicant may reclaim. Those under its own name come first, the
    /// latest first.
    fn own_reservations(&self, applicant: &Applicant) -> Vec<Freed> {
        let mut own = self.reserved();
        own.retain(|it| it.reservation.iter().any(|it| it.is_for(applicant)));
        let rank = |it: &Reservation| (it.mark.identity.name == applicant.identity.name, it.since);
        own.sort_by_key(|it| std::cmp::Reverse(it.reservation.as_ref().map(rank)));
        own
    }

    fn shown(&self, applicant: &Applicant, family: Family) -> Option<IpAddr> {
        let mut shown = applicant.request.shown.iter().copied();
        shown
            .find(|it| Family::of(*it) == family && self.obstacle_of_pool(*it, applicant).is_none())
    }

    /// Chooses the address of one family. `others` are the balancer's addresses of the other
    /// family.
    fn pick(
        &self,
        applicant: &Applicant,
        others: &[IpAddr],
        family: Family,
        warnings: &mut Vec<Warning>,
    ) -> Result<IpAddr> {
        let chosen = of_family(family, &applicant.request.chosen);
        if let Some(address) = chosen.or_else(|| self.shown(applicant, family)) {
            let obstacle = self.obstacle(address, applicant, Acquisition::Request);
            return obstacle.map_or(Ok(address), |it| Err(self.refusal(address, applicant, &it)));
        }
        let mut skipped = Vec::new();
        let shown = of_family(family, &applicant.request.shown);
        skipped.extend(shown.and_then(|it| Some((it, self.obstacle_of_pool(it, applicant)?))));
        let picked = match self.returned(applicant, family, &mut skipped) {
            Some(address) => address,
            None => self.assigned(applicant, others, family, &mut skipped, warnings)?,
        };
        warnings.extend(self.list(&skipped, applicant).map(|list| Warning {
            event: Event::AddressSkipped,
            message: format!("the balancer gets {picked}, since {list}"),
        }));
        Ok(picked)
    }

    /// The reserved address that the applicant gets back. Only a new balancer gets one, since only
    /// it can take over the deleted balancer's ID.
    fn returned<'a>(
        &'a self,
        applicant: &Applicant,
        family: Family,
        skipped: &mut Vec<Skip<'a>>,
    ) -> Option<IpAddr> {
        let own = self.own_reservations(applicant);
        let own = own.iter().filter(|_| applicant.held.is_empty());
        let address = own
            .filter_map(|it| of_family(family, &it.addresses))
            .next()?;
        match self.obstacle(address, applicant, Acquisition::Return) {
            None => return Some(address),
            Some(Obstacle::OtherPool(_)) => {}
            Some(obstacle) => skipped.push((address, obstacle)),
        }
        None
    }

    fn assigned<'a>(
        &'a self,
        applicant: &Applicant,
        others: &[IpAddr],
        family: Family,
        skipped: &mut Vec<Skip<'a>>,
        warnings: &mut Vec<Warning>,
    ) -> Result<IpAddr> {
        let pools = self.pools_for(applicant, others, family)?;
        let (mut reserved, mut may_be_served) = (Vec::new(), false);
        for address in self.candidates(&pools, family) {
            match self.competing_claim(address, applicant, Acquisition::Assignment) {
                None => return Ok(address),
                Some(Obstacle::Reserved(reservation)) => reserved.push((address, reservation)),
                Some(Obstacle::MayBeServed) => may_be_served = true,
                Some(Obstacle::Held(_) | Obstacle::Used(Use::Wanted(_))) => {}
                // The last owner may show a freed address for a moment longer, which is not worth
                // reporting.
                Some(Obstacle::Used(Use::Shown(_))) if self.freed(address).is_some() => {}
                Some(obstacle) => skipped.push((address, obstacle)),
            }
        }
        // A fresh reservation is never taken: the GitOps sync that deleted its owner may be about
        // to recreate it.
        let grace = applicant.request.grace;
        let spare = reserved.iter().filter(|(address, it)| {
            !it.asked_for.contains(address)
                && self.now.duration_since(it.since).unsigned_abs() >= grace
        });
        if let Some((address, reservation)) = spare.min_by_key(|(_, it)| it.since) {
            let owner = self.owner(&reservation.mark.identity, applicant);
            warnings.push(Warning {
                event: Event::ReservationTaken,
                message: format!(
                    "the pool has no other address, so the balancer gets {address}, which was reserved for {owner}: its clients may still come"
                ),
            });
            return Ok(*address);
        }
        let names: Vec<_> = pools.iter().map(|it| it.name.as_str()).collect();
        let mut message = match names[..] {
            [DEFAULT_POOL] => format!("the {family} pool is full"),
            _ => format!("the {family} pool is full ({})", names.join(", ")),
        };
        message += &match may_be_served {
            true => " until every host has dropped the balancers that were deleted".into(),
            false => format!(": delete a balancer, or widen {}", self.pool_flags),
        };
        skipped.extend(
            reserved
                .into_iter()
                .map(|(it, why)| (it, Obstacle::Reserved(why))),
        );
        message.extend(self.list(skipped, applicant).map(|it| format!("; {it}")));
        if (skipped.iter())
            .filter(|it| matches!(it.1, Obstacle::Answered(_)))
            .count()
            > SKIPS_NAMED
        {
            message += "; if that is proxy ARP, set --hosts-probe=false";
        }
        Err(shortage(message))
    }

    /// The pools' addresses in order of assignment. Clients may remember a freed address, so those
    /// come last in each pool.
    pub(super) fn candidates(
        &self,
        pools: &[&Pool],
        family: Family,
    ) -> impl Iterator<Item = IpAddr> {
        pools.iter().flat_map(move |pool| {
            let unused = (pool.addresses(family)).filter(|it| self.freed(*it).is_none());
            let freed = self.freed_addresses();
            unused.chain(freed.filter(move |it| Family::of(*it) == family && pool.contains(*it)))
        })
    }

    /// The pools that may assign an address of this family, the best first. There is at least one.
    pub(super) fn pools_for(
        &self,
        applicant: &Applicant,
        others: &[IpAddr],
        family: Family,
    ) -> Result<Vec<&Pool>> {
        let namespace = &applicant.identity.namespace;
        let open = || self.pools.iter().filter(|it| it.admits(namespace));
        let choices = || match open()
            .map(|it| it.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
        {
            names if names.is_empty() => format!("namespace {namespace} may use no pool"),
            names => format!("namespace {namespace} may use: {names}"),
        };
        let asked = applicant.request.pool.as_ref().map(|name| {
            let why = match self.pools.named(name) {
                Some(pool) if pool.admits(namespace) => return Ok(pool),
                Some(_) => "is for other namespaces",
                None => "does not exist",
            };
            Err(Error::Rejected(format!(
                "the pool {} {why}; {}",
                quoted(name),
                choices()
            )))
        });
        // Both families come from one pool, so that a balancer on a private network does not get
        // its second address on a public one.
        let first = others.iter().find_map(|it| self.pools.of(*it));
        let first = first.filter(|it| it.admits(namespace) && (it.has(family) || !it.auto_assign));
        if let Some(pool) = asked.transpose()?.or(first) {
            let lack = || shortage(format!("the pool {} has no {family} addresses", pool.name));
            return pool.has(family).then(|| vec![pool]).ok_or_else(lack);
        }
        let mut pools: Vec<_> = open()
            .filter(|it| it.auto_assign && it.has(family))
            .collect();
        pools.sort_by_key(|it| it.namespaces.is_none());
        match pools.is_empty() {
            false => Ok(pools),
            true if !self.pools.has(family) => Err(shortage(format!(
                "{} has no {family} addresses",
                self.pool_flags
            ))),
            true => Err(shortage(format!(
                "no pool assigns an {family} address by itself here: name one in addressPool (mooring.dev/address-pool); {}",
                choices()
            ))),
        }
    }

    fn list(&self, skipped: &[Skip], applicant: &Applicant) -> Option<String> {
        let mut seen = BTreeSet::new();
        let distinct: Vec<_> = skipped.iter().filter(|it| seen.insert(it.0)).collect();
        let mut items: Vec<_> = (distinct.iter().take(SKIPS_NAMED))
            .map(|(address, why)| format!("{address} {}", self.describe(why, applicant)))
            .collect();
        let more = distinct.len() - items.len();
        items.extend((more > 0).then(|| format!("{more} more are not free")));
        (!items.is_empty()).then(|| items.join("; "))
    }
}

type Skip<'a> = (IpAddr, Obstacle<'a>);

fn shortage(message: String) -> Error {
    let reason = Reason::CloudRejected;
    Error::NeedsUser { reason, message }
}
