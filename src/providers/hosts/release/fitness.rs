//! What `fitness.pl` watches, as lines of `KEY VALUE`.

use super::{Place, keepalived, text};
use crate::providers::hosts::{layout::Layout, ledger::Ledger, rank};

/// The `anchor` marks the active host, and the first `source` is the listed address.
pub fn settings(ledger: &Ledger, layout: &Layout, place: &Place) -> String {
    let rank = rank::priority(ledger.rank.value) - keepalived::BASE_PRIORITY;
    let mut lines = vec![
        format!("rank {rank}"),
        format!("interface {}", place.floating_interface),
    ];
    let instances = place.instances.iter();
    let first = instances.clone().take(1);
    lines.extend(first.map(|it| format!("anchor {} {}", it.anchor, it.interface)));
    lines.extend(instances.map(|it| format!("source {} {}", it.source, it.interface)));
    lines.extend(layout.families.iter().map(|it| format!("family {it}")));
    lines.extend(layout.nodes.iter().map(|it| format!("node {it}")));
    let floating = keepalived::floating(ledger).into_iter();
    lines.extend(floating.map(|it| format!("floating {it}")));
    text(lines)
}
