//! What a host serves in place of entries that may be outdated, by what a cluster knows itself.
//!
//! Repairs are stored beside the ledger and never merged, so they cannot outrank a host that is away.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;

use super::{
    ledger::{self, Ledger, Record},
    pools::Pools,
};
use crate::model::{Claim, Claims, Config, Mark};

/// By the ID of the balancer.
pub type Repairs = BTreeMap<String, Record>;

pub fn applied(ledger: &Ledger, repairs: &Repairs) -> Ledger {
    let mut served = ledger.clone();
    for (id, record) in repairs {
        served.set_record(id, record.clone());
    }
    served
}

/// Adds to `repairs` what makes the ledger agree with one cluster. Each balancer that the cluster
/// publishes gets its mark and its addresses. Those that it no longer has are closed, since their
/// node ports may belong to other Services by now.
pub fn complete(
    repairs: Repairs,
    ledger: &Ledger,
    cluster: &str,
    claims: &Claims,
    pools: &Pools,
) -> Repairs {
    let mut served = ledger.clone();
    for (id, record) in repairs {
        if can_enter(&served, &id, &record.addresses) {
            served.set_record(&id, record);
        }
    }
    for (id, claim) in &claims.published {
        // Another cluster may have inherited it since this one last looked.
        let owner = served.record(id).map(|it| it.mark.cluster());
        let is_ours =
            owner.is_none_or(|it| it == cluster || claims.former_cluster.as_deref() == Some(it));
        if let Some(record) = as_claimed(&served, id, claim, pools).filter(|_| is_ours) {
            served.set_record(id, record);
        }
    }
    let is_abandoned = |id: &String, record: &Record| {
        record.mark.cluster() == cluster
            && !record.mark().retained
            && !claims.published.contains_key(id)
            && !record.addresses.iter().any(|it| claims.shown.contains(it))
    };
    let repair = |(id, record): (&String, &Record)| {
        let mut record = record.clone();
        if is_abandoned(id, &record) {
            record.config.listeners.clear();
        }
        (ledger.record(id) != Some(&record)).then(|| (id.clone(), record))
    };
    served.live().filter_map(repair).collect()
}

/// Whether the cluster publishes a balancer that the ledger has no trace of, and could have.
pub fn lacks_any(ledger: &Ledger, claims: &Claims, pools: &Pools) -> bool {
    (claims.published.iter())
        .any(|(id, it)| ledger.entry(id).is_none() && as_claimed(ledger, id, it, pools).is_some())
}

/// Enters these repairs for good, apart from those that would take another cluster's balancer.
pub fn adopt(ledger: &mut Ledger, repairs: Repairs) {
    for (id, record) in repairs {
        let entry = ledger.record(&id);
        if entry.is_none_or(|it| it.mark.cluster() == record.mark.cluster()) {
            ledger.set_record(&id, record);
        }
    }
}

/// `None` if it is so already, or cannot be. One that the ledger lacks has no listener until the
/// cluster configures it.
fn as_claimed(ledger: &Ledger, id: &str, claim: &Claim, pools: &Pools) -> Option<Record> {
    let mark = (&Mark {
        identity: claim.identity.clone(),
        retained: false,
        hold: None,
        heir: None,
    })
        .into();
    let known = ledger.record(id);
    let held = known.map_or(&[][..], |it| &it.addresses);
    let mut gained = claim.addresses.clone();
    gained.retain(|new| held.iter().all(|it| it.is_ipv4() != new.is_ipv4()));
    if known.is_some_and(|it| it.mark == mark) && gained.is_empty() {
        return None;
    }
    if !gained.iter().all(|it| pools.contains(*it)) || !can_enter(ledger, id, &gained) {
        return None;
    }
    let mut addresses = [held, &gained].concat();
    addresses.sort_unstable();
    Some(Record {
        created: known.map_or(Timestamp::UNIX_EPOCH, |it| it.created),
        mark,
        addresses,
        awaited: Vec::new(),
        config: known.map_or_else(Config::default, |it| it.config.clone()),
    })
}

fn can_enter(ledger: &Ledger, id: &str, addresses: &[IpAddr]) -> bool {
    let others = ledger.live().filter(|(other, _)| *other != id);
    let mut taken = others.flat_map(|(_, it)| &it.addresses);
    ledger::is_id(id) && !ledger.has_deleted(id) && !taken.any(|it| addresses.contains(it))
}
