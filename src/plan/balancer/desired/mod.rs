//! What the cluster wants of one balancer, in the provider's terms.

mod addresses;
mod affinity;
mod config;
mod drains;
mod forwarding;
mod hold;
mod listeners;
mod ownership;
mod roles;
#[cfg(test)]
mod tests;
pub mod tuning;
mod unmet;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ipnet::IpNet;
use jiff::Timestamp;

pub use addresses::{Asked, parsed};
pub use config::park;
pub use forwarding::ListenerServices;
pub use hold::{hold_of, is_proxied};
pub use listeners::{BackendSource, DesiredListener, MAX_BACKENDS};
pub use unmet::{ignored_annotations, service_notes, unsupported};

use self::addresses::Addresses;
use super::Goal;
use crate::{
    api::{
        conditions::{self, Reason},
        events::Event,
        settings::Resolved,
        spec::{Algorithm, Listener, Protocol, Settings},
        status::Status,
        validate, values,
    },
    digest,
    model::{Family, Identity, Tuning},
    plan::{
        handover::{self, Handover, Serves},
        members::Members,
        notice::Notice,
        service::{self, Obstacle},
        subject::Subject,
        world::{Policy, World, in_namespace},
    },
};

/// How many unusable nodes get a warning on the L4Balancer. All of them get one on their Node.
const NODES_NAMED: usize = 3;

#[derive(Clone, Debug)]
pub struct Desired {
    pub goal: Goal,
    pub identity: Identity,
    /// The former cluster, whose balancers this one may claim.
    pub inherit_from: Option<String>,
    pub max_retained: Option<usize>,
    pub deletion_grace: std::time::Duration,
    /// Copied from `Capabilities`.
    pub reserves_addresses: bool,
    /// Its namespace may import balancers, and name node ports and targets.
    pub trusted: bool,
    /// Why the spec is not accepted.
    pub refusal: Option<(Reason, String)>,
    /// Requests that cannot be met, as messages for the user. Each listener has its own too.
    pub notes: Vec<String>,
    pub warnings: Vec<Notice>,
    /// If the spec is refused, these are the last valid settings.
    pub settings: Settings,
    /// False if the spec is refused and there are no earlier valid settings. The running settings
    /// then stay.
    pub has_settings: bool,
    pub name: String,
    pub tuning: Tuning,
    /// The highest connection limit that the operator allows.
    pub max_connection_limit: Option<u32>,
    pub source_ranges: Vec<IpNet>,
    pub addresses: Addresses,
    /// The user asked for source ranges, even if they are invalid.
    pub restricted: bool,
    /// `None` if the listeners are invalid. The running listeners then stay.
    pub listeners: Option<Vec<DesiredListener>>,
    /// The node ports that the balancer may point at. `None` allows all.
    pub allocated_node_ports: Option<BTreeSet<u16>>,
    pub members: Arc<Members>,
    /// The nodes chosen under `maxNodes`. Empty if ranking the nodes again would give the same
    /// choice.
    pub chosen_nodes: Vec<String>,
    pub provider_annotations: BTreeMap<String, String>,
    pub handover: Handover,
    /// Under the goal `Delete`: the IDs that other objects of the namespace name in `adoptID`.
    pub named_by_neighbours: BTreeSet<String>,
    /// Set for a mirror whose Service exists.
    pub service: Option<ServiceFacts>,
    /// A digest that changes with every edit of the PROXY setting.
    pub proxy_digest: String,
    /// A digest that changes with every edit of the listeners, or of a setting that affects
    /// traffic.
    pub spec_digest: String,
    /// A digest of everything in the configuration. If it equals the stored one, and nothing
    /// drifted, no write is needed.
    pub digest: String,
    /// The take-over hold that is in force.
    pub hold: Option<String>,
}

/// The Service's clues to a balancer that the old CCM made for it.
#[derive(Clone, Debug)]
pub struct ServiceFacts {
    pub former_name: Option<String>,
    pub addresses: Vec<String>,
    pub created: Option<Timestamp>,
}

