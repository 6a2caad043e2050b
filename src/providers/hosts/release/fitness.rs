//! What `fitness.pl` watches, as lines of `KEY VALUE`.

use super::{HostLayout, keepalived, multi_interface, text};
use crate::providers::hosts::{layout::Layout, ledger::Ledger, rank};

/// The `anchor` marks the active host, and the first `source` is the listed address.
pub fn settings(ledger: &Ledger, layout: &Layout, host_layout: &HostLayout) -> String {
    let rank = rank::priority(ledger.rank.value) - keepalived::BASE_PRIORITY;
    let mut lines = vec![format!("rank {rank}")];
    lines.extend(
        host_layout
            .interfaces
            .iter()
            .map(|it| format!("interface {it}")),
    );
    lines.extend(
        multi_interface::marks(host_layout).map(|(it, mark)| format!("replies {it} {mark}")),
    );
    let instances = host_layout.instances.iter();
    let first = instances.clone().take(1);
    lines.extend(first.map(|it| format!("anchor {} {}", it.anchor, it.interface)));
    lines.extend(instances.map(|it| format!("source {} {}", it.source, it.interface)));
    lines.extend(layout.families.iter().map(|it| format!("family {it}")));
    lines.extend(layout.nodes.iter().map(|it| format!("node {it}")));
    let floating = host_layout.floating.iter();
    lines.extend(floating.map(|(it, interface)| format!("floating {it} {interface}")));
    text(lines)
}
