//! Settings, fitted to what the provider can do. Whatever does not fit gets a note.

use std::fmt::Display;

use crate::{
    api::spec::{HealthCheck, Settings, Timeouts},
    model::{Capabilities, Tuning},
};

/// Also unsets the placement settings that the provider lacks.
pub fn fit(settings: &mut Settings, capabilities: &Capabilities) -> (Tuning, Vec<String>) {
    let Capabilities {
        name,
        defaults,
        maximums,
        ..
    } = capabilities;
    let mut fitter = Fitter {
        provider: name,
        notes: Vec::new(),
    };
    let algorithm = settings.algorithm.filter(|algorithm| {
        fitter.require(
            capabilities.algorithms.contains(algorithm),
            &format!("the algorithm {algorithm}"),
        )
    });
    settings
        .location
        .take_if(|_| !fitter.require(capabilities.locations, "location"));
    settings
        .dedicated_cluster
        .take_if(|_| !fitter.require(capabilities.dedicated_clusters, "dedicatedCluster"));
    if !settings.addresses.is_empty() && !fitter.require(capabilities.chosen_addresses, "addresses")
    {
        settings.addresses.clear();
    }
    let (timeouts, check) = (settings.timeouts, settings.health_check);
    macro_rules! fit {
        ($name:literal, $asked:expr, $field:ident) => {
            fitter.fit($name, $asked, defaults.$field, maximums.$field)
        };
    }
    let tuning = Tuning {
        algorithm: algorithm.or(defaults.algorithm),
        connection_limit: fit!(
            "connectionLimit",
            settings.connection_limit,
            connection_limit
        ),
        client_timeout: fit!("timeouts.client", timeouts.client, client_timeout),
        server_timeout: fit!("timeouts.server", timeouts.server, server_timeout),
        check_interval: fit!("healthCheck.interval", check.interval, check_interval),
        check_timeout: fit!("healthCheck.timeout", check.timeout, check_timeout),
        healthy_threshold: fit!(
            "healthCheck.healthyThreshold",
            check.healthy_threshold,
            healthy_threshold
        ),
        unhealthy_threshold: fit!(
            "healthCheck.unhealthyThreshold",
            check.unhealthy_threshold,
            unhealthy_threshold
        ),
    };
    (tuning, fitter.notes)
}

/// The reverse: a tuning in the spec's own fields.
pub fn as_settings(tuning: &Tuning) -> Settings {
    Settings {
        algorithm: tuning.algorithm,
        connection_limit: tuning.connection_limit,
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
