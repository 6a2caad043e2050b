//! The invariants that must hold whatever fails, judged by what the clusters were told and by the
//! machines' disks.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    cluster::{Cluster, Goal, node_port},
    world::{World, address},
};
use crate::{
    model::Balancer,
    providers::{
        Listing,
        hosts::{in_sync::InSync, stored::Stored},
    },
};

#[derive(Default)]
pub struct Referee {
    pub log: Vec<String>,
    pub violations: Vec<String>,
    /// Set if the only current ledger is gone, or two were written separately. No protocol for a
    /// pair survives that.
    pub exception: Option<&'static str>,
    /// Two ledgers may have been written separately.
    has_two_ledgers: bool,
    /// By ID, each with its cluster.
    pub retained: BTreeMap<String, (usize, IpAddr)>,
    /// By ID, each with the cluster whose leader saw it go.
    pub deleted: BTreeMap<String, Option<usize>>,
    /// The deleted objects that may come back, by cluster and name, each with its ID and address.
    pub departed: BTreeMap<(usize, String), (String, IpAddr)>,
    /// The balancers that any write has given each address, since it was last published.
    holders: BTreeMap<IpAddr, BTreeSet<String>>,
    /// Each ID with the names that have given it away.
    givers: BTreeSet<(String, String)>,
    ever_published: BTreeSet<(String, IpAddr)>,
    /// Writes that left a machine out while another process had a session to it: that session, and
    /// the machine and version that were written.
    unnoticed: Vec<(u64, usize, u64)>,
}

impl World {
    fn require(&mut self, holds: bool, complaint: impl FnOnce() -> String) {
        if !holds && self.referee.exception.is_none() {
            let complaint = complaint();
            self.log(format!("VIOLATION: {complaint}"));
            self.referee.violations.push(complaint);
        }
    }

    fn except(&mut self, case: &'static str) {
        if self.referee.exception.is_none() {
            self.log(format!("EXCEPTION: {case}"));
            self.referee.exception = Some(case);
        }
    }

    fn set_on(&self, machine: usize) -> Option<&InSync> {
        self.machines[machine].stored()?.ledger.in_sync.as_ref()
    }

    /// The machines that count as current by the disk of this one, if it is among the latest.
    fn peers_of_current(&self, machine: usize) -> Option<Vec<usize>> {
        let all = 0..self.machines.len();
        let latest = all
            .clone()
            .filter_map(|it| self.set_on(it))
            .map(|it| (it.era, it.epoch))
            .max();
        let set = self
            .set_on(machine)
            .filter(|it| Some((it.era, it.epoch)) == latest)?;
        let peers = all.filter(|it| *it != machine && set.hosts.contains(&address(*it)));
        set.hosts
            .contains(&address(machine))
            .then(|| peers.collect())
    }

    /// After a host was given up, one with the earlier ledger may count as current again.
    pub fn note_return(&mut self) {
        self.referee.has_two_ledgers |= self.referee.exception.is_some();
    }

    pub fn note_loss_of(&mut self, machine: usize) {
        self.note_return();
        let ledger = |it: usize| self.machines[it].stored().map(|it| &it.ledger);
        let peers = self.peers_of_current(machine);
        if peers.is_some_and(|all| all.iter().all(|it| ledger(*it) != ledger(machine))) {
            self.except("the only current host lost its disk");
        }
    }

    /// A cluster that publishes nothing, and lists only empty machines, cannot know of the others.
    /// It has given them up, and starts a second ledger.
    pub fn note_listing(&mut self, cluster: usize) {
        let Cluster {
            listed, objects, ..
        } = &self.clusters[cluster];
        let has_ledger = |machine: &usize| self.set_on(*machine).is_some();
        let starts_anew =
            objects.values().all(|it| it.published.is_none()) && !listed.iter().any(has_ledger);
        if starts_anew && (0..self.machines.len()).any(|it| has_ledger(&it)) {
            self.referee.has_two_ledgers = true;
            self.except("the only current host was given up");
        }
    }

