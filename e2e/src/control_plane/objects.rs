//! Kubernetes objects as JSON values.
//!
//! A kind is named as kubectl names it (`svc`, `l4b`, `node`, `Service`, `services`), and an
//! object as `NAMESPACE/NAME`, or as `NAME` if it is in `default` or has no namespace.

use std::path::Path;

use anyhow::{Context, ensure};
use http::Method;
use serde_json::{Value, json};

use super::fields::text;
use super::kubeconfig;
use crate::wait::eventually;

const MERGE_PATCH: &str = "application/merge-patch+json";

struct Kind {
    name: &'static str,
    plural: &'static str,
    short: &'static str,
    api: &'static str,
    namespaced: bool,
}

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    Kind { name: "AppProject", plural: "appprojects", short: "appproj", api: "apis/argoproj.io/v1alpha1", namespaced: true },
    Kind { name: "Application", plural: "applications", short: "app", api: "apis/argoproj.io/v1alpha1", namespaced: true },
    Kind { name: "ConfigMap", plural: "configmaps", short: "cm", api: "api/v1", namespaced: true },
    Kind { name: "CustomResourceDefinition", plural: "customresourcedefinitions", short: "crd", api: "apis/apiextensions.k8s.io/v1", namespaced: false },
    Kind { name: "DaemonSet", plural: "daemonsets", short: "ds", api: "apis/apps/v1", namespaced: true },
    Kind { name: "Deployment", plural: "deployments", short: "deploy", api: "apis/apps/v1", namespaced: true },
    Kind { name: "EndpointSlice", plural: "endpointslices", short: "slice", api: "apis/discovery.k8s.io/v1", namespaced: true },
    Kind { name: "Event", plural: "events", short: "ev", api: "api/v1", namespaced: true },
    Kind { name: "L4Balancer", plural: "l4balancers", short: "l4b", api: "apis/mooring.dev/v1alpha1", namespaced: true },
    Kind { name: "Lease", plural: "leases", short: "lease", api: "apis/coordination.k8s.io/v1", namespaced: true },
    Kind { name: "Namespace", plural: "namespaces", short: "ns", api: "api/v1", namespaced: false },
    Kind { name: "Node", plural: "nodes", short: "no", api: "api/v1", namespaced: false },
    Kind { name: "Pod", plural: "pods", short: "po", api: "api/v1", namespaced: true },
    Kind { name: "ResourceQuota", plural: "resourcequotas", short: "quota", api: "api/v1", namespaced: true },
    Kind { name: "Secret", plural: "secrets", short: "secret", api: "api/v1", namespaced: true },
    Kind { name: "Service", plural: "services", short: "svc", api: "api/v1", namespaced: true },
];

impl Kind {
    fn named(name: &str) -> &'static Self {
        KINDS
            .iter()
            .find(|kind| {
                [kind.name, kind.plural, kind.short]
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(name))
            })
            .unwrap_or_else(|| panic!("{name} is not in the test bed's table of kinds"))
    }

    fn collection(&self, namespace: &str) -> String {
        if self.namespaced && !namespace.is_empty() {
            format!("/{}/namespaces/{namespace}/{}", self.api, self.plural)
        } else {
            format!("/{}/{}", self.api, self.plural)
        }
    }
}

pub(super) fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("default", key))
}

fn path(kind: &str, key: &str) -> String {
    let (namespace, name) = split(key);
    format!("{}/{name}", Kind::named(kind).collection(namespace))
}

fn kind_and_key(object: &Value) -> (&str, String) {
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default");
    let name = object["metadata"]["name"].as_str().expect("metadata.name");
    (
        object["kind"].as_str().expect("kind"),
        format!("{namespace}/{name}"),
    )
}

/// The condition of this type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Methods panic when the API server refuses, except those named `try_`.
#[derive(Clone)]
pub struct Objects {
    client: kube::Client,
}

