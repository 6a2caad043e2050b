//! Converts between the API's JSON for an L4 balancer and the model.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    DEFAULTS,
    labels::{self, Labels},
};
use crate::{
    api::values::source_range,
    model::{
        Algorithm, Backend, Balancer, Config, Inspection, Listener, Order, Process, Protocol, Role,
        Seconds, State, Tuning,
    },
};

/// The API may refuse an empty pool, so a parked listener points at this port, where nothing
/// listens. The zone's description tells it apart from a real target on this port.
const CLOSED_PORT: u16 = 1;
const PARKED: &str = "parked by Mooring";
const METHODS: [(Algorithm, &str); 3] = [
    (Algorithm::RandomLeastConnections, "random.least_conn"),
    (Algorithm::RoundRobin, "round-robin"),
    (Algorithm::LeastConnections, "least_conn"),
];

/// A list's entries have no zones. Any field but the ID may be absent or null.
#[derive(Deserialize)]
pub struct Reply {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    name: Option<String>,
    status: Option<String>,
    external_addresses: Option<Vec<String>>,
    location_id: Option<u64>,
    location_code: Option<String>,
    cluster_id: Option<String>,
    pub labels: Option<Labels>,
    created_at: Option<String>,
    updated_at: Option<String>,
    vhost_zones: Option<Vec<VhostZone>>,
    upstream_zones: Option<Vec<UpstreamZone>>,
}

#[derive(Deserialize)]
struct VhostZone {
    upstream_id: String,
    ports: Vec<u16>,
    udp: Option<bool>,
    proxy_protocol: Option<bool>,
    description: Option<String>,
    acl_allow: Option<bool>,
    acl_list: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct UpstreamZone {
    id: String,
    udp: Option<bool>,
    method: Option<String>,
    hc_interval: Option<u32>,
    hc_fails: Option<u32>,
    hc_passes: Option<u32>,
    upstreams: Option<Vec<Upstream>>,
}

#[derive(Deserialize)]
struct Upstream {
    ip: IpAddr,
    port: u16,
    weight: Option<u16>,
    max_conns: Option<u32>,
    fail_timeout: Option<u32>,
    status: Option<String>,
}

impl Reply {
    pub fn balancer(&self) -> Balancer {
        let status = self.status.as_deref().unwrap_or("unknown");
        let word: String = status
            .chars()
            .filter(char::is_ascii_graphic)
            .take(32)
            .collect();
        Balancer {
            id: self.id.clone(),
            name: self.name.clone().unwrap_or_default(),
            owner: self
                .labels
                .as_ref()
                .map_or(crate::model::Owner::Nobody, labels::owner),
            state: match status {
                "active" => State::Active,
                "error" | "failed" => State::Failed(word),
                _ => State::Busy(word),
            },
            addresses: self
                .external_addresses
                .iter()
                .flatten()
                .filter_map(|address| address.parse().ok())
                .collect(),
            subnets: Vec::new(),
            direct_subnets: Vec::new(),
            pools: Vec::new(),
            active_host: None,
            location: self
                .location_code
                .iter()
                .cloned()
                .chain(self.location_id.map(|id| id.to_string()))
                .collect(),
            notes: Vec::new(),
            created: self.created_at.as_ref().and_then(|date| date.parse().ok()),
            updated: self.updated_at.as_ref().and_then(|date| date.parse().ok()),
        }
    }

    /// Whether any listener has a list of clients to allow or to deny.
    pub fn has_access_list(&self) -> bool {
        let mut listeners = self.vhost_zones.iter().flatten();
        listeners.any(|it| it.acl_list.as_ref().is_some_and(|list| !list.is_empty()))
    }

    pub fn inspection(&self) -> Inspection {
        let of_empty_pool = self
            .upstream_zones
            .iter()
            .flatten()
            .next()
            .map(|zone| tuning(zone, None));
        let mut reader = Reader::default();
        for vhost in self.vhost_zones.iter().flatten() {
            reader.read(
                vhost,
                self.upstream_zones
                    .iter()
                    .flatten()
                    .find(|zone| zone.id == vhost.upstream_id),
            );
        }
        let Reader {
            mut listeners,
            tuning,
            ranges,
            mut unmanaged,
            health,
        } = reader;
        listeners.sort_by_key(Listener::key);
        unmanaged.dedup();
        let config = Config {
            name: self.name.clone().unwrap_or_default(),
            listeners,
            tuning: tuning.or(of_empty_pool).unwrap_or(DEFAULTS),
            source_ranges: ranges.unwrap_or_default(),
            dedicated_cluster: self.cluster_id.clone(),
            families: Vec::new(),
        };
        Inspection {
            balancer: self.balancer(),
            config: Some(config),
            process: Process::Current,
            unmanaged,
            warnings: Vec::new(),
            health,
            connections: None,
        }
    }
}

/// Collects the API's settings, which are per zone and upstream, into the model's, which are per
/// balancer.
#[derive(Default)]
struct Reader {
    listeners: Vec<Listener>,
    tuning: Option<Tuning>,
    ranges: Option<Vec<ipnet::IpNet>>,
    unmanaged: Vec<String>,
    health: BTreeMap<std::net::SocketAddr, bool>,
}

impl Reader {
    fn read(&mut self, vhost: &VhostZone, zone: Option<&UpstreamZone>) {
        let udp = vhost.udp.unwrap_or(false);
        let mut backends = Vec::new();
        for (zone, upstream) in zone.iter().flat_map(|zone| {
            zone.upstreams
                .iter()
                .flatten()
                .map(move |upstream| (zone, upstream))
        }) {
            if zone.udp.unwrap_or(false) != udp {
                self.unmanaged
                    .push("a listener and its pool differ in protocol".into());
            }
            let tuning = tuning(zone, Some(upstream));
            if *self.tuning.get_or_insert(tuning) != tuning {
                self.unmanaged
                    .push("pools or backends differ in their settings".into());
            }
            if upstream.port == CLOSED_PORT && vhost.description.as_deref() == Some(PARKED) {
                continue;
            }
            let backend = Backend {
                address: upstream.ip,
                port: upstream.port,
                weight: upstream.weight.unwrap_or(1),
                role: Role::Serving,
            };
            match upstream.status.as_deref() {
                Some("online") => drop(self.health.entry(backend.socket()).or_insert(true)),
                Some("offline") => drop(self.health.insert(backend.socket(), false)),
                _ => {}
            }
            backends.push(backend);
        }
        backends.sort_unstable();
        self.read_ranges(vhost);
        self.listeners
            .extend(vhost.ports.iter().map(|port| Listener {
                port: *port,
                protocol: if udp { Protocol::Udp } else { Protocol::Tcp },
                proxy_protocol: vhost.proxy_protocol.unwrap_or(false),
                direct: false,
                health_check_port: None,
                backends: backends.clone(),
            }));
    }

