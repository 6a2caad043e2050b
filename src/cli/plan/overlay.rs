//! Applies manifests to the cache, as `kubectl apply` would to the cluster.

use std::collections::BTreeMap;

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::objects::{Endpoints, Key, Kind, L4Balancer, Object, Port, Service},
    cli::{manifests::Manifest, survey::Survey},
    digest, providers,
};

/// The field managers of manual edits. An apply keeps their fields unless the manifest sets them
/// too.
const HAND_EDITS: [&str; 3] = ["kubectl-annotate", "kubectl-edit", "kubectl-patch"];

/// Stand-ins for what the API server has yet to choose, and the words to print instead.
pub struct Placeholders {
    words: BTreeMap<String, &'static str>,
    /// The text of all objects. A number that occurs in it is not used as a stand-in, since it
    /// would be replaced in the output.
    in_use: String,
    last_port: u16,
}

impl Placeholders {
    pub async fn after_applying(survey: &Survey, manifests: &[Manifest]) -> anyhow::Result<Self> {
        let context = &survey.context;
        let cache = &context.cluster.cache;
        let mut placeholders = Self {
            words: BTreeMap::new(),
            in_use: manifests.iter().map(|it| it.object.to_string()).collect(),
            last_port: 65_000,
        };
        if !manifests.is_empty() {
            let world = cache.world();
            placeholders.in_use += &format!("{:?}{:?}", world.balancers, world.services);
        }
        for manifest in manifests {
            let key = survey.key_of(manifest);
            let live = match manifest.kind {
                Kind::L4Balancer if !survey.has_crd => None,
                kind => context.cluster.read_whole(kind, &key).await?,
            };
            let is_new = live.is_none();
            let live = live.unwrap_or_else(|| {
                let (uid, now) = (digest::of(&key.to_string()), context.clock.now());
                json!({"metadata": {"uid": uid, "creationTimestamp": now}})
            });
            let object = applied(&manifest.object, &live, &key);
            let failed = || manifest.to_string();
            if manifest.kind == Kind::L4Balancer {
                cache.replace(L4Balancer::deserialize(object).with_context(failed)?);
                continue;
            }
            let mut service = Service::deserialize(object).with_context(failed)?;
            service.trim(providers::annotations());
            placeholders.allocate(&mut service, &Service::deserialize(live)?);
            if let Some(name) = context.policy.capabilities.former_name.filter(|_| is_new) {
                let name = name(&context.policy.cluster_name, &service.metadata.uid);
                placeholders.words.insert(name, "(named after the new UID)");
            }
            if is_new {
                // Assume that a new Service's pods may run on any node.
                let nodes = cache
                    .world()
                    .nodes
                    .keys()
                    .map(|it| it.name.clone())
                    .collect();
                cache
                    .world()
                    .endpoints
                    .insert(key.clone(), Endpoints::ready_on(key.name, nodes));
            }
            cache.replace(service);
        }
        Ok(placeholders)
    }

    pub fn reword(&self, text: &str) -> String {
        (self.words.iter()).fold(text.into(), |text, (it, words)| text.replace(it, words))
    }

    fn allocate(&mut self, service: &mut Service, live: &Service) {
        let balanced = service.is_load_balancer();
        if !balanced && service.spec.kind != "NodePort" {
            return;
        }
        let checked = balanced && service.is_local();
        let spec = &mut service.spec;
        let allocates = !balanced || spec.allocate_load_balancer_node_ports != Some(false);
        let same_number = |a: &Port, b: &Port| (a.port, a.protocol) == (b.port, b.protocol);
        let mut old: Vec<_> = live.spec.ports.clone();
        old.retain(|old| !spec.ports.iter().any(|it| it.node_port == old.node_port));
        // A port keeps its node port if it keeps its number, or else its name.
        for is_same in [same_number, |a: &Port, b: &Port| a.name == b.name] {
            for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
                if let Some(index) = old.iter().position(|old| is_same(old, port)) {
                    port.node_port = old.remove(index).node_port;
                }
            }
        }
        for port in &mut spec.ports {
            if port.node_port == 0 && allocates {
                port.node_port = self.new_port();
            }
        }
        if checked && spec.health_check_node_port == 0 {
            spec.health_check_node_port = match live.spec.health_check_node_port {
                0 => self.new_port(),
                port => port,
            };
        }
    }

    fn new_port(&mut self) -> u16 {
        let mut free = (10_000..self.last_port).rev();
        let port = free.find(|port| !self.in_use.contains(&port.to_string()));
        self.last_port = port.unwrap_or(self.last_port);
        (self.words).insert(self.last_port.to_string(), "(new node port)");
        self.last_port
    }
}

/// The manifest has no violations, so its metadata and spec are maps.
fn applied(manifest: &Value, live: &Value, key: &Key) -> Value {
    let mut object = json!({"metadata": live["metadata"], "spec": manifest["spec"]});
    let meta = &mut object["metadata"];
    (meta["namespace"], meta["name"]) = (json!(key.namespace), json!(key.name));
    meta["annotations"] = (manifest["metadata"].get("annotations").cloned()).unwrap_or(json!({}));
    for (label, value) in manifest["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten()
    {
        meta["labels"][label] = value.clone();
    }
    if let Some(status) = live.get("status") {
        object["status"] = status.clone();
    }
    let managers = live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    for edit in managers.filter(|it| HAND_EDITS.iter().any(|name| it["manager"] == *name)) {
        for path in ["/metadata/annotations", "/spec"] {
            let owned = edit["fieldsV1"].pointer(&path.replace('/', "/f:"));
            let fields = live.pointer(path).and_then(Value::as_object);
            for (name, value) in fields.into_iter().flatten() {
                if owned.is_some_and(|owned| owned.get(format!("f:{name}")).is_some())
                    && let Some(Value::Object(fields)) = object.pointer_mut(path)
                {
                    fields.entry(name).or_insert_with(|| value.clone());
                }
            }
        }
    }
    object
}
