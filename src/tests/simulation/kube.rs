//! As much of an API server as the controllers rely on: versions, finalizers and watches.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    api::objects::{Key, Kind, Meta},
    controllers::cluster::{Error, Part, Result},
    runtime::{clock::Clock, lock},
};

/// An object's new state, or `None` once it has gone.
pub type Change = (Kind, Key, Option<Arc<Value>>);

pub struct Kube {
    pub id: String,
    clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<(Kind, Key), Arc<Value>>,
    version: u64,
    node_ports: u16,
    watch: Option<UnboundedSender<Change>>,
    events: Vec<Value>,
}

pub fn key_of(object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// What `kubectl get l4balancers` shows under READY and REASON.
pub fn row(object: &Value) -> String {
    let cells = [
        &condition(object, "Ready")["status"],
        &object["status"]["reason"],
    ];
    cells.map(|cell| cell.as_str().unwrap_or("-")).join(" ")
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Kube {
    pub fn new(id: &str, clock: Clock) -> Arc<Self> {
        let kube = Arc::new(Self {
            id: id.into(),
            clock,
            state: Mutex::default(),
        });
        let crd = json!({"metadata": {"name": crate::api::names::CRD}});
        kube.create(Kind::CustomResourceDefinition, crd).unwrap();
        kube
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<Arc<Value>> {
        lock(&self.state).objects.get(&(kind, key.clone())).cloned()
    }

    pub fn list(&self, kind: Kind) -> Vec<Arc<Value>> {
        let state = lock(&self.state);
        state
            .objects
            .iter()
            .filter(|((other, _), _)| *other == kind)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub fn events(&self) -> Vec<Value> {
        lock(&self.state).events.clone()
    }

    /// Changes with every write, except that of an event.
    pub fn version(&self) -> u64 {
        lock(&self.state).version
    }

    /// Everything there is, and the changes from then on.
    pub fn watch(&self) -> (Vec<Change>, UnboundedReceiver<Change>) {
        let (sender, changes) = unbounded_channel();
        let mut state = lock(&self.state);
        state.watch = Some(sender);
        (
            state
                .objects
                .iter()
                .map(|((kind, key), object)| (*kind, key.clone(), Some(object.clone())))
                .collect(),
            changes,
        )
    }

    pub fn create(&self, kind: Kind, mut object: Value) -> Result<()> {
        if kind == Kind::Event {
            lock(&self.state).events.push(object);
            return Ok(());
        }
        if self.get(kind, &key_of(&object)).is_some() {
            return Err(Error::Stale);
        }
        let meta = &mut object["metadata"];
        meta["uid"] = format!("{:08x}-{}", self.version(), self.id).into();
        meta["generation"] = 1.into();
        meta["creationTimestamp"] = json!(self.clock.now());
        if object["status"].is_null() {
            object["status"] = json!({});
        }
        self.store(kind, object);
        Ok(())
    }

    /// Gives a Service a selector, and one pod that is ready or not.
    pub fn set_pod(&self, service: &Key, node: &str, ready: bool) {
        self.set_pods(service, &[node.into()], ready);
    }

    pub fn set_pods(&self, service: &Key, nodes: &[String], ready: bool) {
        let endpoint = |node| json!({"nodeName": node, "conditions": {"ready": ready}});
        self.edit(Kind::Service, service, |it| {
            it["spec"]["selector"] = json!({"app": "it"})
        });
        let slice = json!({
            "metadata": {
                "namespace": service.namespace, "name": service.name,
                "labels": {"kubernetes.io/service-name": service.name},
            },
            "endpoints": nodes.iter().map(endpoint).collect::<Value>(),
        });
        self.store(Kind::EndpointSlice, slice);
    }

    /// As a user's update. It does nothing if there is no such object.
    pub fn edit(&self, kind: Kind, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.get(kind, key) else {
            return;
        };
        let mut new = Value::clone(&old);
        change(&mut new);
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_i64().unwrap() + 1).into();
        }
        if new != *old {
            self.store(kind, new);
        }
    }

    pub fn delete(&self, kind: Kind, key: &Key) {
        let now = json!(self.clock.now());
        self.edit(kind, key, |object| {
            if !is_deleting(object) {
                object["metadata"]["deletionTimestamp"] = now;
            }
        });
    }

    pub fn delete_if_current(&self, kind: Kind, meta: &Meta) -> Result<()> {
        match self.get(kind, &meta.key()) {
            Some(object) if object["metadata"]["resourceVersion"] != meta.resource_version => {
                return Err(Error::Stale);
            }
            _ => self.delete(kind, &meta.key()),
        }
        Ok(())
    }

    pub fn patch(
        &self,
        kind: Kind,
        key: &Key,
        part: Part,
        operations: Vec<Value>,
    ) -> Result<Value> {
        let old = self.get(kind, key).ok_or(Error::Stale)?;
        let mut new = Value::clone(&old);
        for mut operation in operations {
            let value = operation["value"].take();
            let (parent, field) = operation["path"]
                .as_str()
                .unwrap()
                .rsplit_once('/')
                .unwrap();
            new.pointer_mut(parent).unwrap()[field] = value;
        }
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"] {
            return Err(Error::Stale);
        }
        let other_part = if part == Part::Status {
            "spec"
        } else {
            "status"
        };
        assert_eq!(
            new[other_part], old[other_part],
            "a real API server would drop this"
        );
        self.edit(kind, key, |object| object.clone_from(&new));
        Ok(self
            .get(kind, key)
            .map_or(new, |stored| Value::clone(&stored)))
    }

    fn store(&self, kind: Kind, mut object: Value) {
        let mut state = lock(&self.state);
        state.version += 1;
        object["metadata"]["resourceVersion"] = state.version.to_string().into();
        if kind == Kind::Service {
            state.assign_node_ports(&mut object);
        }
        let key = key_of(&object);
        let gone =
            is_deleting(&object) && items(&object["metadata"]["finalizers"]).next().is_none();
        let object = (!gone).then(|| Arc::new(object));
        match &object {
            Some(object) => state.objects.insert((kind, key.clone()), object.clone()),
            None => state.objects.remove(&(kind, key.clone())),
        };
        if let Some(watch) = &state.watch {
            let _ = watch.send((kind, key, object));
        }
    }
}

impl State {
    fn assign_node_ports(&mut self, service: &mut Value) {
        let exposed = service["spec"]["type"] != "ClusterIP";
        if service["spec"]["type"] != "LoadBalancer" {
            service["status"]["loadBalancer"] = json!({});
        }
        for port in service["spec"]["ports"].as_array_mut().unwrap() {
            if !exposed {
                port["nodePort"] = 0.into();
            } else if port["nodePort"].as_u64().unwrap_or(0) == 0 {
                self.node_ports += 1;
                port["nodePort"] = (30_000 + self.node_ports).into();
            }
        }
    }
}