impl Objects {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let config = kubeconfig::load(kubeconfig)
            .await
            .expect("load the kubeconfig");
        Self {
            client: config.try_into().expect("a Kubernetes client"),
        }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Server-side apply. A new Node gets the status given, as it does from a kubelet.
    pub async fn apply(&self, object: &Value) -> Value {
        self.try_apply(object)
            .await
            .unwrap_or_else(|error| panic!("apply {object}: {error}"))
    }

    pub async fn try_apply(&self, object: &Value) -> kube::Result<Value> {
        let (kind, key) = kind_and_key(object);
        let path = path(kind, &key) + "?fieldManager=test&force=true&fieldValidation=Strict";
        self.send(Method::PATCH, &path, "application/apply-patch+yaml", object)
            .await
    }

    /// JSON merge patch: null removes a key, and a list replaces the old one.
    pub async fn patch(&self, kind: &str, key: &str, patch: &Value) -> Value {
        self.try_patch(kind, key, patch)
            .await
            .unwrap_or_else(|error| panic!("patch {kind} {key}: {error}"))
    }

    pub async fn try_patch(&self, kind: &str, key: &str, patch: &Value) -> kube::Result<Value> {
        self.send(
            Method::PATCH,
            &(path(kind, key) + "?fieldManager=test-patch"),
            MERGE_PATCH,
            patch,
        )
        .await
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, key: &str, status: &Value) -> Value {
        let path = path(kind, key) + "/status?fieldManager=test-patch";
        let patched = self
            .send(
                Method::PATCH,
                &path,
                MERGE_PATCH,
                &json!({"status": status}),
            )
            .await;
        patched.unwrap_or_else(|error| panic!("patch the status of {kind} {key}: {error}"))
    }

    /// Sets one annotation, or removes it.
    pub async fn annotate(&self, kind: &str, key: &str, name: &str, value: Option<&str>) -> Value {
        self.patch(
            kind,
            key,
            &json!({"metadata": {"annotations": {name: value}}}),
        )
        .await
    }

    pub async fn get(&self, kind: &str, key: &str) -> Value {
        self.find(kind, key)
            .await
            .unwrap_or_else(|| panic!("{kind} {key} does not exist"))
    }

    pub async fn find(&self, kind: &str, key: &str) -> Option<Value> {
        self.try_find(kind, key)
            .await
            .unwrap_or_else(|error| panic!("get {kind} {key}: {error}"))
    }

