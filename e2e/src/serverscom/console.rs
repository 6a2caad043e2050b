//! What a person can do and see in the provider's console. It takes effect at once, costs no
//! request, and is not logged. An ID that matches nothing, or an invalid balancer, is a panic.

use std::fmt::Display;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::Account;
use super::balancer::{Balancer, Work};
use super::validation::Validator;
use super::{AMS1, HostType, Simulator, Unknowns, servers};

/// A Service port, as the vendor's CCM sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct OldCcmPort {
    pub port: u16,
    pub node_port: u16,
    pub udp: bool,
    pub proxy_protocol: bool,
}

impl OldCcmPort {
    pub fn tcp(port: u16, node_port: u16) -> Self {
        Self {
            port,
            node_port,
            ..Self::default()
        }
    }
}

/// What the vendor's CCM calls the balancer of a Service without a name annotation.
pub fn old_ccm_default_name(cluster_name: &str, service_uid: &str) -> String {
    format!(
        "service-{cluster_name}-a{:.31}",
        service_uid.replace('-', "")
    )
}

impl Simulator {
    /// Adds a running host in AMS1 with no public address, and returns its ID.
    pub fn add_host(&self, kind: HostType, title: &str, private_ip: impl Display) -> String {
        let mut account = self.account();
        let id = account.new_id();
        account
            .servers
            .hosts
            .push(servers::host(&id, kind, title, &private_ip.to_string()));
        id
    }

    /// Adds a running instance in the region NL01 with no public address, and returns its ID.
    pub fn add_instance(&self, name: &str, private_ip: impl Display) -> String {
        let mut account = self.account();
        let id = account.new_id();
        account
            .servers
            .instances
            .push(servers::instance(&id, name, &private_ip.to_string()));
        id
    }

    /// Adds a node in AMS1 to a managed cluster, and returns its ID.
    pub fn add_cluster_node(&self, cluster: &str, name: &str, private_ip: impl Display) -> String {
        let mut account = self.account();
        let id = account.new_id();
        let node = servers::cluster_node(&id, cluster, name, &private_ip.to_string());
        account.servers.cluster_nodes.push(node);
        id
    }

    /// Changes a server of any kind, given as the API shows it.
    pub fn edit_server(&self, id: &str, edit: impl FnOnce(&mut Value)) {
        let servers = &mut self.account().servers;
        let server = servers
            .hosts
            .iter_mut()
            .chain(&mut servers.instances)
            .chain(&mut servers.cluster_nodes)
            .find(|server| server["id"] == id);
        edit(server.unwrap_or_else(|| panic!("no server {id}")));
    }

    pub fn set_power(&self, id: &str, on: bool) {
        self.edit_server(id, |server| match server.get("title") {
            Some(_) => {
                server["power_status"] = json!(if on { "powered_on" } else { "powered_off" })
            }
            None => server["status"] = json!(if on { "ACTIVE" } else { "SWITCHED_OFF" }),
        });
    }

    pub fn remove_server(&self, id: &str) {
        self.edit_server(id, |server| *server = Value::Null);
        let servers = &mut self.account().servers;
        servers.hosts.retain(Value::is_object);
        servers.instances.retain(Value::is_object);
        servers.cluster_nodes.retain(Value::is_object);
    }

    /// Hosts, then instances.
    pub fn servers(&self) -> Vec<Value> {
        let servers = &self.account().servers;
        [&servers.hosts[..], &servers.instances].concat()
    }

    pub fn edit_locations(&self, edit: impl FnOnce(&mut Vec<Value>)) {
        edit(&mut self.account().servers.locations);
    }

    /// Adds an active balancer from the body of a create request, and returns its ID.
    pub fn insert_balancer(&self, body: &Value) -> String {
        let mut account = self.account();
        let checked = Validator {
            unknowns: &Unknowns::default(),
            servers: &account.servers,
        }
        .create(body);
        let (settings, location) = checked.expect("a valid balancer");
        let balancer = account.new_balancer(settings, &location);
        let id = balancer.id.clone();
        account.balancers.push(balancer);
        id
    }

    /// Adds an active balancer in AMS1 as the vendor's CCM leaves it, and returns its ID.
    pub fn insert_old_ccm_balancer(
        &self,
        name: &str,
        ports: &[OldCcmPort],
        node_ips: &[&str],
    ) -> String {
        let zones = |port: &OldCcmPort| {
            let id = format!(
                "k8s-nodes-{}-{}",
                port.port,
                if port.udp { "udp" } else { "tcp" }
            );
            let upstream = |ip| json!({"ip": ip, "port": port.node_port, "weight": 1});
            (
                json!({"id": id, "upstream_id": id, "ports": [port.port], "udp": port.udp, "proxy_protocol": port.proxy_protocol}),
                json!({"id": id, "udp": port.udp, "upstreams": node_ips.iter().map(upstream).collect::<Value>()}),
            )
        };
        let (listeners, pools): (Vec<_>, Vec<_>) = ports.iter().map(zones).unzip();
        self.insert_balancer(&json!({"name": name, "location_id": AMS1, "vhost_zones": listeners, "upstream_zones": pools}))
    }