    /// Call this before the machine's disk changes.
    pub fn note_write(&mut self, process: usize, machine: usize, stored: &Stored) {
        let (ledger, all) = (&stored.ledger, 0..self.machines.len());
        let live = ledger
            .live()
            .map(|(id, it)| format!("{}{:?}", &id[..4], it.addresses));
        let (live, repairs) = (live.collect::<Vec<_>>().join(" "), stored.repairs.len());
        self.log(format!(
            "process {process} writes to machine {machine}: {:?}, {live}, {repairs} repairs",
            ledger.in_sync
        ));
        for (id, record) in ledger.live() {
            for address in &record.addresses {
                self.referee
                    .holders
                    .entry(*address)
                    .or_default()
                    .insert(id.clone());
            }
        }
        let served = stored.served();
        let held: Vec<_> = served.live().flat_map(|(_, it)| &it.addresses).collect();
        if held.len() != BTreeSet::from_iter(&held).len() {
            (self.referee.violations).push("a host has one address twice".into());
        }
        let Some(set) = ledger
            .in_sync
            .as_ref()
            .filter(|it| it.hosts.contains(&address(machine)))
        else {
            return;
        };
        let left_out: Vec<_> = all
            .filter(|it| !set.hosts.contains(&address(*it)))
            .collect();
        let writer = &self.processes[process];
        let has_read = |it: &usize| writer.seen.get(it) == Some(&self.machines[*it].version);
        let is_given_up = |it: &usize| {
            let is_unlisted = self.clusters[writer.cluster].once_listed.contains(it)
                || ledger.roster.value.listers(address(*it)).is_empty();
            let is_sole = |peers: Vec<usize>| {
                !(peers.iter()).any(|it| has_read(it) && self.set_on(*it).is_some())
            };
            is_unlisted
                && !writer.listed.contains(it)
                && !has_read(it)
                && self.peers_of_current(*it).is_some_and(is_sole)
        };
        let is_split = (self.referee.unnoticed.iter()).any(|(session, other, version)| {
            writer.sessions.get(&machine) == Some(session)
                && left_out.contains(other)
                && writer.seen.get(other) < Some(version)
        });
        let is_giving_up = left_out.iter().any(is_given_up);
        self.referee.has_two_ledgers |= is_split;
        if is_giving_up {
            self.except("the only current host was given up");
        } else if is_split {
            self.except("two processes each reached a different host");
        }
        let others = (self.processes.iter().enumerate()).filter(|(index, _)| *index != process);
        let sessions =
            others.flat_map(|(_, it)| left_out.iter().filter_map(|out| it.sessions.get(out)));
        let version = self.machines[machine].version + 1;
        (self.referee.unnoticed).extend(sessions.map(|it| (*it, machine, version)));
    }

    /// Every published or retained balancer, with its cluster.
    fn owned(&self) -> Vec<(usize, String, IpAddr)> {
        let published = self
            .clusters
            .iter()
            .enumerate()
            .flat_map(|(index, cluster)| {
                let all = cluster
                    .objects
                    .values()
                    .filter_map(|it| it.published.clone());
                all.map(move |(id, address)| (index, id, address))
            });
        let retained =
            (self.referee.retained.iter()).map(|(id, (index, it))| (*index, id.clone(), *it));
        published.chain(retained).collect()
    }

    fn is_being_deleted(&self, id: &str) -> bool {
        let mut objects = self.clusters.iter().flat_map(|it| it.objects.values());
        objects
            .any(|it| it.goal == Goal::Delete && it.published.as_ref().is_some_and(|it| it.0 == id))
    }

    pub fn check_list(&mut self, cluster: usize, list: &Listing<Balancer>) {
        for balancer in &list.items {
            let (id, name) = (
                balancer.id.clone(),
                balancer.identity().unwrap().name.clone(),
            );
            let has_returned = self.referee.deleted.get(&id) == Some(&Some(cluster));
            self.require(!has_returned, || format!("deleted balancer {id} is back"));
            let is_ours = balancer.identity().unwrap().cluster == self.clusters[cluster].id;
            let is_undone = is_ours && self.referee.givers.contains(&(id.clone(), name));
            self.require(!is_undone, || format!("the move of {id} is undone"));
        }
        for (_, id, address) in self.owned().into_iter().filter(|it| it.0 == cluster) {
            let is_kept = match list.items.iter().find(|it| it.id == id) {
                Some(balancer) => balancer.addresses == [address],
                None => list.incomplete.is_some() || self.is_being_deleted(&id),
            };
            let complaint = || format!("balancer {id} has lost {address}");
            // Giving a host up excuses no loss of what a lone cluster publishes.
            let is_promised = self.clusters.len() == 1
                && !self.referee.has_two_ledgers
                && !self.referee.retained.contains_key(&id);
            if !is_kept && is_promised {
                self.log(format!("VIOLATION: {}", complaint()));
                self.referee.violations.push(complaint());
            }
            self.require(is_kept, complaint);
        }
    }

    pub fn publish(&mut self, cluster: usize, name: &str, balancer: &Balancer) {
        let (id, address) = (&balancer.id, balancer.addresses[0]);
        self.log(format!(
            "cluster {cluster} publishes {name}: {id} at {address}"
        ));
        let rival = (self.owned().into_iter())
            .find(|(_, other, it)| *it == address && other != id && !self.is_being_deleted(other));
        self.require(rival.is_none(), || {
            format!("{address} belongs to {rival:?} too")
        });
        let stray = self
            .machines
            .iter()
            .filter_map(|it| it.stored())
            .any(|stored| {
                (stored.served().live()).any(|(other, it)| {
                    other != id
                        && it.addresses.contains(&address)
                        && self
                            .referee
                            .ever_published
                            .contains(&(other.clone(), address))
                })
            });
        self.require(!stray, || {
            format!("a host has {address} for another balancer")
        });
        if let Some((old_id, old)) = self.referee.departed.remove(&(cluster, name.into())) {
            let was_given_away = self
                .referee
                .holders
                .get(&old)
                .is_none_or(|it| it.iter().ne([&old_id]));
            self.require(was_given_away || (id, address) == (&old_id, old), || {
                format!("{name} has not got {old} back")
            });
        }
        self.referee.holders.insert(address, [id.clone()].into());
        self.referee.retained.remove(id);
        self.referee.ever_published.insert((id.clone(), address));
        self.clusters[cluster].edit(name, |it| it.published = Some((id.clone(), address)));
    }