    pub async fn try_find(&self, kind: &str, key: &str) -> kube::Result<Option<Value>> {
        match self.send_empty(Method::GET, &path(kind, key)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    /// The objects of one namespace, or of all if it is empty.
    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.try_list(kind, namespace)
            .await
            .unwrap_or_else(|error| panic!("list {kind}: {error}"))
    }

    pub async fn try_list(&self, kind: &str, namespace: &str) -> kube::Result<Vec<Value>> {
        let mut list = self
            .send_empty(Method::GET, &Kind::named(kind).collection(namespace))
            .await?;
        serde_json::from_value(list["items"].take()).map_err(kube::Error::SerdeError)
    }

    /// Asks for the deletion, and does not wait for finalizers.
    pub async fn delete(&self, kind: &str, key: &str) {
        let deleted = self.try_delete(kind, key).await;
        deleted.unwrap_or_else(|error| panic!("delete {kind} {key}: {error}"));
    }

    pub async fn try_delete(&self, kind: &str, key: &str) -> kube::Result<Value> {
        self.send_empty(Method::DELETE, &path(kind, key)).await
    }

    /// Ends a namespace's deletion, as its controller does once it is empty.
    pub(super) async fn try_finalize_namespace(&self, name: &str) -> kube::Result<Value> {
        let mut namespace = self.send_empty(Method::GET, &path("ns", name)).await?;
        namespace["spec"] = json!({});
        let path = path("ns", name) + "/finalize";
        self.send(Method::PUT, &path, "application/json", &namespace)
            .await
    }

    /// The events about one object, with `type`, `reason` and `message`.
    pub async fn events(&self, kind: &str, key: &str) -> Vec<Value> {
        let (kind, (namespace, name)) = (Kind::named(kind), split(key));
        let mut events = self
            .list("events", if kind.namespaced { namespace } else { "" })
            .await;
        events.retain(|event| {
            event["involvedObject"]["kind"] == kind.name && event["involvedObject"]["name"] == name
        });
        events
    }

    pub async fn wait_for_event(&self, kind: &str, key: &str, reason: &str, words: &str) {
        eventually(
            &format!("{kind} {key}: {reason} with {words:?}"),
            async || {
                let events = self.events(kind, key).await;
                let says = |it: &Value| it["message"].as_str().is_some_and(|it| it.contains(words));
                ensure!(
                    events.iter().any(|it| it["reason"] == reason && says(it)),
                    "{events:#?}"
                );
                Ok(())
            },
        )
        .await;
    }

    /// Waits until the object exists and passes `test`, and returns it.
    pub async fn wait_for(
        &self,
        kind: &str,
        key: &str,
        what: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{kind} {key}: {what}"), async || {
            let object = self.try_find(kind, key).await?.context("no such object")?;
            ensure!(test(&object), "{}", for_display(object));
            Ok(object)
        })
        .await
    }

    /// Waits until a condition has this status, and is not about an earlier generation.
    pub async fn wait_for_condition(
        &self,
        kind: &str,
        key: &str,
        name: &str,
        status: bool,
    ) -> Value {
        let status = if status { "True" } else { "False" };
        self.wait_for(kind, key, &format!("{name}={status}"), |object| {
            let condition = condition(object, name);
            let generations = condition["observedGeneration"]
                .as_i64()
                .zip(object["metadata"]["generation"].as_i64());
            condition["status"] == status
                && generations.is_none_or(|(seen, current)| seen == current)
        })
        .await
    }

    /// Waits until a condition has these words in its reason or its message.
    pub async fn wait_for_words(&self, kind: &str, key: &str, name: &str, words: &str) -> Value {
        self.wait_for(kind, key, &format!("{name} to say {words:?}"), |object| {
            let condition = condition(object, name);
            ["reason", "message"]
                .iter()
                .any(|field| text(&condition[field]).contains(words))
        })
        .await
    }

    /// Waits until a Service shows a balancer's IP address, and returns it.
    pub async fn wait_for_address(&self, service: &str) -> String {
        let address = |service: &Value| {
            Some(
                service["status"]["loadBalancer"]["ingress"][0]["ip"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let service = self
            .wait_for("svc", service, "an address", |service| {
                address(service).is_some()
            })
            .await;
        address(&service).unwrap_or_default()
    }

    /// Waits for a Warning about the object whose reason or message contains `text`.
    pub async fn wait_for_warning(&self, kind: &str, key: &str, text: &str) -> Value {
        eventually(
            &format!("{kind} {key}: a Warning with {text:?}"),
            async || {
                let events = self.events(kind, key).await;
                let says = |event: &Value, field| {
                    event[field as &str]
                        .as_str()
                        .is_some_and(|said| said.contains(text))
                };
                let found = events.iter().find(|event| {
                    event["type"] == "Warning" && (says(event, "reason") || says(event, "message"))
                });
                let seen = events.iter().map(|event| {
                    format!("{} {} {}", event["type"], event["reason"], event["message"])
                });
                found
                    .cloned()
                    .with_context(|| format!("[{}]", seen.collect::<Vec<_>>().join("; ")))
            },
        )
        .await
    }

    pub async fn wait_until_gone(&self, kind: &str, key: &str) {
        eventually(&format!("{kind} {key} to go"), async || {
            match self.try_find(kind, key).await? {
                Some(object) => anyhow::bail!(for_display(object)),
                None => Ok(()),
            }
        })
        .await;
    }

    async fn send_empty(&self, method: Method, path: &str) -> kube::Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .body(Vec::new());
        self.client
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.to_string().into_bytes());
        self.client
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }
}

fn for_display(mut object: Value) -> String {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    format!("{object:#}")
}
