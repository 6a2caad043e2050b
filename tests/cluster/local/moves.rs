//! Each kind of move under steady requests, with Mooring running and with Mooring killed again and again.

use std::net::SocketAddr;

use anyhow::ensure;
use mooring_e2e::bed::{Bed, Local, Serving};
use mooring_e2e::cases;
use mooring_e2e::control_plane::fields::text;
use mooring_e2e::control_plane::{Objects, Plane, fixtures};
use mooring_e2e::mooring::Mooring;
use mooring_e2e::net::{LoopbackNet, free_port};
use mooring_e2e::wait::eventually;
use serde_json::{Value, json};

use super::connections::{Backend, ask, spread};
use super::served::{NODES, Served, number};
use super::steady::{Fate, SteadyClient, during};
use crate::MOORING;

async fn bed() -> Bed<Local> {
    Bed::local(MOORING)
        .nodes(&NODES)
        .behind_proxy()
        .start()
        .await
}

async fn serve(bed: &Bed<Local>, name: &str) -> Served {
    Served::apply(bed, &fixtures::service(name, &[free_port()])).await
}

fn listener(port: u16, service: &Served) -> Value {
    json!({"port": port, "service": {"name": service.name, "port": service.address.port()}})
}

async fn annotate(admin: &Objects, kind: &str, key: &str, setting: &str, value: Option<&str>) {
    let name = format!("mooring.dev/{setting}");
    admin.annotate(kind, key, &name, value).await;
}

async fn handed_over(admin: &Objects, giver: &str, taker: &str) {
    let said = format!("was handed over to {taker}");
    admin.wait_for_words("l4b", giver, "Synced", &said).await;
}

fn balancers(bed: &Bed<Local>) -> usize {
    let folder = bed.mooring.state_dir().join("balancers");
    folder.read_dir().unwrap().count()
}

cases!(a_service_moves_to_a_declared_balancer_and_back:
    running(Fate::Runs),
    killed(Fate::Killed),
);

async fn a_service_moves_to_a_declared_balancer_and_back(fate: Fate) {
    let mut bed = bed().await;
    let web = serve(&bed, "web").await;
    let (admin, port) = (&bed.admin.clone(), web.address.port());
    let before = bed.serving("web").await;
    let client = SteadyClient::start(admin, &["web"], port);
    let front = json!({"adoptID": before.id, "listeners": [listener(port, &web)]});
    during(&mut bed, fate, async {
        annotate(admin, "svc", "web", "balancer", Some("front")).await;
        admin.apply(&fixtures::l4balancer("front", front)).await;
        assert_eq!(Serving::wait_for(admin, "front").await, before);
        admin.wait_until_gone("l4b", "web").await;
    })
    .await;
    during(&mut bed, fate, async {
        annotate(admin, "svc", "web", "adopt-id", Some(&before.id)).await;
        annotate(admin, "svc", "web", "balancer", None).await;
        annotate(admin, "l4b", "front", "hand-over-to", Some("web")).await;
        handed_over(admin, "front", "default/web").await;
        admin.delete("l4b", "front").await;
        admin.wait_until_gone("l4b", "front").await;
    })
    .await;
    client.finish().await;
    assert_eq!((bed.serving("web").await, balancers(&bed)), (before, 1));
}

cases!(two_services_merge_into_the_balancer_of_one:
    running(Fate::Runs),
    killed(Fate::Killed),
);

async fn two_services_merge_into_the_balancer_of_one(fate: Fate) {
    let mut bed = bed().await;
    let web = serve(&bed, "web").await;
    let api = serve(&bed, "api").await;
    let (admin, kept) = (&bed.admin.clone(), bed.serving("web").await);
    let clients = [&web, &api].map(|it| SteadyClient::start(admin, &[&it.name], it.address.port()));
    let listeners = [&web, &api].map(|it| listener(it.address.port(), it));
    let folder = bed.mooring.state_dir().join("balancers");
    let front = json!({"adoptID": kept.id, "listeners": listeners});
    during(&mut bed, fate, async {
        annotate(admin, "svc", "api", "balancer", Some("front")).await;
        admin.apply(&fixtures::l4balancer("front", front)).await;
        annotate(admin, "svc", "web", "balancer", Some("front")).await;
        admin.wait_until_gone("l4b", "web").await;
        eventually("the other balancer to be deleted", async || {
            ensure!(folder.read_dir()?.count() == 1, "there are more");
            Ok(())
        })
        .await;
    })
    .await;
    for client in clients {
        client.finish().await;
    }
    assert_eq!(admin.wait_for_address("api").await, kept.address);
    if fate == Fate::Runs {
        admin.wait_for_warning("svc", "api", "update DNS").await;
    }
}

fn with_selector(key: &str, port: u16) -> Value {
    let mut service = fixtures::service(key, &[port]);
    service["spec"]["selector"] = json!({"app": "web"});
    service
}

async fn report_a_ready_pod(admin: &Objects, service: &Value) {
    let field = |name: &str| service["metadata"][name].as_str().unwrap_or("default");
    let slice = fixtures::ready_pod(field("namespace"), field("name"));
    admin.apply(&slice).await;
}

fn node_port(service: &Value) -> u16 {
    number(&service["spec"]["ports"][0]["nodePort"])
}

