//! Memory and CPU, as the kernel accounts them to Mooring's process.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use mooring_e2e::control_plane::fixtures;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::objects;
use crate::report::{Figure, Row, field, load, progress, read};
use crate::workload::{BALANCERS, CONCURRENCY, MAX_NODES, NODE_PATH, SERVICE_PATH, Workload};

const NODES: usize = 5_000;
const SERVICES: usize = 10_000;
const BALANCED: usize = 500;
const UPDATES_A_SECOND: u32 = 100;
const UPDATING_TIME: Duration = Duration::from_secs(60);
const SLICE_PATH: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
/// The unit of CPU time in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;

pub async fn small(binary: &str) -> Row {
    let mut bed = Workload::at_rest(binary, 10, None).await;
    sleep(Duration::from_secs(10)).await;
    bed.assert_serving(BALANCERS, 10);
    let [resident, code] = ["VmRSS", "RssFile"].map(|name| mebibytes(&mut bed, name));
    Row {
        work: "10 nodes, at rest after making the 100 balancers",
        figures: vec![Figure::amount("resident memory, MiB", resident, 20.0)],
        note: format!("{code:.1} MiB of it is mapped from files"),
    }
}

pub async fn large(binary: &str) -> Row {
    let mut bed = Workload::empty(binary).await;
    progress("  loading the nodes");
    bed.add_working_nodes(NODES).await;
    progress("  loading the Services");
    let service = |index| match index {
        ..BALANCED => objects::balanced_service(index, Some(MAX_NODES)),
        _ => objects::internal_service(index),
    };
    bed.create_all(SERVICE_PATH, (0..SERVICES).map(service))
        .await;
    progress("  loading the EndpointSlices");
    let slice = |index| objects::endpoint_slice(index, NODES);
    bed.create_all(SLICE_PATH, (0..SERVICES).map(slice)).await;
    progress("  making the balancers");
    bed.bring_up(BALANCED).await;
    bed.assert_serving(BALANCED, MAX_NODES);

    progress("  updating the nodes");
    let (began, cpu_before) = (Instant::now(), cpu_seconds(&mut bed));
    let updates = update_nodes(&bed).await;
    let seconds = began.elapsed().as_secs_f64();
    let cpu = (cpu_seconds(&mut bed) - cpu_before) / seconds * 100.0;
    let (rate, load) = (updates as f64 / seconds, load());
    let first_peak = mebibytes(&mut bed, "VmHWM");

    progress(&format!(
        "  {first_peak:.1} MiB and {cpu:.1}% at {rate:.0} a second; restarting"
    ));
    bed.mooring.restart().await;
    bed.settle(BALANCED).await;
    bed.mooring.process().assert_running();
    let second_peak = mebibytes(&mut bed, "VmHWM");
    // An API server that cannot keep up must not flatter the result.
    let scaled = cpu * f64::from(UPDATES_A_SECOND) / rate;
    Row {
        work: "5,000 nodes, 10,000 Services, 500 of them balancers with maxNodes 16, \
            and 100 node status updates a second",
        figures: vec![
            Figure::amount("peak memory, MiB", first_peak.max(second_peak), 100.0),
            Figure::amount("CPU, % of a core", scaled, 5.0),
        ],
        note: format!(
            "Peaks of {first_peak:.1} MiB, and {second_peak:.1} after a restart; \
            {cpu:.1}% at the {rate:.0} updates a second that the API server took; {load}"
        ),
    }
}

/// Balancers of this many ports on this many nodes, with no `maxNodes`, and Mooring not yet started.
async fn with_wide_services(binary: &str, nodes: usize, balancers: usize, ports: u16) -> Workload {
    let bed = Workload::empty(binary).await;
    progress("  loading the nodes");
    bed.add_working_nodes(nodes).await;
    let ports: Vec<_> = (1..=ports).collect();
    let service = |index| fixtures::service(&objects::service_name(index), &ports);
    bed.create_all(SERVICE_PATH, (0..balancers).map(service))
        .await;
    bed
}

pub async fn wide(binary: &str) -> Row {
    let (nodes, balancers, ports) = (250, 20, 100);
    let mut bed = with_wide_services(binary, nodes, balancers, ports).await;
    bed.bring_up(balancers).await;
    let sizes: Vec<_> = bed.pools().iter().map(Vec::len).collect();
    assert_eq!(
        sizes,
        vec![nodes; balancers * usize::from(ports)],
        "backends by pool"
    );
    Row {
        work: "20 balancers made at once, each at the limit of 25,000 backends",
        figures: vec![Figure::amount(
            "peak memory, MiB",
            mebibytes(&mut bed, "VmHWM"),
            200.0,
        )],
        note: "100 ports on 250 nodes".into(),
    }
}

pub async fn too_wide(binary: &str) -> Row {
    let mut bed = with_wide_services(binary, NODES, BALANCERS, 10).await;
    bed.mooring.start().await;
    let began = Instant::now();
    for index in 0..BALANCERS {
        let name = objects::service_name(index);
        bed.reports(&name, "Stalled", "TooManyBackends", "maxNodes")
            .await;
    }
    assert_eq!(bed.cloud.writes().len(), 0, "writes");
    Row {
        work: "5,000 nodes, and 100 balancers of 10 ports with no maxNodes",
        figures: vec![Figure::amount(
            "peak memory, MiB",
            mebibytes(&mut bed, "VmHWM"),
            200.0,
        )],
        note: format!(
            "All were refused within {:.0?}, with the advice to set maxNodes",
            began.elapsed()
        ),
    }
}

/// Sends heartbeats as kubelets do, and returns how many.
async fn update_nodes(bed: &Workload) -> usize {
    let (began, gap) = (Instant::now(), Duration::from_secs(1) / UPDATES_A_SECOND);
    let update = async |turn: u32| {
        sleep_until(began + gap * turn).await;
        let name = objects::node_name(turn as usize % NODES);
        let conditions = objects::conditions(&format!("{:.0}", jiff::Timestamp::now()));
        let patch = json!({"status": {"conditions": conditions}});
        bed.send(Method::PATCH, &format!("{NODE_PATH}/{name}/status"), &patch)
            .await;
    };
    let turns = (0..).take_while(|_| began.elapsed() < UPDATING_TIME);
    let updates = stream::iter(turns)
        .map(update)
        .buffer_unordered(CONCURRENCY);
    updates.count().await
}

fn mebibytes(bed: &mut Workload, name: &str) -> f64 {
    let path = format!("/proc/{}/status", bed.mooring.process().id());
    let kibibytes = field(&path, name).and_then(|it| it.strip_suffix(" kB")?.parse::<f64>().ok());
    kibibytes.expect("Mooring is running") / 1024.0
}

/// User and system time, of all threads.
fn cpu_seconds(bed: &mut Workload) -> f64 {
    let stat = read(&format!("/proc/{}/stat", bed.mooring.process().id()));
    let (_, fields) = stat.rsplit_once(") ").expect("a process's name");
    let ticks = fields.split(' ').skip(11).take(2);
    let ticks = ticks.map(|ticks| ticks.parse::<f64>().expect("a number of ticks"));
    ticks.sum::<f64>() / TICKS_A_SECOND
}
