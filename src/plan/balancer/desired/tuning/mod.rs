//! Settings, fitted to what the provider can do and the operator allows. Whatever does not fit
//! gets a note.

#[cfg(test)]
mod tests;

use std::fmt::Display;

use crate::{
    api::spec::{HealthCheck, Settings, Timeouts},
    model::{Capabilities, Tuning},
};

/// What the operator sets for all of a cluster's balancers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterTuning {
    /// Defaults that override the provider's, where they are set.
    pub defaults: Tuning,
    pub max_connection_limit: Option<u32>,
}

impl ClusterTuning {
    /// The highest connection limit that the operator allows, if there is one.
    pub fn ceiling(&self, can: &Capabilities) -> Option<u32> {
        self.max_connection_limit.or(can.max_connection_limit)
    }

    /// Why the provider cannot use these defaults, if it cannot.
    pub fn problems(&self, can: &Capabilities) -> Vec<String> {
        let ceiling_alone = Self {
            defaults: Tuning::default(),
            ..*self
        };
        fit(&mut as_settings(&self.defaults), can, &ceiling_alone).1
    }
}

/// Returns the tuning that the provider can apply, and a note for each change. It also unsets the
/// other settings that the provider lacks.
pub fn fit(
    settings: &mut Settings,
    can: &Capabilities,
    cluster: &ClusterTuning,
) -> (Tuning, Vec<String>) {
    let mut fitter = Fitter {
        provider: can.name,
        notes: Vec::new(),
    };
    let algorithm = settings.algorithm.filter(|algorithm| {
        fitter.require(
            can.algorithms.contains(algorithm),
            &format!("the algorithm {algorithm}"),
        )
    });
    if settings.is_direct() && !fitter.require(can.direct_forwarding, "forwarding: Direct") {
        settings.forwarding = None;
    }
    settings
        .location
        .take_if(|_| !fitter.require(can.locations, "location"));
    settings
        .dedicated_cluster
        .take_if(|_| !fitter.require(can.dedicated_clusters, "dedicatedCluster"));
    if !settings.addresses.is_empty() && !fitter.require(can.chosen_addresses, "addresses") {
        settings.addresses.clear();
    }
    settings
        .address_pool
        .take_if(|_| !fitter.require(can.chosen_addresses, "addressPool"));
    let mut asked = with_both_timeouts(in_effect(settings), can);
    let preset = with_both_timeouts(cluster.defaults, can);
    let ceiling = cluster.ceiling(can).unwrap_or(u32::MAX);
    if let Some(limit) = asked.connection_limit.filter(|limit| *limit > ceiling) {
        fitter.notes.push(format!(
            "connectionLimit is {ceiling}, the maximum that --max-connection-limit allows, instead of {limit}"
        ));
        asked.connection_limit = Some(ceiling);
    }
    macro_rules! fit {
        ($name:literal, $field:ident) => {{
            let default = can.defaults.$field.map(|it| preset.$field.unwrap_or(it));
            fitter.fit($name, asked.$field, default, can.maximums.$field)
        }};
    }
    let tuning = Tuning {
        algorithm: algorithm.or(can.defaults.algorithm),
        connection_limit: fit!("connectionLimit", connection_limit).map(|it| it.min(ceiling)),
        client_timeout: fit!("timeouts.client", client_timeout),
        server_timeout: fit!("timeouts.server", server_timeout),
        check_interval: fit!("healthCheck.interval", check_interval),
        check_timeout: fit!("healthCheck.timeout", check_timeout),
        healthy_threshold: fit!("healthCheck.healthyThreshold", healthy_threshold),
        unhealthy_threshold: fit!("healthCheck.unhealthyThreshold", unhealthy_threshold),
        proxy_protocol_v2: asked.proxy_protocol_v2
            && fitter.require(can.proxy_protocol_v2, "version 2 of the PROXY protocol"),
        connection_logs: asked.connection_logs
            && fitter.require(can.connection_logs, "connectionLogs"),
    };
    (tuning, fitter.notes)
}

fn with_both_timeouts(tuning: Tuning, can: &Capabilities) -> Tuning {
    if !can.timeouts_follow_each_other {
        return tuning;
    }
    Tuning {
        client_timeout: tuning.client_timeout.or(tuning.server_timeout),
        server_timeout: tuning.server_timeout.or(tuning.client_timeout),
        ..tuning
    }
}

/// Warns if one idle timeout was raised but the other still ends quiet connections. There is no
/// warning on a provider that copies one timeout to the other, since there they differ only on
/// purpose.
pub fn ineffective_timeout(tuning: &Tuning, can: &Capabilities) -> Option<String> {
    let client = (
        "client",
        tuning.client_timeout?,
        can.defaults.client_timeout?,
    );
    let server = (
        "server",
        tuning.server_timeout?,
        can.defaults.server_timeout?,
    );
    let ((raised, long, default), (other, short, _)) = if client.1 > server.1 {
        (client, server)
    } else {
        (server, client)
    };
    (long > short && long > default && !can.timeouts_follow_each_other).then(|| {
        format!(
            "timeouts.{raised} is {long}, but timeouts.{other} ends a quiet connection after {short}: raise mooring.dev/{other}-timeout too"
        )
    })
}

/// Converts a tuning to the spec's fields.
pub fn as_settings(tuning: &Tuning) -> Settings {
    Settings {
        algorithm: tuning.algorithm,
        connection_limit: tuning.connection_limit,
        proxy_protocol_version: tuning.proxy_protocol_v2.then_some(2),
        connection_logs: tuning.connection_logs.then_some(true),
        timeouts: Timeouts {
            client: tuning.client_timeout,
            server: tuning.server_timeout,
        },
        health_check: HealthCheck {
            interval: tuning.check_interval,
            timeout: tuning.check_timeout,
            healthy_threshold: tuning.healthy_threshold,
            unhealthy_threshold: tuning.unhealthy_threshold,
        },
        ..Settings::default()
    }
}

/// The tuning that these settings record.
pub fn in_effect(settings: &Settings) -> Tuning {
    let (timeouts, check) = (settings.timeouts, settings.health_check);
    Tuning {
        algorithm: settings.algorithm,
        connection_limit: settings.connection_limit,
        client_timeout: timeouts.client,
        server_timeout: timeouts.server,
        check_interval: check.interval,
        check_timeout: check.timeout,
        healthy_threshold: check.healthy_threshold,
        unhealthy_threshold: check.unhealthy_threshold,
        proxy_protocol_v2: settings.proxy_protocol_version == Some(2),
        connection_logs: settings.connection_logs == Some(true),
    }
}

struct Fitter<'a> {
    provider: &'a str,
    notes: Vec<String>,
}

impl Fitter<'_> {
    fn require(&mut self, supported: bool, what: &str) -> bool {
        if !supported {
            self.notes
                .push(format!("{} does not support {what}", self.provider));
        }
        supported
    }

    fn fit<T: Copy + Ord + Display>(
        &mut self,
        field: &str,
        asked: Option<T>,
        default: Option<T>,
        maximum: Option<T>,
    ) -> Option<T> {
        let Some(asked) = asked.filter(|_| self.require(default.is_some(), field)) else {
            return default;
        };
        let Some(maximum) = maximum.filter(|maximum| *maximum < asked) else {
            return Some(asked);
        };
        self.notes.push(format!(
            "{field} is {maximum}, the maximum that {} allows, instead of {asked}",
            self.provider
        ));
        Some(maximum)
    }
}
