//! The assumptions that can be tested with reads alone.

use http::Method;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    model::{Order, ProviderData, State},
    providers::{
        Error,
        Priority::Change,
        Result,
        http::header_text,
        serverscom::{
            assumptions::{
                FAILED_STATUS, MANAGED_NODES, PAGING, REQUEST_LIMIT, RESET_IN_SECONDS, TOTAL,
            },
            balancers::L4,
            client::{Client, has_next_page},
            servers::Machine,
        },
        verify::{
            Account, Run,
            shared::{self, BALANCERS, SERVERS},
        },
    },
};

/// Reading balancers one by one may use the remaining requests divided by this.
const SHARE: u32 = 4;
const WITHOUT_A_LIMIT: u32 = 2_000;
/// In seconds: wide enough for a wrong clock.
const YEAR: u64 = 31_536_000;

pub fn request_limit(run: &Run) {
    let (findings, seen) = (&run.findings, run.replies.seen());
    let budget = seen.budget();
    match budget.remaining.zip(budget.limit) {
        Some((left, limit)) => {
            findings.confirm(&REQUEST_LIMIT, format!("{left} of {limit} are left"))
        }
        None => findings.refute(&REQUEST_LIMIT, "a reply lacks the headers"),
    }
    let reset =
        header_text(&seen.headers, "x-ratelimit-reset").and_then(|it| it.parse::<i64>().ok());
    let is_now = |seconds: i64| seconds.abs_diff(Timestamp::now().as_second()) < YEAR;
    match reset {
        Some(reset) if is_now(reset) => findings.confirm(&RESET_IN_SECONDS, ""),
        Some(reset) if is_now(reset / 1000) => {
            findings.refute(&RESET_IN_SECONDS, "it is in milliseconds")
        }
        _ => findings.refute(&RESET_IN_SECONDS, "it is absent, or no Unix time"),
    }
}

struct Page {
    entries: Vec<Value>,
    has_next: bool,
    total: Option<usize>,
}

async fn page(
    run: &Run,
    client: &Client,
    path: &[&str],
    number: usize,
    size: usize,
) -> Result<Page> {
    let (number, size) = (number.to_string(), size.to_string());
    let query = [("page", &*number), ("per_page", &*size)];
    let send = async || client.send(Method::GET, path, &query, None, Change).await;
    let reply = run.steps.briefly().read(send).await?;
    Ok(Page {
        entries: serde_json::from_slice(reply.body())
            .map_err(|_| Error::Unknown("a page is not a JSON array".into()))?,
        has_next: has_next_page(&reply),
        total: header_text(reply.headers(), "x-total").and_then(|total| total.parse().ok()),
    })
}

/// Tests paging on the list of locations, which has several entries even for an empty account.
pub async fn paging(run: &Run, client: &Client) {
    let findings = &run.findings;
    let page = async |number, size| page(run, client, &["locations"], number, size).await;
    let pages = async {
        let whole = page(1, 100).await?;
        let last = page(whole.entries.len().max(1), 1).await?;
        Ok::<_, Error>((whole, page(1, 1).await?, last))
    };
    let Ok((whole, first, last)) = run.decoded(&PAGING, pages.await) else {
        return;
    };
    let count = whole.entries.len();
    let counted = first
        .total
        .is_some_and(|total| total == count || whole.has_next && total > count);
    findings.settle(&TOTAL, counted, "it is absent, or another number");
    if count < 2 {
        findings.skip(&PAGING, "there are too few locations to page through");
    } else if first.entries.len() != 1 || first.entries == last.entries {
        findings.refute(&PAGING, "page or per_page is ignored");
    } else if !first.has_next {
        findings.refute(&PAGING, "the first page has no link to the next");
    } else {
        let ends = whole.has_next && count == 100 || !last.has_next;
        findings.settle(&PAGING, ends, "the last page links to a next one");
    }
}

/// Compares the list of servers with the API's totals, since a host of an unknown type is silently
/// left out.
pub async fn every_server(run: &Run, client: &Client, account: &Account) {
    let Some(servers) = &account.servers else {
        return;
    };
    let mut total = 0;
    for path in [&["hosts"][..], &["cloud_computing", "instances"]] {
        match page(run, client, path, 1, 1).await {
            Ok(Page {
                total: Some(count), ..
            }) => total = count.saturating_add(total),
            _ => return,
        }
    }
    if servers.len() < total {
        let seen = format!("{} of {total} could be read", servers.len());
        run.findings.refute(&SERVERS, seen);
    }
}

/// The controllers never list the managed clusters, so a failure of that list refutes nothing.
pub async fn managed_nodes(run: &Run, client: &Client) {
    let (findings, steps) = (&run.findings, run.steps.briefly());
    let id = |cluster: &Value| cluster["id"].to_string();
    let list = async || client.list(&["kubernetes_clusters"], &[], id, Change).await;
    let Ok(clusters) = steps.read(list).await else {
        return findings.skip(&MANAGED_NODES, "the managed clusters cannot be listed");
    };
    let mut count = 0;
    for cluster in clusters.items.iter().filter_map(|it| it["id"].as_str()) {
        let (path, id) = (["kubernetes_clusters", cluster, "nodes"], |it: &Machine| {
            it.id.clone()
        });
        let list = async || client.list(&path, &[], id, Change).await;
        match run.decoded(&MANAGED_NODES, steps.read(list).await) {
            Ok(nodes) => count += nodes.items.len(),
            Err(_) => return,
        }
    }
    match count {
        0 => findings.skip(&MANAGED_NODES, "the account has none"),
        _ => findings.confirm(&MANAGED_NODES, format!("{count} listed")),
    }
}

pub async fn location(run: &Run, l4: &L4, order: &Order) {
    // Unlike the controllers, also check that a numeric ID exists.
    let find = async || {
        let id = l4.location(order).await?;
        if l4
            .list_locations()
            .await?
            .values()
            .any(|known| *known == id)
        {
            return Ok(());
        }
        Err(Error::Rejected(format!(
            "{id} is not the ID of a location with balancers"
        )))
    };
    let choice = order.location.is_some() || l4.has_default_location();
    shared::settle_location(run, choice, run.steps.briefly().read(find).await);
}

/// The list has no zones, so each balancer takes a request of its own.
pub async fn every_balancer(run: &Run, account: &Account) {
    let all = &account.balancers;
    if all.iter().any(|it| matches!(it.state, State::Failed(_))) {
        run.findings.confirm(&FAILED_STATUS, "");
    }
    let affordable = run
        .replies
        .seen()
        .budget()
        .remaining
        .unwrap_or(WITHOUT_A_LIMIT)
        / SHARE;
    let (steps, data) = (run.steps.briefly(), ProviderData::default());
    let (mut read, mut unmanaged) = (0, 0);
    for balancer in all.iter().take(affordable as usize) {
        if read % 50 == 0 {
            run.say(&format!("Reading balancer {} of {}", read + 1, all.len()));
        }
        let inspect = async || steps.balancers.inspect(balancer, &data, Change).await;
        match steps.read(inspect).await {
            Err(Error::NotFound(_)) => {}
            outcome => match run.decoded(&BALANCERS, outcome) {
                Ok(running) => unmanaged += usize::from(!running.unmanaged.is_empty()),
                Err(_) => return,
            },
        }
        read += 1;
    }
    if read < all.len() {
        let why = format!(
            "to save API requests, only {read} of {} were read in full",
            all.len()
        );
        run.findings.skip(&BALANCERS, why);
    } else {
        let seen =
            format!("{read} read in full, {unmanaged} with settings that a take-over would drop");
        run.findings.confirm(&BALANCERS, seen);
    }
}