cases!(a_balancer_moves_to_another_namespace_once_a_pod_is_ready_there:
    running(Fate::Runs),
    killed(Fate::Killed),
);

async fn a_balancer_moves_to_another_namespace_once_a_pod_is_ready_there(fate: Fate) {
    let mut bed = bed().await;
    let old = serve(&bed, "old").await;
    bed.set("old", "hand-over-to", "store/new").await;
    let (admin, port) = (&bed.admin.clone(), old.address.port());
    let before = bed.serving("old").await;
    let client = SteadyClient::start(admin, &["old", "store/new"], port);
    let mut new = with_selector("store/new", port);
    new["metadata"]["annotations"] = json!({"mooring.dev/adopt-id": before.id});
    let new = bed.apply(&new).await;
    bed.reports(
        "store/new",
        "Synced",
        "WaitingForBackends",
        "Service new has no ready pod",
    )
    .await;
    let _pods = NODES.map(|it| Backend::start("new", (bed.node(it), node_port(&new)).into()));
    during(&mut bed, fate, async {
        report_a_ready_pod(admin, &new).await;
        handed_over(admin, "old", "store/new").await;
        admin.delete("svc", "old").await;
        admin.wait_until_gone("svc", "old").await;
    })
    .await;
    drop(old);
    assert_eq!(client.finish().await, "new");
    assert_eq!(
        (bed.serving("store/new").await, balancers(&bed)),
        (before, 1)
    );
}

cases!(a_live_balancer_moves_to_a_new_cluster_once_that_can_serve_and_back:
    running(Fate::Runs),
    killed(Fate::Killed),
);

async fn a_live_balancer_moves_to_a_new_cluster_once_that_can_serve_and_back(fate: Fate) {
    let mut bed = bed().await;
    let (port, old_admin) = (free_port(), bed.admin.clone());
    let mut web = with_selector("web", port);
    web["metadata"]["annotations"] = json!({"mooring.dev/balancer": "front"});
    let listeners = json!([{"port": port, "service": {"name": "web", "port": port}}]);
    let front = fixtures::l4balancer("front", json!({"listeners": listeners}));
    let old = bed.apply(&web).await;
    let _old_pods = NODES.map(|it| Backend::start("old", (bed.node(it), node_port(&old)).into()));
    report_a_ready_pod(&old_admin, &old).await;
    let before = bed.provision(&front).await;
    let address = SocketAddr::new(
        old_admin.wait_for_address("web").await.parse().unwrap(),
        port,
    );
    let client = SteadyClient::start(&old_admin, &["web"], port);
    bed.mooring.stop().await;

    let former = old_admin.get("ns", "kube-system").await;
    let (plane, node) = (Plane::take().await, LoopbackNet::unused().address(1));
    let old_plane = bed.move_to(plane).await;
    bed.mooring = (bed.mooring.replica()).flag("inherit-from", text(&former["metadata"]["uid"]));
    let admin = &bed.admin.clone();
    admin.apply(&fixtures::node("new", node)).await;
    let plan = bed.mooring.run(&["plan"]).await.success();
    assert!(
        plan.contains("Waiting for their objects") && !plan.contains("Orphaned"),
        "{plan}"
    );

    bed.mooring.start().await;
    admin.apply(&front).await;
    bed.reports(
        "front",
        "Synced",
        "WaitingForBackends",
        "Service web is missing",
    )
    .await;
    let new = admin.apply(&web).await;
    bed.reports("front", "Synced", "WaitingForBackends", "no ready pod")
        .await;
    let _new_pod = Backend::start("new", (node, node_port(&new)).into());
    during(&mut bed, fate, async {
        report_a_ready_pod(admin, &new).await;
        assert_eq!(Serving::wait_for(admin, "front").await, before);
        assert_eq!(admin.wait_for_address("web").await, before.address);
    })
    .await;
    assert_eq!(ask(address).await.unwrap(), "new");

    bed.mooring.stop().await;
    let newer = admin.get("ns", "kube-system").await;
    let _new_plane = bed.move_to(old_plane).await;
    bed.mooring = (bed.mooring.replica()).flag("inherit-from", text(&newer["metadata"]["uid"]));
    bed.mooring.start().await;
    eventually("the old cluster to serve again", async || {
        ensure!(ask(address).await? == "old", "the new one serves");
        Ok(())
    })
    .await;
    assert_eq!(client.finish().await, "old");
}

cases!(a_drained_node_gets_no_connection_once_the_command_returns:
    running(Fate::Runs),
    killed(Fate::Killed),
);

async fn a_drained_node_gets_no_connection_once_the_command_returns(fate: Fate) {
    let mut bed = bed().await;
    let web = serve(&bed, "web").await;
    let client = SteadyClient::start(&bed.admin, &["web"], web.address.port());
    let operator = Mooring::new(MOORING).kubeconfig(bed.plane.admin_kubeconfig());
    during(&mut bed, fate, operator.run(&["drain", "a"]))
        .await
        .success();
    let counts = spread(web.address, 12).await.unwrap();
    assert!(counts.keys().eq(["b", "c"]), "{counts:?}");
    operator.run(&["drain", "a", "--undo"]).await.success();
    web.wait_for_traffic_to(&NODES).await;
    client.finish().await;
}