    /// The object's balancer is gone, retained or another's.
    pub fn let_go(&mut self, cluster: usize, name: &str, balancer: Option<&Balancer>) {
        let object = self.clusters[cluster].objects.remove(name).unwrap();
        let (id, address) = object.published.unwrap();
        self.log(format!("cluster {cluster} lets go of {name}: {id}"));
        if object.goal == Goal::Delete {
            (self.referee.departed).insert((cluster, name.into()), (id.clone(), address));
        }
        let was_asked = match (object.goal, balancer) {
            (Goal::Delete, None) => self
                .referee
                .deleted
                .insert(id.clone(), Some(cluster))
                .is_none(),
            (Goal::Retain, Some(it)) if it.is_retained() => {
                (self.referee.retained.insert(id.clone(), (cluster, address))).is_none()
            }
            (Goal::Give, _) => self.referee.givers.insert((id.clone(), name.into())),
            _ => false,
        };
        self.require(was_asked, || format!("{name} has lost balancer {id}"));
    }

    /// A deleted object is applied again, so its balancer may be revived.
    pub fn bring_back(&mut self, cluster: usize, name: &str) {
        let (id, _) = &self.referee.departed[&(cluster, name.into())];
        self.referee.deleted.remove(id);
        self.clusters[cluster].add(name, None);
    }

    /// Whether this machine serves each of the cluster's objects as it is now, and none that is gone.
    pub fn serves(&self, machine: usize, cluster: usize) -> Result<(), String> {
        let stored = self.machines[machine]
            .stored()
            .ok_or("a ledger is damaged")?;
        let port = |id: &str| node_port(&stored.record(id)?.config);
        for (id, _) in (self.referee.deleted.iter()).filter(|(_, by)| **by == Some(cluster)) {
            // The real planner parks a balancer before it is retained.
            let is_retained = stored.record(id).is_some_and(|it| it.mark().retained);
            if port(id).is_some() && !is_retained && self.referee.exception.is_none() {
                return Err(format!(
                    "machine {machine} serves the deleted balancer {id}"
                ));
            }
        }
        let objects = &self.clusters[cluster].objects;
        for (name, object) in objects.iter().filter(|(_, it)| it.goal == Goal::Serve) {
            let is_served = |(id, address): &(String, IpAddr)| {
                port(id) == Some(object.node_port)
                    && (stored
                        .record(id)
                        .is_some_and(|it| it.addresses == [*address])
                        || self.referee.exception.is_some())
            };
            if !object.published.as_ref().is_none_or(is_served) {
                return Err(format!("machine {machine} does not serve {name} as it is"));
            }
        }
        Ok(())
    }

    /// Whether all work is done, on exactly the listed machines, and no status complains of a host.
    pub fn has_converged(&self) -> Result<(), String> {
        let listed: BTreeSet<_> = self
            .clusters
            .iter()
            .flat_map(|it| it.listed.clone())
            .collect();
        let first = self.machines[*listed.first().unwrap()]
            .stored()
            .ok_or("a ledger is damaged")?;
        for (index, machine) in self.machines.iter().enumerate() {
            if !listed.contains(&index) && !machine.is_empty() {
                return Err(format!("machine {index} is not cleaned"));
            }
            if listed.contains(&index)
                && (machine.stored() != Some(first) || !first.repairs.is_empty())
            {
                return Err(format!("machine {index} differs, or has repairs"));
            }
        }
        let is_full = first.ledger.live().count() >= 6;
        for (index, cluster) in self.clusters.iter().enumerate() {
            self.serves(*listed.first().unwrap(), index)?;
            for (name, object) in &cluster.objects {
                let is_done = object.goal == Goal::Serve
                    && object.published.is_some()
                    && !object.message.contains("host ");
                if !is_done && !is_full {
                    return Err(format!("{name} is not done: {object:?}"));
                }
            }
        }
        let is_kept = |(_, id, it): &(_, String, _)| {
            first
                .record(id)
                .is_some_and(|record| record.addresses == [*it])
        };
        let lost = self.owned().into_iter().find(|it| !is_kept(it));
        let back = (self.referee.deleted.keys()).find(|id| first.record(id).is_some());
        match (&lost, back, self.referee.exception) {
            (None, None, _) | (_, _, Some(_)) => Ok(()),
            _ => Err(format!("lost: {lost:?}; back: {back:?}")),
        }
    }
}
