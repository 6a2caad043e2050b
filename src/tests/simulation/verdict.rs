//! What must hold once the faults have stopped: all has converged, and nothing is leaked.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    history::{BEHIND, DECLARED, History, SERVICES},
    kube::{condition, is_deleting, items, key_of, row},
    referee::{RESTRICTED, has_ranges, label, open_ports, owner},
    site::Site,
};
use crate::{
    api::{
        names,
        objects::{Key, Kind},
    },
    runtime::lock,
};

type Verdict = Result<(), String>;

fn ensure(holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(what()) }
}

/// The first thing that is not as it should be.
pub fn converged(history: &History) -> Verdict {
    let balancers = history.cloud.balancers();
    for id in lock(&history.referee.book).unmarked.keys() {
        let unmarked = history
            .cloud
            .balancer(id)
            .is_some_and(|balancer| label(&balancer, "cluster").is_empty());
        ensure(!unmarked, || {
            format!("balancer {id} has no mark, and was neither adopted nor deleted")
        })?;
    }
    for site in &history.sites {
        let addresses = nodes(site, &history.cloud.servers())?;
        for name in SERVICES.into_iter().chain([DECLARED]) {
            let of_cluster = |cluster: Option<&String>| {
                let is_its = |balancer: &&Value| {
                    label(balancer, "name") == name
                        && cluster.is_some_and(|id| id == label(balancer, "cluster"))
                };
                balancers.iter().filter(is_its).collect::<Vec<_>>()
            };
            let mut own = of_cluster(Some(&site.kube().id));
            let is_unseen = |balancer: &Value| {
                let book = lock(&history.referee.book);
                book.never_seen.contains(balancer["id"].as_str().unwrap())
            };
            match owner(site.kube(), name) {
                Some(owner) => {
                    ensure(
                        of_cluster(site.links.inherit_from.as_ref()).is_empty(),
                        || format!("{name} did not inherit its old balancer"),
                    )?;
                    own.retain(|it| !(is_unseen(it) && is_reported_as_duplicate(site, name, it)));
                    served(site, &owner, &own, &addresses)?;
                }
                None => {
                    own.retain(|balancer| !is_unseen(balancer));
                    ended(site, name, &own)?;
                }
            }
        }
    }
    Ok(())
}

/// A later object of the same name cannot know that nobody was told the address, and so must ask.
fn is_reported_as_duplicate(site: &Site, name: &str, balancer: &Value) -> bool {
    let words = format!("{} is a duplicate", balancer["id"].as_str().unwrap());
    let object = site.kube().get(Kind::L4Balancer, &Key::new("shop", name));
    object.is_some_and(|object| {
        let message = condition(&object, "Degraded")["message"].as_str();
        message.is_some_and(|message| message.contains(&words))
    })
}

/// Gives the nodes' addresses.
fn nodes(site: &Site, servers: &[Value]) -> Result<BTreeSet<String>, String> {
    let mut addresses = BTreeSet::new();
    for node in site.kube().list(Kind::Node) {
        let name = key_of(&node).name;
        let server = servers
            .iter()
            .find(|server| server["title"] == name)
            .ok_or_else(|| format!("{name} outlives its server"))?;
        let tainted = |key| items(&node["spec"]["taints"]).any(|taint| taint["key"] == key);
        ensure(!tainted(names::UNINITIALIZED_TAINT), || {
            format!("{name} is not initialised")
        })?;
        let (off, ready) = (
            server["power_status"] == "powered_off",
            condition(&node, "Ready")["status"] == "True",
        );
        ensure(
            if tainted(names::SHUTDOWN_TAINT) {
                !ready
            } else {
                !off
            },
            || format!("{name} has the wrong shutdown taint"),
        )?;
        addresses.insert(server["private_ipv4_address"].as_str().unwrap().to_owned());
    }
    Ok(addresses)
}

