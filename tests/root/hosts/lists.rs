//! Hosts come and go by the clusters' lists.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use mooring_e2e::bed::{Bed, Serving};
use mooring_e2e::control_plane::{Plane, fixtures};
use mooring_e2e::hosts::Hosts;
use mooring_e2e::wait::eventually;
use tokio::time::sleep;

use super::support::*;

fn machines(hosts: &Hosts, indices: &[usize]) -> String {
    let addresses = indices
        .iter()
        .map(|it| hosts.machine(*it).address().to_string());
    addresses.collect::<Vec<_>>().join(",")
}

async fn restart_with(bed: &mut Bed<Hosts>, flag: &str, value: String) {
    bed.mooring.stop().await;
    bed.mooring = bed.mooring.replica().flag(flag, value).started().await;
}

pub async fn is_cleaned(hosts: &Hosts, index: usize) {
    let traces = "ls -d /var/lib/mooring /etc/systemd/system/mooring* 2>/dev/null || true
        systemctl list-units --quiet --state=active 'mooring*.service'
        nft list tables";
    eventually("the host to be cleaned", async || {
        let found = hosts.machine(index).sh(traces).await;
        ensure!(found.is_empty(), "{found}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_unlisted_host_is_cleaned_or_else_named_until_it_is_forgotten() {
    let mut bed = pair().await;
    let web = App::serve(&bed, &service("web")).await;
    whole(&bed, "web").await;
    let leaving = bed.cloud.holder(web.address()).await;
    let (staying, both) = (1 - leaving, bed.cloud.machines());
    let one = machines(&bed.cloud, &[staying]);
    restart_with(&mut bed, "hosts-machines", one.clone()).await;
    is_cleaned(&bed.cloud, leaving).await;
    moves_to(&bed.cloud, staying, web.address()).await;
    web.answers().await;

    restart_with(&mut bed, "hosts-machines", both).await;
    runs(&bed.cloud, leaving, &["web"]).await;
    whole(&bed, "web").await;
    let open = &mut connection(web.address()).await;
    // It runs on, and only Mooring cannot reach it.
    bed.mooring.stop().await;
    let host = bed.cloud.machine(leaving);
    host.sh("systemctl stop ssh").await;
    let words = format!(
        "host {} is no longer listed, and cannot be cleaned",
        host.address()
    );
    bed.mooring = (bed.mooring.replica().flag("hosts-machines", one).started()).await;
    bed.says("web", "Degraded", &words).await;
    bed.provision(&service("new")).await;
    assert_eq!(bed.cloud.holders(web.address()), [staying]);
    open.ask().await.unwrap();

    bed.cloud.power_off(leaving);
    let gone = machines(&bed.cloud, &[leaving]);
    restart_with(&mut bed, "hosts-forget", gone).await;
    whole(&bed, "web").await;
    open.ask().await.unwrap();
}

#[tokio::test]
async fn clusters_with_other_lists_and_router_ids_do_not_fight() {
    let hosts = installed(3).await;
    let (two, three) = (machines(&hosts, &[0, 1]), hosts.machines());
    let mut bed = start(on(hosts).flag("hosts-machines", two)).await;
    let web = App::serve(&bed, &service("web")).await;
    whole(&bed, "web").await;
    let mut open = connection(web.address()).await;

    let plane = Plane::take().await;
    let other = plane.admin().await;
    other.apply(&fixtures::node("a", bed.node("a"))).await;
    let mut second = (bed.mooring.replica().kubeconfig(plane.mooring_kubeconfig()))
        .flag("hosts-machines", three)
        .flag("hosts-router-id", "5")
        .started()
        .await;
    other.apply(&fixtures::service("api", &[80])).await;
    Serving::wait_for(&other, "api").await;
    let words = "--hosts-router-id is not in effect: the hosts keep 77";
    other.wait_for_words("l4b", "api", "Degraded", words).await;
    runs(&bed.cloud, 2, &["api", "web"]).await;

    // A fight would rewrite a host at each process's next check, within 3 s.
    let releases = async |hosts: &Hosts| {
        let read = "flock --shared /var/lib/mooring readlink /var/lib/mooring/current";
        join_all([0, 1, 2].map(|index| hosts.machine(index).sh(read))).await
    };
    eventually("no write for 8 s", async || {
        let before = releases(&bed.cloud).await;
        sleep(Duration::from_secs(8)).await;
        ensure!(releases(&bed.cloud).await == before, "a host was written");
        Ok(())
    })
    .await;
    whole(&bed, "web").await;
    open.ask().await.unwrap();

    second.stop().await;
    let uid = other.get("ns", "kube-system").await["metadata"]["uid"].clone();
    restart_with(&mut bed, "hosts-forget", uid.as_str().unwrap().into()).await;
    is_cleaned(&bed.cloud, 2).await;
    runs(&bed.cloud, 0, &["api", "web"]).await;
    open.ask().await.unwrap();
}