impl Desired {
    pub fn of(
        policy: &Policy,
        world: &World,
        subject: &Subject,
        goal: Goal,
        status: &Status,
    ) -> Self {
        let members = &world.members;
        let identity = policy.identity(&subject.key);
        let resolved = subject.resolve(policy);
        let listeners = validate::listeners(&subject.spec());
        let trusted = policy.trusts(&identity.namespace);
        let readable = listeners.clone().unwrap_or_default();
        let services_behind = ListenerServices::in_cluster(world, subject, &resolved, &readable);
        let refusal = refusal(policy, world, subject, &resolved, &listeners);
        let last_good = status.settings.clone().filter(|_| refusal.is_some());
        let has_settings = refusal.is_none() || last_good.is_some();
        let mut settings = last_good.unwrap_or_else(|| resolved.settings.clone());
        if resolved.unreadable("paused").is_none() {
            settings.paused = resolved.settings.paused;
        }
        if resolved.unreadable("handOverTo").is_none() {
            settings
                .hand_over_to
                .clone_from(&resolved.settings.hand_over_to);
        }
        settings.wait_for_backends = resolved.settings.wait_for_backends;
        settings
            .deletion_policy
            .get_or_insert(policy.deletion_policy);

        let (mut tuning, mut notes) =
            tuning::fit(&mut settings, policy.capabilities, &policy.tuning);
        let owner = subject.service.as_deref();
        let asked = Asked::on(
            policy.capabilities,
            &settings,
            &subject.annotations(),
            owner,
        );
        let asks_for_affinity =
            affinity::is_asked_for(world, &subject.key, listeners.iter().flatten());
        if asks_for_affinity
            && affinity::obstacle(settings.algorithm, policy.capabilities).is_none()
        {
            tuning.algorithm = Some(Algorithm::SourceHash);
        }
        let service = subject.service.as_ref().map(|service| ServiceFacts {
            former_name: (policy
                .capabilities
                .former_name
                .filter(|_| policy.class.is_none()))
            .map(|name| name(&policy.cluster_name, &service.metadata.uid)),
            addresses: service.addresses().map(Into::into).collect(),
            created: service.metadata.creation_timestamp,
        });
        let default_name = service
            .as_ref()
            .and_then(|service| service.former_name.clone());
        let ipv6 = policy.capabilities.ipv6;
        let source_ranges = restriction(&settings.source_ranges, ipv6);
        let listeners = listeners.ok();
        let incumbents = status
            .id
            .as_ref()
            .map(|_| &status.progress.chosen_nodes[..]);
        let has_udp = listeners
            .iter()
            .flatten()
            .any(|it| it.protocol == Protocol::Udp);
        let choice = members.choose(&subject.key, &settings, incumbents, has_udp);
        let mut built = listeners.as_ref().map(|listeners| {
            let builder = listeners::Builder {
                policy,
                world,
                identity: &identity,
                resolved: &resolved,
                settings: &settings,
                chosen_addresses: &asked.addresses,
                status,
                is_refused: refusal.is_some(),
                services_behind: &services_behind,
                source_ranges: &source_ranges,
                declared: subject.is_declared(),
                members,
                choice: &choice,
            };
            builder.build(listeners, &mut notes)
        });
        let served = built.as_deref_mut().unwrap_or_default();
        forwarding::note_external_ip_conflicts(world, &subject.key, status, served);
        forwarding::drop_proxy_tuning(&mut tuning, served);
        let addresses = Addresses::of(policy.capabilities, world, subject, asked, served);
        let obstacle =
            (subject.service.as_ref()).and_then(|it| service::obstacle(policy, world, it));
        notes.extend(
            obstacle
                .as_ref()
                .and_then(Obstacle::message)
                .map(Into::into),
        );
        let mut warnings = [&resolved.warnings[..], &addresses.asked.warnings].concat();
        if subject.is_declared() {
            let sharing = in_namespace(&world.services, &identity.namespace)
                .filter(|(_, it)| it.shared_balancer().as_ref() == Some(&identity.name));
            for (_, service) in sharing {
                warnings.extend(ignored_annotations(policy.annotations, service));
                warnings.extend(addresses.asked.unmet_by_sharing(service));
            }
        }
        let ignored = |warning| Notice::of(Event::IgnoredAnnotation, warning);
        let mut warnings: Vec<_> = warnings.into_iter().map(ignored).collect();
        warnings.extend(
            listeners
                .as_deref()
                .filter(|_| {
                    policy
                        .capabilities
                        .proxied_protocols
                        .contains(&Protocol::Udp)
                })
                .and_then(|it| proxied_udp(it, &resolved)),
        );
        if tuning.proxy_protocol_v2 && !served.iter().any(|it| it.listener.proxy_protocol) {
            let message = "proxyProtocolVersion has no effect, since no port sends the header: set proxyProtocol (mooring.dev/proxy-protocol) too";
            warnings.push(Notice::of(Event::IgnoredAnnotation, message));
        }
        let defeated = tuning::ineffective_timeout(&tuning, policy.capabilities);
        warnings.extend(defeated.map(|it| Notice::of(Event::IneffectiveTimeout, it)));
        let unusable = members
            .unusable()
            .iter()
            .filter_map(|(node, why)| why.warning(node));
        warnings.extend(unusable.take(NODES_NAMED));
        let traffic = Settings {
            addresses: Vec::new(),
            address_pool: None,
            paused: None,
            deletion_policy: None,
            adopt_id: None,
            hand_over_to: None,
            wait_for_backends: None,
            ip_mode: None,
            ..resolved.settings.clone()
        };
        let settings_digest = digest::short(&(&traffic, &resolved.proxy_protocol_ports));
        let asked = &addresses.asked.addresses;
        let handover = Handover::of(policy, world, subject, &goal, &settings, asked, status);
        // Until the first update after a hand-over, the listeners still point at the giver's node
        // ports.
        let givers = handover
            .holders
            .iter()
            .filter(|it| it.consents)
            .map(|it| &it.key.namespace);
        let reachable = givers
            .chain(&status.progress.taken_from)
            .chain([&identity.namespace]);
        let allocated_node_ports =
            allocated_node_ports(world, reachable, listeners.as_deref(), trusted);
        Self {
            name: (settings.cloud_name.clone().or(default_name))
                .unwrap_or_else(|| generated_name(policy, &identity)),
            restricted: !restriction(&resolved.settings.source_ranges, ipv6).is_empty()
                || resolved.unreadable("sourceRanges").is_some()
                || !source_ranges.is_empty(),
            allocated_node_ports,
            spec_digest: digest::of(&(&listeners, &settings_digest)),
            handover,
            members: members.clone(),
            chosen_nodes: choice.incumbents,
            provider_annotations: resolved.provider_annotations,
            warnings,
            identity,
            refusal,
            notes,
            settings,
            has_settings,
            tuning,
            source_ranges,
            addresses,
            listeners: built,
            service,
            proxy_digest: hold::proxy_digest(policy, subject),
            named_by_neighbours: match goal {
                Goal::Delete => subject.named_by_neighbours(world),
                _ => BTreeSet::new(),
            },
            goal,
            trusted,
            inherit_from: policy.inherit_from.clone(),
            max_retained: policy.max_retained,
            deletion_grace: policy.deletion_grace,
            reserves_addresses: policy.capabilities.reserves_addresses,
            max_connection_limit: policy.tuning.ceiling(policy.capabilities),
            digest: String::new(),
            hold: None,
        }
        .with_digest()
    }

