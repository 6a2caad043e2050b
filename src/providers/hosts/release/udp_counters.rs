//! The table `inet mooring_udp`, which counts UDP by address and port for `Traffic.pm`. Unlike the
//! other tables it is never deleted, so its counters outlast every change.

use super::nftables::{FAMILIES, address_type, block, keyword};

/// Each set, with the packets that it counts.
const SETS: [(&str, &str); 3] = [
    ("flows", "ct status & confirmed == 0"),
    ("in", "ct direction original"),
    ("out", "ct direction reply"),
];

pub fn table() -> Vec<String> {
    let mut lines = vec![
        "table inet mooring_udp".to_owned(),
        "flush table inet mooring_udp".into(),
        "table inet mooring_udp {".into(),
    ];
    let mut rules = vec![
        "type filter hook forward priority 10; policy accept;".to_owned(),
        "meta l4proto != udp accept".into(),
        "ct status & dnat == 0 accept".into(),
    ];
    for family in FAMILIES {
        let (ip, address) = (keyword(family), address_type(family));
        for (name, packets) in SETS {
            let body = [
                format!("type {address} . inet_service"),
                "size 65535; flags dynamic, timeout; timeout 1d".into(),
            ];
            lines.extend(block("set", &format!("{name}_{ip}"), body));
            rules.push(format!(
                "meta l4proto udp {packets} update @{name}_{ip} {{ ct original {ip} daddr . ct original proto-dst counter }}"
            ));
        }
    }
    lines.extend(block("chain", "forward", rules));
    lines.push("}".into());
    lines
}
