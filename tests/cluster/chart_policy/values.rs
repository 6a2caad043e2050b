//! Values to try under every key: good and bad, plain and odd, and on both sides of each limit.

#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "", " ", "\n", "?", "a\u{1}b", "a\nb", "\"quoted\" \\", "blåbær", "%s {{ . }}",
    // Words.
    "true", "False", " YES ", "on", "off", "no", "\u{a0}true\u{2003}", "ture", "y", "enabled",
    "RoundRobin", "round-robin", "Round Robin", "least_conn", "LEASTCONNECTIONS", "source", "source.hash",
    "random-least-conn", "RandomLeastConnections", "random", "round\trobin", "hash", "-", "\u{17f}ource",
    "Delete", "retain", "RETAIN\n", "keep", "Orphan", "VIP", "vip", "Proxy", "pRoXy", "direct",
    // Numbers.
    "0", "1", "+1", "-1", "007", "000000000000000000005", "100", "101", "10000", "10001", "65535", "65536",
    "86400", "86401", "1000000", "1000001", "4294967297", "99999999999999999999999", "1.0", "1e3", "0x10",
    "1_000", "1,000", "５",
    // Durations.
    "30s", "30S", "0s", "5m", "24h", "25h", "1h30m", "23h59m60s", "24h1s", "1440m", "1441m", "86401s",
    "1.5m", "0.1h", "1.5s", "1,5m", "2000ms", "500ms", "1500ms", "1000000us", "1000000µs", "1000000000ns",
    "30 s", "30\u{a0}sec", "5 mins", "1 hour, 30 minutes", "1hr 5secs", "2000 millis", "+5s", "-5s", "5s ago",
    "PT30S", "pt1h30m", "+PT0.5M", "P1D", "00:01:30", "1d", "1w", "5x", "s", "1m30", "five",
    // Ports.
    "80,443", "80, 443/TCP", "53/udp 53/tcp", "9/sctp", ",80,,", "80\u{2003}81", "+80/tcp", ",", "80/", "80/http",
    "80-90", "80;443", "80,0", "80/tcp/udp", "http",
    // Selectors.
    "role=edge", "role==edge", "role != edge", "role=", "!spot", "! spot", "zone in (a,b)", "zone NotIn( a , b )",
    "zone in ()", "a=b,,c", "Example.com/Role=Edge,zone\tin\u{a0}(a),!x", "role=a b", "role: edge", "=edge",
    "zone in (a", "zone in a", "zone (a)", "zonein(a)", "a/b/c=d", "a_b/c", "a=-b", "!a=b", "a===b", "cpu>2",
    // Names and IDs.
    "edge.example.com", "Edge.Example.COM.", "edge..", "a..b", "-a.b", "a_b.c", "*.example.com", "10.0.0.1",
    "10.0.0.1.", "10.0.0.256", "010.0.0.1", "::1", "https://example.com", ".hidden", "_x", "AMS1", "my balancer",
    "SHA256:abc+/=", "sha256:", "MD5:ab:cd", "SHA256",
    // Objects.
    "shop/web", "Shop/Web.v2", "shop/", "/web", "shop.eu/web", "shop-/web", "shop/web-", "shop / web", "shop/web/80",
];

/// Bad as durations, in a way that the policy does not work out.
pub const BEYOND_CEL: &[&str] = &["25 hours", "PT0S", "30s 5m", "1:30", "0 days"];

pub fn all() -> Vec<String> {
    let a = |count| "a".repeat(count);
    let name = |last| [a(63), a(63), a(63), a(last)].join(".");
    let long = [
        a(63),
        a(64),
        a(255),
        a(256),
        "é".repeat(255),
        name(61),
        name(61) + ".",
        name(62) + " ",
        format!("{0}/{0}", a(63)),
        format!("{}/web", a(64)),
        format!("role={}", a(63)),
        format!("role={}", a(64)),
    ];
    let listed = PLAIN.iter().chain(BEYOND_CEL).map(|it| (*it).to_owned());
    listed.chain(long).collect()
}

/// Only those that Kubernetes itself lets through.
pub fn source_ranges() -> Vec<String> {
    let many = |count| vec!["10.0.0.0/8"; count].join(",");
    let listed = [
        "",
        "0.0.0.0/0",
        " 203.0.113.0/24 , 198.51.100.7/32 ",
        "10.1.2.3/8",
        "2001:DB8::/32,::/0",
        "::ffff:10.0.0.0/104",
        "010.0.0.0/8",
    ];
    let listed = listed.into_iter().map(String::from);
    listed.chain([many(256), many(257)]).collect()
}
