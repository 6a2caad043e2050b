//! An account as JSON, to be kept in a file and brought back.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Simulator;
use super::balancer::{Settings, Work};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    hosts: Vec<Value>,
    instances: Vec<Value>,
    balancers: Vec<Stored>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    id: String,
    location: Value,
    addresses: Vec<std::net::Ipv4Addr>,
    created_at: jiff::Timestamp,
    creating: bool,
    settings: Settings,
}

impl Simulator {
    /// Each balancer must be active, or still being created.
    pub fn snapshot(&self) -> Snapshot {
        let account = self.account();
        let balancers = account.balancers.iter().map(|balancer| {
            let creating = balancer.is(Work::Creating);
            assert!(creating || balancer.work.is_none(), "{} is busy", balancer.id);
            Stored {
                id: balancer.id.clone(),
                location: serde_json::json!({"id": balancer.location_id, "code": balancer.location_code}),
                addresses: balancer.addresses.clone(),
                created_at: balancer.created_at,
                creating,
                settings: Settings::clone(&balancer.settings),
            }
        });
        Snapshot {
            hosts: account.servers.hosts.clone(),
            instances: account.servers.instances.clone(),
            balancers: balancers.collect(),
        }
    }

    /// Fills an empty account. A balancer that was being created starts that anew, list lag and all.
    pub fn restore(&self, snapshot: Snapshot) {
        let mut account = self.account();
        account.servers.hosts = snapshot.hosts;
        account.servers.instances = snapshot.instances;
        for stored in snapshot.balancers {
            let mut balancer = account.new_balancer(stored.settings, &stored.location);
            balancer.id = stored.id;
            balancer.addresses = stored.addresses;
            (balancer.created_at, balancer.updated_at) = (stored.created_at, stored.created_at);
            if stored.creating {
                balancer.in_effect = None;
                balancer.work = Some((
                    Work::Creating,
                    account.now + account.config.provisioning_time,
                ));
                balancer.listed_from += account.config.unknowns.list_lag;
            }
            account.balancers.push(balancer);
        }
    }
}
