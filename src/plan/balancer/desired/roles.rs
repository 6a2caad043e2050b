//! Which nodes of a pool should get new connections.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    model::{Capabilities, Role},
    plan::members::Members,
};

/// The role of the node at this address. `nodes_with_pods` is set under the `Local` policy, where
/// pods decide and cordons do not.
pub fn of_node(
    address: IpAddr,
    members: &Members,
    nodes_with_pods: Option<&BTreeSet<&str>>,
    can: &Capabilities,
) -> Role {
    let (role, applies) = match nodes_with_pods {
        Some(nodes) => {
            let has_pod = members
                .node_at(address)
                .is_some_and(|it| nodes.contains(it));
            (Role::WithoutPod, !has_pod)
        }
        None => (Role::Cordoned, members.is_cordoned(address)),
    };
    if applies && can.roles.contains(&role) {
        role
    } else {
        Role::Serving
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        api::{names, objects::EndpointSlice},
        plan::balancer::tests::{Example, check, node, provider},
    };

    /// The last digit of each backend's address, with its role unless that is `Serving`.
    fn pool(example: &mut Example) -> String {
        let desired = example.desired();
        let backends = desired.served().flat_map(|it| &it.listener.backends);
        let backends = backends.map(|it| format!("{} {:?}", it.address, it.role));
        let pool = backends.collect::<Vec<_>>().join(", ");
        pool.replace("10.0.0.", "").replace(" Serving", "")
    }

    fn cordon(example: &mut Example) {
        example.nodes[0]["spec"]["unschedulable"] = true.into();
    }

    fn taint(example: &mut Example, key: &str) {
        example.nodes[0]["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}]);
    }

    fn label(example: &mut Example, key: &str, value: &str) {
        example.nodes[0]["metadata"]["labels"][key] = value.into();
    }

    /// A pod with each of these conditions, on `node-1`, `node-2` and so on.
    fn run_pods(example: &mut Example, conditions: &[Value]) {
        let pods = conditions.iter().zip(1..);
        let pods =
            pods.map(|(it, node)| json!({"nodeName": format!("node-{node}"), "conditions": it}));
        let metadata = json!({"labels": {"kubernetes.io/service-name": "web"}});
        let slice = json!({"metadata": metadata, "endpoints": pods.collect::<Value>()});
        let slice: EndpointSlice = serde_json::from_value(slice).unwrap();
        example.endpoints = (slice.summary().into_iter().map(|it| (Example::key(), it))).collect();
    }

    fn terminating(serving: bool) -> Value {
        json!({"ready": false, "serving": serving, "terminating": true})
    }

    /// Its only pod is on `node-1`.
    fn local(provider: &str) -> Example {
        let mut example = Example::on_provider(provider);
        example.service["spec"]["externalTrafficPolicy"] = "Local".into();
        example.service["spec"]["healthCheckNodePort"] = 31_000.into();
        example.run_pods("web", &["node-1"]);
        example
    }

    #[test]
    #[rustfmt::skip]
    fn under_cluster_a_cordon_is_a_role_where_the_provider_acts_on_it() {
        check(&Example::on_provider("hosts"), pool, &[
            ("none is cordoned", |_| {}, "1, 2"),
            ("one is", cordon, "1 Cordoned, 2"),
            ("on Cloud.dk", |it| { cordon(it); it.policy.capabilities = provider("clouddk") }, "1, 2"),
            ("pods do not count", |it| it.run_pods("web", &["node-1"]), "1, 2"),
            ("a taint removes a node with a pod", |it| { it.run_pods("web", &["node-1"]); taint(it, "karpenter.sh/disrupted") }, "2"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn under_local_every_node_stays_and_only_pods_decide() {
        check(&local("hosts"), pool, &[
            ("one pod", |_| {}, "1, 2 WithoutPod"),
            ("its node is cordoned", cordon, "1, 2 WithoutPod"),
            ("no pod", |it| run_pods(it, &[]), "1 WithoutPod, 2 WithoutPod"),
            ("it is not ready", |it| run_pods(it, &[json!({"ready": false, "serving": false})]), "1 WithoutPod, 2 WithoutPod"),
            ("it terminates and still serves", |it| run_pods(it, &[terminating(true)]), "1, 2 WithoutPod"),
            ("it terminates and serves no more", |it| run_pods(it, &[terminating(false)]), "1 WithoutPod, 2 WithoutPod"),
            ("its successor is ready", |it| run_pods(it, &[terminating(true), json!({"ready": true})]), "1 WithoutPod, 2"),
            ("on Cloud.dk", |it| it.policy.capabilities = provider("clouddk"), "1, 2 WithoutPod"),
            ("on servers.com", |it| it.policy.capabilities = provider("serverscom"), "1, 2"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_node_that_is_about_to_be_removed_stays_while_it_has_a_local_pod() {
        check(&local("serverscom"), pool, &[
            ("Karpenter's taint", |it| taint(it, "karpenter.sh/disrupted"), "1, 2"),
            ("the autoscaler's taint", |it| taint(it, "ToBeDeletedByClusterAutoscaler"), "1, 2"),
            ("Karpenter's label", |it| label(it, names::EXCLUDE_LABEL, "karpenter"), "1, 2"),
            ("a deletion that waits", |it| it.nodes[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into(), "1, 2"),
            ("the pod has moved", |it| { taint(it, "karpenter.sh/disrupted"); it.run_pods("web", &["node-2"]) }, "2"),
            ("the operator's label", |it| { taint(it, "karpenter.sh/disrupted"); label(it, names::EXCLUDE_LABEL, "") }, "2"),
            ("a drain", |it| { taint(it, "karpenter.sh/disrupted"); label(it, names::DRAIN_LABEL, "a") }, "2"),
            ("it is not selected", |it| { taint(it, "karpenter.sh/disrupted"); label(it, "role", "db"); it.annotate("node-selector", "role!=db"); it.follow_service(); }, "2"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn a_local_udp_port_that_no_check_can_follow_has_only_the_nodes_with_pods() {
        let mut example = local("hosts");
        example.service["spec"]["ports"][0]["protocol"] = "UDP".into();
        example.object["spec"]["listeners"][0]["protocol"] = "UDP".into();
        check(&example, pool, &[
            ("it has a health check port", |_| {}, "1, 2 WithoutPod"),
            ("it has none", |it| it.service["spec"]["healthCheckNodePort"] = 0.into(), "1"),
        ]);
    }

    #[test]
    #[rustfmt::skip]
    fn only_an_update_of_roles_alone_gives_no_event_and_no_updating() {
        fn shown(example: &mut Example) -> String {
            let mut before = local("hosts");
            before.settle();
            let outline = before.planner().outline(&mut Default::default());
            let mut planner = example.planner();
            planner.recall(Vec::new(), outline);
            let write = example.advance(&mut planner).unwrap();
            let reason = planner.status_before(&write, 1).reason.unwrap();
            planner.after_write(&write, Ok(write.expected()));
            format!("{reason}, {} events", planner.take_notices().len())
        }
        let mut example = local("hosts");
        example.settle();
        example.run_pods("web", &["node-2"]);
        check(&example, shown, &[
            ("the pod has moved", |_| {}, "Serving, 0 events"),
            ("during a check for drift", |it| { it.hints.check_drift = true }, "Serving, 0 events"),
            ("a node has joined too", |it| it.nodes.push(node(3)), "Updating, 1 events"),
            ("the defaults have changed too", |it| it.policy.tuning.max_connection_limit = Some(5), "Updating, 1 events"),
        ]);
    }
}