fn ended(site: &Site, name: &str, own: &[&Value]) -> Verdict {
    let key = Key::new("shop", name);
    ensure(site.kube().get(Kind::L4Balancer, &key).is_none(), || {
        format!("the L4Balancer {name} lingers")
    })?;
    let service = site.kube().get(Kind::Service, &key);
    ensure(
        service.is_none_or(|service| items(&service["metadata"]["finalizers"]).next().is_none()),
        || format!("{name} keeps its finalizer"),
    )?;
    own.iter().try_for_each(|balancer| {
        ensure(!label(balancer, "retained").is_empty(), || {
            format!("balancer {} of {name} is leaked", balancer["id"])
        })?;
        ensure(open_ports(balancer).is_empty(), || {
            format!("retained balancer {} is not parked", balancer["id"])
        })
    })
}

fn served(site: &Site, owner: &Value, own: &[&Value], nodes: &BTreeSet<String>) -> Verdict {
    let key = key_of(owner);
    let object = site
        .kube()
        .get(Kind::L4Balancer, &key)
        .filter(|object| !is_deleting(object));
    let object = object.ok_or_else(|| format!("{key} has no L4Balancer"))?;
    let fail = |what: &str| format!("{key} {what}; its status is {}", object["status"]);
    let ready = condition(&object, "Ready");
    let restricted = key.name == RESTRICTED;
    if restricted && own.is_empty() && ready["reason"] == "CloudRejected" {
        return Ok(());
    }
    let [balancer] = own else {
        return Err(fail(&format!("has {} balancers", own.len())));
    };
    ensure(
        object["status"]["id"] == balancer["id"] && label(balancer, "retained").is_empty(),
        || fail("has not adopted its balancer"),
    )?;
    ensure(
        balancer["status"] == "active" && balancer["deleting"] != true,
        || fail("has a busy balancer"),
    )?;
    ensure(condition(&object, "Synced")["status"] == "True", || {
        fail("is not synced")
    })?;
    if restricted && !has_ranges(balancer) {
        let closed = open_ports(balancer).is_empty() && object["status"]["addresses"].is_null();
        return ensure(
            closed && ready["reason"] == "SourceRangesNotEnforced",
            || fail("is open without its ranges"),
        );
    }
    let truth = match open_ports(balancer).len() {
        0 => "False NoBackends",
        _ if label(balancer, "hold").is_empty() && object["status"]["notApplied"].is_null() => {
            "True Serving"
        }
        _ => "True NotApplied",
    };
    ensure(row(&object) == truth, || {
        fail(&format!("does not show {truth}"))
    })?;
    let service = if key.name == DECLARED {
        site.kube().get(Kind::Service, &key.sibling(BEHIND))
    } else {
        Some(owner.clone().into())
    };
    let ports = service
        .iter()
        .flat_map(|service| items(&service["spec"]["ports"]));
    let ports = ports.take(if key.name == DECLARED { 1 } else { usize::MAX });
    let wanted: BTreeSet<_> = ports
        .flat_map(|port| {
            nodes
                .iter()
                .map(|node| json!([node, port["nodePort"]]).to_string())
        })
        .collect();
    let upstreams = items(&balancer["upstream_zones"])
        .flat_map(|zone| items(&zone["upstreams"]))
        .filter(|upstream| upstream["port"] != 1);
    let found: BTreeSet<_> = upstreams
        .map(|upstream| json!([upstream["ip"], upstream["port"]]).to_string())
        .collect();
    ensure(found == wanted, || {
        fail(&format!("sends traffic to {found:?}, not {wanted:?}"))
    })?;
    let proxied = owner["metadata"]["annotations"]["mooring.dev/proxy-protocol"] == "true";
    let held = !label(balancer, "hold").is_empty();
    ensure(
        items(&balancer["vhost_zones"]).all(|zone| zone["proxy_protocol"] == (proxied && !held)),
        || fail("has the wrong PROXY setting"),
    )?;
    let edited = balancer["name"] == "renamed"
        || items(&balancer["upstream_zones"]).any(|zone| zone["method"] != "random.least_conn");
    ensure(!edited, || fail("keeps an edit from the console"))?;
    let Some(service) = service.filter(|service| service["spec"]["type"] == "LoadBalancer") else {
        return Ok(());
    };
    let shown = &service["status"]["loadBalancer"]["ingress"][0]["ip"];
    ensure(*shown == balancer["external_addresses"][0], || {
        fail(&format!("shows the address {shown}"))
    })
}
