//! The oldest programs that a host's files work with.

/// Each program with its first version that has every feature that is used.
const OLDEST: [(&str, &[u32]); 5] = [
    // `track_file`, and `min_ttl` for a peer.
    ("keepalived", &[2, 2]),
    ("HAProxy", &[2, 0]),
    // NAT in a table of both families, and `ct timeout`.
    ("nftables", &[0, 9, 3]),
    ("Linux", &[5, 2]),
    // `OOMPolicy`.
    ("systemd", &[243]),
];

/// The oldest nftables that has been seen to load the rules of direct listeners.
const NFTABLES_FOR_DIRECT: &[u32] = &[1, 0, 6];

/// Why the program is too old, given the line in which it prints its version.
pub fn too_old(program: &str, line: &str) -> Option<String> {
    let (_, oldest) = OLDEST.iter().find(|(name, _)| *name == program)?;
    let why = older_than(program, line, oldest)?;
    Some(why + ", and the oldest systems that work are Debian 12 and Ubuntu 22.04")
}

pub fn too_old_for_direct(program: &str, line: &str) -> Option<String> {
    let why = older_than(program, line, NFTABLES_FOR_DIRECT).filter(|_| program == "nftables")?;
    Some(why + ", as in Debian 12 and Ubuntu 24.04")
}

fn older_than(program: &str, line: &str, oldest: &[u32]) -> Option<String> {
    let from_digit = line.trim_start_matches(|c: char| !c.is_ascii_digit());
    let mut words = from_digit.split(|c: char| !c.is_ascii_digit() && c != '.');
    let found = words.next()?;
    let numbers: Vec<u32> = found.split('.').map_while(|it| it.parse().ok()).collect();
    let needed: Vec<_> = oldest.iter().map(ToString::to_string).collect();
    (!numbers.is_empty() && numbers.as_slice() < oldest).then(|| {
        format!(
            "its {program} {found} is too old: it needs {} or later",
            needed.join(".")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_below_the_oldest_is_named() {
        for (program, line, old) in [
            ("keepalived", "Keepalived v2.0.19 (10/19,2019)", "2.0.19"),
            ("keepalived", "Keepalived v2.2.4 (08/21,2021)", ""),
            ("keepalived", "Keepalived v2.10.0", ""),
            ("keepalived", "not found", ""),
            ("HAProxy", "HA-Proxy version 1.8.8-1 2018/04/19", "1.8.8"),
            ("nftables", "nftables v0.9.0 (Fearless Fosdick)", "0.9.0"),
            ("nftables", "nftables v1.0.2 (Lester Gooch)", ""),
            ("Linux", "4.19.0-27-amd64", "4.19.0"),
            ("systemd", "systemd 241 (241)", "241"),
            ("systemd", "systemd 249 (249.11-0ubuntu3)", ""),
        ] {
            let why = too_old(program, line).unwrap_or_default();
            assert_eq!(why.split(' ').nth(2).unwrap_or_default(), old, "{line}");
        }
    }
}
