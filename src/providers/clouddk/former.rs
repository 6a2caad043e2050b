//! What Cloud.dk's former CCM leaves behind: a hostname, and an HAProxy file.

use std::net::SocketAddr;

use super::DEFAULTS;
use crate::model::{Algorithm, Backend, Config, Listener, Protocol, Role, Seconds, Tuning};

const PREFIX: &str = "k8s-load-balancer-";

pub fn hostname(cluster_name: &str, service_uid: &str) -> String {
    let hash = md5::compute(format!("{cluster_name}{}", service_uid.replace('-', "")));
    format!("{PREFIX}{hash:x}")
}

pub fn is_hostname(hostname: &str) -> bool {
    let hash = hostname.strip_prefix(PREFIX);
    hash.is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Reads as much of the former CCM's file as a `Config` can hold. `None` if it has no listener
/// named for its port.
pub fn read_config(text: &str) -> Option<Config> {
    let mut tuning = DEFAULTS;
    let mut listeners: Vec<Listener> = Vec::new();
    let mut processes = 1;
    for line in text.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words.as_slice() {
            ["nbproc", count] => processes = count.parse().unwrap_or(1),
            ["maxconn", count] => {
                let each = count.parse::<u32>().ok();
                let all = each.map(|each| each.saturating_mul(processes));
                tuning.connection_limit = all.or(tuning.connection_limit);
            }
            ["balance", "leastconn"] => tuning.algorithm = Some(Algorithm::LeastConnections),
            ["balance", "source"] => tuning.algorithm = Some(Algorithm::SourceHash),
            ["timeout", "client", span] => set_span(&mut tuning.client_timeout, span),
            ["timeout", "server", span] => set_span(&mut tuning.server_timeout, span),
            ["timeout", "check", span] => set_span(&mut tuning.check_timeout, span),
            ["listen", port] => listeners.push(Listener {
                port: port.parse().ok()?,
                protocol: Protocol::Tcp,
                proxy_protocol: false,
                direct: false,
                health_check_port: None,
                backends: Vec::new(),
            }),
            ["server", _, target, options @ ..] => {
                let listener = listeners.last_mut()?;
                listener.backends.extend(backend(target));
                listener.proxy_protocol |= options.contains(&"send-proxy");
                read_check(options, &mut tuning);
            }
            _ => {}
        }
    }
    // The former CCM serves a UDP port as TCP, so a port can appear twice.
    listeners.sort_by_key(Listener::key);
    listeners.dedup_by_key(|listener| listener.port);
    for listener in &mut listeners {
        listener.backends.sort();
        listener.backends.dedup();
    }
    (!listeners.is_empty()).then(|| Config {
        listeners,
        tuning,
        ..Config::default()
    })
}

fn backend(target: &str) -> Option<Backend> {
    let target: SocketAddr = target.parse().ok()?;
    Some(Backend {
        address: target.ip(),
        port: target.port(),
        weight: 1,
        role: Role::Serving,
    })
}

fn read_check(options: &[&str], tuning: &mut Tuning) {
    for pair in options.windows(2) {
        let count = |text: &str, default| text.parse().ok().or(default);
        match pair {
            // The former CCM means seconds here, but leaves the unit out.
            ["inter", span] => set_span(&mut tuning.check_interval, span),
            ["rise", n] => tuning.healthy_threshold = count(n, tuning.healthy_threshold),
            ["fall", n] => tuning.unhealthy_threshold = count(n, tuning.unhealthy_threshold),
            _ => {}
        }
    }
}

fn set_span(field: &mut Option<Seconds>, text: &str) {
    *field = text.parse().ok().or(*field);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hostname_is_the_md5_of_the_cluster_name_and_the_bare_uid() {
        // The MD5 of "abc".
        assert_eq!(
            hostname("a", "b-c"),
            "k8s-load-balancer-900150983cd24fb0d6963f7d28e17f72"
        );
    }

    #[test]
    fn its_file_gives_listeners_and_tuning() {
        let config = read_config(
            "global\n\tnbproc 2\ndefaults\n\tbalance source\n\tmaxconn 2500\n\ttimeout client 45s\n\
             listen 443\n\tbind 0.0.0.0:443\n\
             \tserver b 192.0.2.2:30443 maxconn 2500 check inter 7 fall 4 rise 6 send-proxy\n\
             \tserver a 192.0.2.1:30443 maxconn 2500 check inter 7 fall 4 rise 6 send-proxy\n\
             listen 80\n\tbind 0.0.0.0:80\n",
        )
        .unwrap();
        let tuning = Tuning {
            algorithm: Some(Algorithm::SourceHash),
            connection_limit: Some(5000),
            client_timeout: Some(Seconds(45)),
            check_interval: Some(Seconds(7)),
            healthy_threshold: Some(6),
            unhealthy_threshold: Some(4),
            ..DEFAULTS
        };
        assert_eq!(config.tuning, tuning);
        let [http, https] = config.listeners.as_slice() else {
            panic!("{config:?}");
        };
        assert_eq!(
            (http.port, http.proxy_protocol, https.proxy_protocol),
            (80, false, true)
        );
        assert_eq!(https.backends[0].socket().to_string(), "192.0.2.1:30443");
        assert_eq!(read_config("global\n\tdaemon\n"), None);
        assert_eq!(read_config("listen tcp-80\n"), None);
    }
}