    /// Adds an L7 balancer, which only the list shows, and returns its ID.
    pub fn insert_l7_balancer(&self, name: &str, labels: &Value) -> String {
        let id = self.insert_old_ccm_balancer(name, &[OldCcmPort::tcp(80, 80)], &[]);
        self.edit_balancer(&id, |balancer| balancer["labels"] = labels.clone());
        self.with_balancer(&id, |balancer| balancer.kind = "l7");
        id
    }

    /// Changes `name`, `labels`, `cluster_id`, `vhost_zones` or `upstream_zones`.
    pub fn edit_balancer(&self, id: &str, edit: impl FnOnce(&mut Value)) {
        let mut account = self.account();
        let index = index_of(&account, id);
        let old = &account.balancers[index];
        let mut body = Value::Object((*old.settings).clone());
        edit(&mut body);
        body["shared_cluster"] = body["cluster_id"].is_null().into();
        let validator = Validator {
            unknowns: &Unknowns::default(),
            servers: &account.servers,
        };
        let update = validator
            .update(&body, &old.settings, &old.addresses)
            .expect("a valid edit");
        account.change(index, update.settings, update.kept_addresses);
        let balancer = &mut account.balancers[index];
        if balancer.work.is_none() {
            balancer.in_effect = Some(balancer.settings.clone());
        }
    }

    pub fn rename_balancer(&self, id: &str, name: &str) {
        self.edit_balancer(id, |balancer| balancer["name"] = name.into());
    }

    pub fn delete_balancer(&self, id: &str) {
        let mut account = self.account();
        let index = index_of(&account, id);
        account.balancers.remove(index);
    }

    pub fn set_created_at(&self, id: &str, created_at: Timestamp) {
        self.with_balancer(id, |balancer| balancer.created_at = created_at);
    }

    /// Shows this status, whatever the balancer is doing, until it is set to `None`.
    pub fn force_status(&self, id: &str, status: Option<&str>) {
        self.with_balancer(id, |balancer| {
            balancer.forced_status = status.map(str::to_owned)
        });
    }

    /// Keeps a balancer's creation, update or deletion from ending, now or when one begins.
    pub fn hold_balancer(&self, id: &str, hold: bool) {
        self.with_balancer(id, |balancer| balancer.held = hold);
    }

    /// Holds each balancer that the API makes from now on.
    pub fn hold_new_balancers(&self) {
        self.account().hold_new_balancers = true;
    }

    /// Ends every hold.
    pub fn release_balancers(&self) {
        let mut account = self.account();
        account.hold_new_balancers = false;
        for balancer in &mut account.balancers {
            balancer.held = false;
        }
    }

    /// Sets what every balancer reports of upstreams with this IP: `online`, `offline` or `unknown`.
    pub fn set_upstream_status(&self, ip: impl Display, status: &str) {
        self.account()
            .upstream_statuses
            .insert(ip.to_string(), status.to_owned());
    }

    /// Every L4 balancer, whole and oldest first, with zones in the order sent. Those that the list
    /// does not show yet are here too. `deleting`, which the API lacks, marks an accepted delete.
    pub fn balancers(&self) -> Vec<Value> {
        let account = self.account();
        let l4 = account
            .balancers
            .iter()
            .filter(|balancer| balancer.kind == "l4");
        l4.map(|balancer| inspect(&account, balancer)).collect()
    }

    /// One of [`Simulator::balancers`].
    pub fn balancer(&self, id: &str) -> Option<Value> {
        let account = self.account();
        Some(inspect(
            &account,
            &account.balancers[account.find_l4(id).ok()?],
        ))
    }

    /// The L4 balancers that carry traffic, each with the zones in effect: during an update, the old ones.
    pub fn serving_balancers(&self) -> Vec<Value> {
        let account = self.account();
        let l4 = account
            .balancers
            .iter()
            .filter(|balancer| balancer.kind == "l4" && !balancer.is(Work::Deleting));
        l4.filter_map(|balancer| {
            Some(balancer.whole(balancer.in_effect.as_ref()?, &account.config.unknowns))
        })
        .collect()
    }

    fn with_balancer(&self, id: &str, change: impl FnOnce(&mut Balancer)) {
        let mut account = self.account();
        let index = index_of(&account, id);
        change(&mut account.balancers[index]);
    }
}

fn index_of(account: &Account, id: &str) -> usize {
    let index = account
        .balancers
        .iter()
        .position(|balancer| balancer.id == id);
    index.unwrap_or_else(|| panic!("no balancer {id}"))
}

fn inspect(account: &Account, balancer: &Balancer) -> Value {
    let mut whole = balancer.whole(&balancer.settings, &account.config.unknowns);
    whole["deleting"] = balancer.is(Work::Deleting).into();
    whole
}