    /// A digest of all that the round is asked to do, by which `Memory` tells a new request from a
    /// retry. It is never stored.
    pub fn fingerprint(&self, subject: &Subject, status: &Status) -> String {
        let version =
            (subject.object.as_ref()).map(|it| (&it.metadata.uid, it.metadata.generation));
        let spec = (version, &self.digest, &self.spec_digest, self.is_paused());
        let urgent = (
            self.released_port_in_status(status).is_some(),
            self.members.drains(),
        );
        let may_wait = status.addresses.is_empty() || status.has_reason(Reason::WaitingForBackends);
        let lack = (self.lack_of_backends(&Serves::default())).filter(|_| may_wait);
        let taker = self.handover.named_taker.as_ref().map(|it| &it.key);
        let moves = (lack, taker, &self.handover.wanted_id);
        let messages = (self.all_notes(), &self.warnings, &self.refusal);
        let asked = &self.addresses.asked;
        let addresses = (&asked.addresses, &asked.pool, &asked.problem);
        let own = (&self.goal, &self.provider_annotations);
        let all = (spec, urgent, moves, messages, addresses, own);
        digest::of(&format!("{all:?}"))
    }

    pub fn all_notes(&self) -> String {
        let listeners = self.listeners.iter().flatten();
        let notes = listeners.flat_map(|it| &it.facts.notes).chain(&self.notes);
        let notes = notes.map(|note| (Reason::NotApplied, note.clone()));
        conditions::worst(notes.collect()).map_or_else(String::new, |(_, all)| all)
    }

    pub fn is_paused(&self) -> bool {
        self.settings.paused == Some(true)
    }

    /// The listeners whose protocol the provider supports.
    pub fn served(&self) -> impl Iterator<Item = &DesiredListener> {
        self.listeners
            .iter()
            .flatten()
            .filter(|wanted| wanted.source != BackendSource::Unsupported)
    }
}

