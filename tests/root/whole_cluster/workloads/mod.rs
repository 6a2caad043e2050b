//! Workloads behind `hosts` on its default settings, with real kubelets and kube-proxy.
//!
//! The numbered cases are those of the table in CONTRIBUTING.md, which restates Kubernetes'
//! own load balancer tests. A cluster is slow to start, so all cases share one, each in a namespace
//! of its own. `CASES="case-12 drained-node"` runs only those. `FORWARDING=Direct` sets that for
//! every case that names no way of its own.

mod affinity;
mod app;
mod client;
mod direct;
mod local_policy;
mod maintenance;
mod rollouts;
mod services;
mod site;
mod udp;

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures::FutureExt;
use futures::future::join_all;

use app::App;
use app::Policy::{Cluster, Local};
use client::Protocol::{Tcp, Udp};
use site::{NODES, Site};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn hosts_passes_the_load_balancer_cases_and_loses_no_request_in_rollouts_or_maintenance() {
    let site = &Site::start().await;
    let [a, b, _] = NODES;
    let mut results = Vec::new();
    let usual = std::env::var("FORWARDING").unwrap_or("Proxy".into());
    macro_rules! side_by_side {
        ($($name:literal $($forwarding:literal)?: $case:path $([$($argument:expr),*])?,)+) => {
            let cases = [$(
                run(site, $name, [$($forwarding,)? &*usual][0], async |app| $case(app, $($($argument),*)?).await).boxed_local()
            ),+];
            results.extend(join_all(cases).await.into_iter().flatten());
        };
    }

    side_by_side! {
        "case-1": services::keeps_its_address_through_changes[Tcp],
        "case-2": services::keeps_its_address_through_changes[Udp],
        "case-3": services::source_ranges_are_set_widened_and_cleared,
        "case-8": services::the_finalizer_comes_and_goes_with_the_type,
        "case-10": udp::a_flow_reaches_the_new_pod[Cluster, a, b],
        "case-11": udp::a_flow_reaches_the_new_pod[Cluster, a, a],
        "local-udp": udp::a_flow_reaches_the_new_pod[Local, a, b],
        "case-15": local_policy::traffic_follows_one_pod,
    }
    side_by_side! {
        "case-4": affinity::a_client_stays_on_one_pod[Local],
        "case-5": affinity::a_client_stays_on_one_pod[Cluster],
        "case-6": affinity::it_is_switched_off_and_on[Local],
        "case-7": affinity::it_is_switched_off_and_on[Cluster],
        "case-16": local_policy::every_node_with_a_pod_gets_traffic,
        "ip-mode" "Proxy": services::pods_reach_the_address_through_the_hosts,
        "case-9" "Direct": direct::it_serves_without_node_ports,
        "case-14" "Direct": direct::the_pod_sees_the_client,
        "case-17" "Direct": direct::a_pod_is_seen_by_its_own_address,
    }
    side_by_side! {
        "case-12": rollouts::a_daemon_set_is_rolled_five_times[Cluster],
        "case-13": rollouts::a_daemon_set_is_rolled_five_times[Local],
        "moved-pod": rollouts::the_only_pod_changes_node,
    }
    // These disturb the whole cluster, and the second leaves a node off.
    side_by_side! { "mooring-stopped": maintenance::health_checks_alone_follow_a_pod, }
    side_by_side! { "drained-node": maintenance::a_node_is_drained_and_goes_dark, }
    side_by_side! { "lost-hosts" "Direct": direct::flows_outlive_a_new_node_and_then_each_host, }

    assert!(!results.is_empty(), "CASES names no case");
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

/// Catches a case's panic, so that the others go on. `None` means that `CASES` leaves it out.
async fn run(
    site: &Site,
    name: &'static str,
    forwarding: &str,
    case: impl AsyncFnOnce(&App),
) -> Option<Result<(), String>> {
    if std::env::var("CASES").is_ok_and(|names| !names.split(' ').any(|it| it == name)) {
        println!("{name} is left out by CASES");
        return None;
    }
    let (began, app) = (Instant::now(), App::create(site, name, forwarding).await);
    let result = AssertUnwindSafe(case(&app)).catch_unwind().await;
    app.delete().await;
    let verdict = if result.is_ok() { "passed" } else { "FAILED" };
    println!("{name} {verdict} in {:.0?}", began.elapsed());
    Some(result.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        format!("{name}: {}", message.unwrap_or_default())
    }))
}
