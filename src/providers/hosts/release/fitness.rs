//! What `fitness.pl` watches, as lines of `KEY VALUE`.

use super::{Place, crossings, keepalived, text};
use crate::providers::hosts::{layout::Layout, ledger::Ledger, rank};

/// The `anchor` marks the active host, and the first `source` is the listed address.
pub fn settings(ledger: &Ledger, layout: &Layout, place: &Place) -> String {
    let rank = rank::priority(ledger.rank.value) - keepalived::BASE_PRIORITY;
    let mut lines = vec![format!("rank {rank}")];
    lines.extend(place.interfaces.iter().map(|it| format!("interface {it}")));
    lines.extend(crossings::marks(place).map(|(it, mark)| format!("replies {it} {mark}")));
    let instances = place.instances.iter();
    let first = instances.clone().take(1);
    lines.extend(first.map(|it| format!("anchor {} {}", it.anchor, it.interface)));
    lines.extend(instances.map(|it| format!("source {} {}", it.source, it.interface)));
    lines.extend(layout.families.iter().map(|it| format!("family {it}")));
    lines.extend(layout.nodes.iter().map(|it| format!("node {it}")));
    let floating = place.floating.iter();
    lines.extend(floating.map(|(it, interface)| format!("floating {it} {interface}")));
    text(lines)
}