    fn read_ranges(&mut self, vhost: &VhostZone) {
        let listed = vhost.acl_list.as_deref().unwrap_or_default();
        let allowed = listed.iter().filter(|_| vhost.acl_allow == Some(true));
        let mut ranges: Vec<_> = allowed.filter_map(|text| source_range(text).ok()).collect();
        if ranges.len() != listed.len() {
            self.unmanaged
                .push("a listener has an access list that is not a list of allowed ranges".into());
        }
        ranges.sort_unstable();
        ranges.dedup();
        if *self.ranges.get_or_insert_with(|| ranges.clone()) != ranges {
            self.unmanaged
                .push("listeners differ in their source ranges".into());
        }
    }
}

fn tuning(zone: &UpstreamZone, upstream: Option<&Upstream>) -> Tuning {
    let known = |method: &String| {
        METHODS
            .iter()
            .find(|(_, name)| name == method)
            .map(|(algorithm, _)| *algorithm)
    };
    Tuning {
        algorithm: zone.method.as_ref().map_or(DEFAULTS.algorithm, known),
        connection_limit: upstream
            .and_then(|upstream| upstream.max_conns)
            .or(DEFAULTS.connection_limit),
        check_interval: zone.hc_interval.map(Seconds).or(DEFAULTS.check_interval),
        check_timeout: upstream
            .and_then(|upstream| upstream.fail_timeout)
            .map(Seconds)
            .or(DEFAULTS.check_timeout),
        healthy_threshold: zone.hc_passes.or(DEFAULTS.healthy_threshold),
        unhealthy_threshold: zone.hc_fails.or(DEFAULTS.unhealthy_threshold),
        ..DEFAULTS
    }
}

/// The fields that create and update share. Zones have the IDs that the vendor's CCM gives them.
pub fn request(order: &Order) -> Value {
    let Config {
        name,
        listeners,
        tuning,
        source_ranges,
        ..
    } = &order.config;
    let method = METHODS
        .iter()
        .find(|(algorithm, _)| Some(*algorithm) == tuning.algorithm)
        .unwrap_or(&METHODS[0])
        .1;
    let (mut vhosts, mut zones) = (Vec::new(), Vec::new());
    for listener in listeners {
        let udp = listener.protocol == Protocol::Udp;
        let id = format!(
            "k8s-nodes-{}-{}",
            listener.port,
            if udp { "udp" } else { "tcp" }
        );
        let mut vhost = json!({"id": id, "upstream_id": id, "ports": [listener.port], "udp": udp, "proxy_protocol": listener.proxy_protocol});
        let mut zone = json!({
            "id": id,
            "udp": udp,
            "method": method,
            "hc_interval": tuning.check_interval.map(|seconds| seconds.0),
            "upstreams": upstreams(listener, tuning, order.parking_address),
        });
        if listener.backends.is_empty() {
            vhost["description"] = PARKED.into();
        }
        // These fields are known only from replies, so they are sent only when needed.
        if !source_ranges.is_empty() {
            vhost["acl_allow"] = true.into();
            vhost["acl_list"] = json!(source_ranges);
        }
        if (tuning.healthy_threshold, tuning.unhealthy_threshold)
            != (DEFAULTS.healthy_threshold, DEFAULTS.unhealthy_threshold)
        {
            zone["hc_passes"] = json!(tuning.healthy_threshold);
            zone["hc_fails"] = json!(tuning.unhealthy_threshold);
        }
        vhosts.push(vhost);
        zones.push(zone);
    }
    json!({"name": name, "vhost_zones": vhosts, "upstream_zones": zones})
}

fn upstreams(listener: &Listener, tuning: &Tuning, parking_address: Option<IpAddr>) -> Vec<Value> {
    let upstream = |backend: &Backend| {
        let fail_timeout = tuning.check_timeout.map(|seconds| seconds.0);
        json!({"ip": backend.address, "port": backend.port, "weight": backend.weight, "max_conns": tuning.connection_limit, "fail_timeout": fail_timeout})
    };
    if listener.backends.is_empty() {
        return parking_address
            .map(|address| {
                upstream(&Backend {
                    address,
                    port: CLOSED_PORT,
                    weight: 1,
                    role: Role::Serving,
                })
            })
            .into_iter()
            .collect();
    }
    listener.backends.iter().map(upstream).collect()
}
