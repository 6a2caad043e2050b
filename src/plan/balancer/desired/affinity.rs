//! `sessionAffinity: ClientIP`. Behind a proxy, kube-proxy sees only the balancer's address, so a
//! client stays on one pod only if the balancer keeps it on one node.

use crate::{
    api::{
        objects::Key,
        spec::{Algorithm, Listener},
    },
    model::Capabilities,
    plan::world::World,
};

/// Whether any Service behind these listeners asks for affinity. A balancer has one algorithm for
/// all listeners.
pub fn is_asked_for<'a>(
    world: &World,
    balancer: &Key,
    listeners: impl Iterator<Item = &'a Listener>,
) -> bool {
    listeners
        .filter_map(|it| {
            world
                .services
                .get(&balancer.sibling(&it.service.as_ref()?.name))
        })
        .any(|service| service.has_client_affinity())
}

/// Why a balancer with this algorithm setting cannot keep a client on one node, if it cannot.
pub fn obstacle(algorithm: Option<Algorithm>, can: &Capabilities) -> Option<String> {
    let needed = Algorithm::SourceHash;
    if !can.algorithms.contains(&needed) {
        return Some(format!(
            "{} does not support the algorithm {needed}",
            can.name
        ));
    }
    let other = algorithm.filter(|it| *it != needed)?;
    Some(format!(
        "it needs the algorithm {needed}, and {other} is set"
    ))
}

#[cfg(test)]
mod tests {
    use crate::plan::balancer::tests::{Example, check, provider};

    #[test]
    #[rustfmt::skip]
    fn client_affinity_hashes_the_source_or_says_why_not() {
        fn outcome(example: &mut Example) -> String {
            example.follow_service();
            let desired = example.desired();
            let algorithm = desired.tuning.algorithm.unwrap().to_string();
            algorithm + &desired.all_notes().replace("Service web: sessionAffinity is not kept", "")
        }
        let mut example = Example::on_provider("hosts");
        example.service["spec"]["sessionAffinity"] = "ClientIP".into();
        check(&example, outcome, &[
            ("it is asked for", |_| {}, "SourceHash"),
            ("it is not", |it| it.service["spec"]["sessionAffinity"] = "None".into(), "RoundRobin"),
            ("the same is set", |it| it.annotate("algorithm", "source"), "SourceHash"),
            ("another is set", |it| it.annotate("algorithm", "leastconn"), "LeastConnections: it needs the algorithm SourceHash, and LeastConnections is set"),
            ("on Cloud.dk", |it| it.policy.capabilities = provider("clouddk"), "SourceHash"),
            ("on servers.com", |it| it.policy.capabilities = provider("serverscom"), "RandomLeastConnections: serverscom does not support the algorithm SourceHash"),
        ]);
    }
}