/// Why a spec is not valid, or not permitted.
pub fn refusal(
    policy: &Policy,
    world: &World,
    subject: &Subject,
    resolved: &Resolved,
    listeners: &Result<Vec<Listener>, String>,
) -> Option<(Reason, String)> {
    let key = &subject.key;
    let mut problems: Vec<_> = resolved
        .problems
        .iter()
        .map(|problem| problem.message.clone())
        .collect();
    problems.extend(listeners.as_ref().err().cloned());
    problems.extend(validate::name(&key.name).err());
    if handover::named_taker(key, &resolved.settings).as_ref() == Some(key) {
        problems.push("handOverTo names this object itself".into());
    }
    if let (Ok(listeners), true) = (listeners, policy.capabilities.direct_forwarding) {
        problems.extend(
            ListenerServices::in_cluster(world, subject, resolved, listeners).problems(resolved),
        );
    }
    if !problems.is_empty() {
        return Some((Reason::InvalidSetting, problems.join("; ")));
    }
    let forbidden = listeners
        .iter()
        .flatten()
        .find(|listener| !policy.trusts(&key.namespace) && listener.service.is_none())?;
    let (port, namespace) = (forbidden.port, &key.namespace);
    let message = format!(
        "listener {port} uses nodePort or targets, and namespace {namespace} is not in --trusted-namespaces"
    );
    Some((Reason::UntrustedNamespace, message))
}

/// Warns if a balancer-wide `proxyProtocol` covers a UDP port beside TCP ports, which is most
/// likely an oversight.
fn proxied_udp(listeners: &[Listener], resolved: &Resolved) -> Option<Notice> {
    let on_all = resolved.settings.proxy_protocol == Some(true)
        && resolved.proxy_protocol_ports.is_none()
        && listeners.iter().any(|it| it.protocol == Protocol::Tcp);
    let mut udp = listeners.iter().filter(|it| it.protocol == Protocol::Udp);
    let port = udp.find(|it| on_all && it.proxy_protocol.is_none())?.port;
    let message = format!(
        "port {port}/UDP gets the PROXY header too: name the ports that need it in mooring.dev/proxy-protocol-ports, or set proxyProtocol by listener"
    );
    Some(Notice::of(Event::ProxyProtocolOnUDP, message))
}

/// Parses source ranges. The result is sorted and distinct.
pub fn ranges(texts: &[String]) -> Vec<IpNet> {
    let ranges: BTreeSet<_> = texts
        .iter()
        .filter_map(|text| values::source_range(text).ok())
        .collect();
    ranges.into_iter().collect()
}

/// The source ranges, or none if they admit every possible client. With IPv6, that takes a `/0` of
/// each family.
pub fn restriction(texts: &[String], ipv6: bool) -> Vec<IpNet> {
    let ranges = ranges(texts);
    let admits_all = |family| {
        let mut whole = ranges.iter().filter(|range| range.prefix_len() == 0);
        whole.any(|range| Family::of(range.addr()) == family)
    };
    if admits_all(Family::V4) && (!ipv6 || admits_all(Family::V6)) {
        Vec::new()
    } else {
        ranges
    }
}

/// Whether `outer` admits every client that `inner` does. An empty list admits everyone.
pub fn is_within(inner: &[IpNet], outer: &[IpNet]) -> bool {
    let covered = |range: &IpNet| outer.iter().any(|outer| outer.contains(range));
    outer.is_empty() || !inner.is_empty() && inner.iter().all(covered)
}

/// The default name of a balancer. It is a valid hostname, and differs between clusters that share
/// a name and an account.
fn generated_name(policy: &Policy, identity: &Identity) -> String {
    let readable = format!(
        "mooring-{}-{}-{}",
        policy.cluster_name, identity.namespace, identity.name
    );
    let clean = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let readable: String = readable.chars().map(clean).take(54).collect();
    format!(
        "{readable}-{}",
        digest::short(&(&identity.cluster, &identity.namespace, &identity.name))
    )
}

/// The node ports that a balancer may point at: those of the Services in these namespaces, and in a
/// trusted namespace those that its listeners name. Any other counts as released. `None` if that is
/// unknown, because a trusted balancer's listeners are invalid.
fn allocated_node_ports<'a>(
    world: &World,
    namespaces: impl Iterator<Item = &'a String>,
    listeners: Option<&[Listener]>,
    trusted: bool,
) -> Option<BTreeSet<u16>> {
    let mut allocated: BTreeSet<_> = namespaces
        .flat_map(|namespace| in_namespace(&world.services, namespace))
        .flat_map(|(_, service)| service.node_ports())
        .collect();
    if trusted {
        for listener in listeners? {
            allocated.extend(listener.node_port);
            allocated.extend(listener.targets.iter().flatten().map(|target| target.port));
        }
    }
    Some(allocated)
}
