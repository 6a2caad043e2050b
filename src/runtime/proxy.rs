//! Which proxy a request goes through, by kubectl's rules. kube and reqwest each read `NO_PROXY`
//! in a way of their own, so both are told from here.

use std::{net::IpAddr, sync::LazyLock};

use anyhow::{Context, ensure};
use ipnet::IpNet;
use url::{Host, Position, Url};

#[derive(Default)]
pub struct Proxies {
    https: Option<Url>,
    http: Option<Url>,
    all: Option<Url>,
    exempt: String,
}

impl Proxies {
    pub fn of_process() -> &'static Self {
        static PROXIES: LazyLock<Proxies> =
            LazyLock::new(|| Proxies::read(|name| std::env::var(name).ok()));
        &PROXIES
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let text = |name: &str| {
            let mut values = [name, &name.to_lowercase()].map(&variable).into_iter();
            values.find_map(|value| value.filter(|value| !value.trim().is_empty()))
        };
        let proxy = |name| {
            parse(&text(name)?)
                .inspect_err(|error| tracing::warn!("{name} is ignored: {error:#}"))
                .ok()
        };
        Self {
            https: proxy("HTTPS_PROXY"),
            http: proxy("HTTP_PROXY"),
            all: proxy("ALL_PROXY"),
            exempt: text("NO_PROXY").unwrap_or_default().to_lowercase(),
        }
    }

    pub fn for_api_server(&self, target: &Url) -> Option<&Url> {
        let proxy = match target.scheme() {
            "https" => &self.https,
            _ => &self.http,
        };
        proxy.as_ref().filter(|_| !self.exempts(target))
    }

    /// `ALL_PROXY` counts too, which kubectl does not read.
    pub fn for_cloud(&self, target: &Url) -> Option<&Url> {
        let all = || self.all.as_ref().filter(|_| !self.exempts(target));
        self.for_api_server(target).or_else(all)
    }

    fn exempts(&self, target: &Url) -> bool {
        let (name, ip) = match target.host() {
            Some(Host::Domain(name)) => (name, None),
            Some(Host::Ipv4(ip)) => ("", Some(IpAddr::from(ip))),
            Some(Host::Ipv6(ip)) => ("", Some(IpAddr::from(ip))),
            None => return true,
        };
        let matches = |entry: &str| {
            if let Ok(range) = entry.parse::<IpNet>() {
                return ip.is_some_and(|ip| range.contains(&ip));
            }
            let (host, port) = split_port(entry);
            let same_host = match host.strip_prefix("*.").or(host.strip_prefix('.')) {
                Some(domain) => is_under(name, domain),
                None if ip.is_some() => host.parse().ok() == ip,
                None => name == host || is_under(name, host),
            };
            same_host && port.is_none_or(|port| port.parse().ok() == target.port_or_known_default())
        };
        let mut entries = self.exempt.split(',').map(str::trim);
        name == "localhost"
            || ip.is_some_and(|ip| ip.is_loopback())
            || entries.any(|entry| entry == "*" || !entry.is_empty() && matches(entry))
    }
}

fn split_port(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((host, port)) if entry.parse::<IpAddr>().is_err() => {
            (host.trim_matches(['[', ']']), Some(port))
        }
        _ => (entry, None),
    }
}

fn is_under(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain)
        .is_some_and(|rest| rest.ends_with('.'))
}

/// No error quotes the text, which may hold a password.
pub fn parse(text: &str) -> anyhow::Result<Url> {
    let (scheme, rest) = text
        .trim()
        .split_once("://")
        .unwrap_or(("http", text.trim()));
    let scheme = scheme.to_lowercase();
    let is_socks = matches!(scheme.as_str(), "socks5" | "socks5h");
    ensure!(
        is_socks || matches!(scheme.as_str(), "http" | "https"),
        "its scheme is not http, https or socks5"
    );
    // The proxy looks names up, as it does for kubectl.
    let scheme = if is_socks { "socks5h" } else { &scheme };
    let mut url = Url::parse(&format!("{scheme}://{rest}")).context("it is not a URL")?;
    if is_socks && url.port().is_none() {
        url.set_port(Some(1080)).ok().context("it has no host")?;
    }
    Ok(url)
}

/// For a message: where a request went, without any password.
pub fn route(target: &Url, proxy: Option<&Url>) -> String {
    let address = |url: &Url| url[Position::BeforeHost..Position::AfterPort].to_owned();
    match proxy {
        Some(proxy) => format!("{} through the proxy {}", address(target), address(proxy)),
        None => address(target),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &[(&str, &str)]) -> Proxies {
        Proxies::read(|name| Some(variables.iter().find(|it| it.0 == name)?.1.into()))
    }

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn no_proxy_exempts_what_it_exempts_for_kubectl() {
        for (no_proxy, target, exempt) in [
            ("", "api.example.com", false),
            ("", "localhost:6443", true),
            ("", "127.0.0.2:6443", true),
            ("", "[::1]:6443", true),
            ("*", "10.0.0.1", true),
            ("a.test, *", "api.example.com", true),
            (",a.test,,", "api.example.com.", false),
            (", API.Example.com ,", "api.example.com", true),
            ("example.com", "api.example.com", true),
            ("example.com", "badexample.com", false),
            (".example.com", "api.example.com", true),
            (".example.com", "example.com", false),
            ("*.example.com", "api.example.com", true),
            ("example.com:443", "api.example.com", true),
            ("example.com:6443", "api.example.com", false),
            ("10.0.0.0/8", "10.1.2.3:6443", true),
            ("10.0.0.0/8", "11.1.2.3:6443", false),
            ("10.0.0.1", "10.0.0.1:6443", true),
            ("10.0.0.1:6443", "10.0.0.1:6443", true),
            ("10.0.0.1:443", "10.0.0.1:6443", false),
            ("0.1", "10.0.0.1", false),
            ("fd00::1", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("fd00::/8", "[fd00::1]", true),
            ("<local>,no such thing,10.*", "10.0.0.1", false),
        ] {
            let proxies = proxies(&[("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)]);
            let chosen = proxies.for_api_server(&url(&format!("https://{target}")));
            assert_eq!(chosen.is_none(), exempt, "{no_proxy:?} and {target}");
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_only_clouds_use_all_proxy() {
        let proxies = proxies(&[
            ("HTTPS_PROXY", ""),
            ("https_proxy", "secure:1"),
            ("ALL_PROXY", "other:2"),
        ]);
        let (secure, plain) = (url("https://a.test"), url("http://a.test"));
        assert_eq!(proxies.for_cloud(&secure), Some(&url("http://secure:1")));
        assert_eq!(proxies.for_cloud(&plain), Some(&url("http://other:2")));
        assert_eq!(proxies.for_api_server(&plain), None);
    }

    #[test]
    fn a_proxy_is_read_as_people_write_it() {
        for (text, meant) in [
            ("proxy.test:3128", Some("http://proxy.test:3128/")),
            (" HTTP://me:p@ss@proxy/ ", Some("http://me:p%40ss@proxy/")),
            ("socks5://10.0.0.1", Some("socks5h://10.0.0.1:1080")),
            ("ftp://proxy", None),
            ("http://proxy:port", None),
        ] {
            assert_eq!(parse(text).ok().as_ref().map(Url::as_str), meant);
        }
    }
}
