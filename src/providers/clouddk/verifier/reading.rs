//! The assumptions that can be tested with reads alone.

use serde_json::Value;

use crate::{
    model::Order,
    providers::{
        Error,
        clouddk::{
            assumptions::{NO_LIMIT, PACKAGES, PAGE_HEADERS, PAGING, PLAIN_TYPES, TEMPLATE},
            balancers::Machines,
            client::{Client, SERVERS, number_in, same_entries},
        },
        verify::{Run, shared},
    },
};

pub fn request_limit(run: &Run) {
    let seen = run.replies.seen();
    let header = |name: &str| seen.headers.get(name)?.to_str().ok()?.parse::<u32>().ok();
    // The second spelling is that of the framework that the API seems to use.
    let limit = ["x-ratelimit", "x-rate-limit"]
        .into_iter()
        .find_map(|prefix| {
            header(&format!("{prefix}-remaining")).zip(header(&format!("{prefix}-limit")))
        });
    match limit {
        Some((left, limit)) => run
            .findings
            .refute(&NO_LIMIT, format!("{left} of {limit} are left")),
        None => run
            .findings
            .settle(&NO_LIMIT, seen.refusal.is_none(), "a request got 429"),
    }
}

pub async fn servers(run: &Run, client: &Client) {
    let list = async |path| {
        run.steps
            .briefly()
            .read(async || client.list(&[path]).await)
            .await
    };
    let Ok(servers) = run.decoded(&PAGING, list(SERVERS).await) else {
        return;
    };
    let plain = |server: &Value| server["booted"].is_boolean() && server["cpus"].is_number();
    if servers.items.is_empty() {
        run.findings.skip(&PLAIN_TYPES, "the account has no server");
    } else {
        run.findings.settle(
            &PLAIN_TYPES,
            servers.items.iter().all(plain),
            "some have another JSON type",
        );
    }
    let (path, whole) = match servers.items.len() {
        0 | 1 => ("templates", list("templates").await),
        _ => (SERVERS, Ok(servers)),
    };
    if let Ok(whole) = run.decoded(&PAGING, whole) {
        let _ = run.decoded(&PAGING, paging(run, client, path, whole.items.len()).await);
    }
}

/// Tests paging with one entry a page, so that a short list behaves like a long one.
async fn paging(run: &Run, client: &Client, path: &str, count: usize) -> Result<(), Error> {
    let (findings, steps) = (&run.findings, run.steps.briefly());
    let page = async |number| {
        steps
            .read(async || client.page(&[path], number, 1).await)
            .await
    };
    let (first, reply) = page(1).await?;
    let has_headers = number_in(&reply, "x-pagination-page-count").is_some();
    findings.settle(&PAGE_HEADERS, has_headers, "a list has none");
    if count < 2 {
        findings.skip(&PAGING, "no list is long enough to page through");
        return Ok(());
    }
    if first.len() >= count {
        findings.confirm(&PAGING, "one reply has the whole list");
        return Ok(());
    }
    let pages = count.div_ceil(first.len().max(1));
    let (last, beyond) = (page(pages).await?.0, page(pages + 1).await?.0);
    if last.is_empty() || same_entries(&first, &last) {
        findings.refute(
            &PAGING,
            "per-page cuts a list short, and page does not return the rest",
        );
    } else if beyond.is_empty() {
        findings.confirm(&PAGING, "an empty page comes past the end");
    } else if same_entries(&last, &beyond) {
        findings.confirm(&PAGING, "the last page comes again past the end");
    } else {
        findings.refute(&PAGING, "there are entries past the end of the whole list");
    }
    Ok(())
}

pub async fn catalogue(run: &Run, machines: &Machines, order: &Order) {
    let (findings, steps) = (&run.findings, run.steps.briefly());
    let Machines {
        client, choices, ..
    } = machines;
    let location = steps
        .read(async || choices.location(client, order).await)
        .await;
    shared::settle_location(
        run,
        order.location.is_some() || choices.has_location(),
        location,
    );
    let template = steps.read(async || choices.template(client).await).await;
    if findings.attempt(&TEMPLATE, template).is_ok() {
        findings.confirm(&TEMPLATE, "");
    }
    let packages = steps
        .read(async || choices.every_package(client).await)
        .await;
    if findings.attempt(&PACKAGES, packages).is_ok() {
        findings.confirm(&PACKAGES, "");
    }
}
