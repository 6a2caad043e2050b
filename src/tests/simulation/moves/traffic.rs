//! The referee of a move. After every write it asks where a client's packets would go.

use std::sync::{Arc, Mutex};

use mooring_e2e::serverscom::Simulator;
use serde_json::Value;
use tokio::time::Instant;

use super::{RIVAL, Verdict};
use crate::{
    api::objects::{Key, Kind},
    runtime::lock,
    tests::simulation::{
        kube::{Kube, items, key_of},
        referee::{label, open_ports},
        site::Links,
    },
};

/// What must hold unless the user has given it up.
#[derive(Clone, Default)]
pub struct Promise {
    /// Each shows an address, and is served there.
    pub services: Vec<Key>,
    /// This balancer reaches a ready pod, and a Service shows its address.
    pub open: Option<String>,
    /// This balancer exists.
    pub kept: Option<String>,
    /// The user has deleted an object whose balancer another is to get.
    pub may_be_retained: bool,
}

pub struct Traffic {
    began: Instant,
    cloud: Simulator,
    clusters: Mutex<Vec<Arc<Kube>>>,
    pub promise: Mutex<Promise>,
    log: Mutex<Vec<String>>,
    violation: Mutex<Option<String>>,
}

pub fn address(service: &Value) -> &Value {
    &service["status"]["loadBalancer"]["ingress"][0]["ip"]
}

fn reaches(balancer: &Value, kube: &Kube, service: &Value) -> bool {
    let slice = kube.get(Kind::EndpointSlice, &key_of(service));
    let nodes = kube.list(Kind::Node);
    let is_node = |ip: &Value| {
        (nodes
            .iter()
            .flat_map(|it| items(&it["status"]["addresses"])))
        .any(|it| it["address"] == *ip)
    };
    let mut upstreams = items(&balancer["upstream_zones"]).flat_map(|it| items(&it["upstreams"]));
    slice.is_some_and(|it| it["endpoints"][0]["conditions"]["ready"] == true)
        && upstreams
            .any(|it| it["port"] == service["spec"]["ports"][0]["nodePort"] && is_node(&it["ip"]))
}

impl Traffic {
    pub fn new(cloud: &Simulator) -> Self {
        Self {
            began: Instant::now(),
            cloud: cloud.clone(),
            clusters: Mutex::default(),
            promise: Mutex::default(),
            log: Mutex::default(),
            violation: Mutex::default(),
        }
    }

    pub fn watch(self: &Arc<Self>, links: &Links) {
        lock(&self.clusters).push(links.kube.clone());
        let traffic = self.clone();
        let observer = move |what| {
            traffic.note(what);
            if let Err(violation) = traffic.check() {
                traffic.note(format!("VIOLATION: {violation}"));
                lock(&traffic.violation).get_or_insert(violation);
            }
        };
        assert!(links.observer.set(Box::new(observer)).is_ok());
    }

    pub fn note(&self, line: String) {
        lock(&self.log).push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn finish(&self, verdict: Verdict) -> Verdict<Vec<String>> {
        let log = std::mem::take(&mut *lock(&self.log));
        match lock(&self.violation).take().or(verdict.err()) {
            Some(why) => Err(format!("{why}\n{}", log.join("\n"))),
            None => Ok(log),
        }
    }

    fn check(&self) -> Verdict {
        let (promise, clusters) = (lock(&self.promise).clone(), lock(&self.clusters).clone());
        let (accepted, in_effect) = (self.cloud.balancers(), self.cloud.serving_balancers());
        // Both what carries traffic now, and what the cloud has been told to do next.
        let passes = |test: &dyn Fn(&Value) -> bool| {
            in_effect.iter().any(test)
                && accepted.iter().any(|it| it["deleting"] != true && test(it))
        };
        for key in &promise.services {
            let kube = clusters.last().unwrap();
            let service = kube.get(Kind::Service, key).unwrap();
            let shown = address(&service);
            if !passes(&|it| it["external_addresses"][0] == *shown && reaches(it, kube, &service)) {
                return Err(format!("{key} is not served at {shown}, which it shows"));
            }
        }
        if let Some(id) = &promise.open {
            let any_service = |test: &dyn Fn(&Kube, &Value) -> bool| {
                (clusters.iter())
                    .any(|kube| kube.list(Kind::Service).iter().any(|it| test(kube, it)))
            };
            let is_open = |it: &Value| {
                it["id"] == *id
                    && any_service(&|kube, service| reaches(it, kube, service))
                    && any_service(&|_, service| *address(service) == it["external_addresses"][0])
            };
            if !passes(&is_open) {
                return Err(format!(
                    "balancer {id} reaches no pod, or no Service shows it"
                ));
            }
        }
        if let Some(id) = promise.kept.filter(|id| !passes(&|it| it["id"] == *id)) {
            return Err(format!("balancer {id} is lost"));
        }
        for balancer in &accepted {
            let retained = !label(balancer, "retained").is_empty();
            if retained && !(promise.may_be_retained && open_ports(balancer).is_empty()) {
                return Err("a balancer is retained unasked, or not parked".into());
            } else if label(balancer, "namespace") == RIVAL {
                return Err("a balancer was taken without consent".into());
            }
        }
        Ok(())
    }
}
