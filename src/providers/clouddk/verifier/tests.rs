//! Whole runs against the simulator.

use std::{net::Ipv4Addr, rc::Rc, time::Duration};

use anyhow::ensure;
use http::Method;
use mooring_e2e::{
    clouddk::{Cloud, Config, Fault, Paging},
    wait::{DEADLINE, eventually},
};

use crate::providers::{
    clouddk::{DRIVER, tests::contract::account},
    verify::{
        Verdict::{Confirmed, NotTested, Refuted},
        tests::{self, Outcome},
    },
};

async fn read(cloud: Cloud) -> Outcome {
    let cloud = Rc::new(cloud);
    let account = account(cloud.clone(), Ipv4Addr::LOCALHOST).await;
    let outcome = tests::read(&DRIVER, account.setup).await;
    assert_eq!(cloud.count(Method::GET), cloud.requests().len());
    outcome
}

async fn try_out(cloud: &Rc<Cloud>, timeout: Duration) -> Outcome {
    let node = if cloud.has_machines() {
        cloud.node_address()
    } else {
        Ipv4Addr::LOCALHOST
    };
    let account = account(cloud.clone(), node).await;
    tests::try_out(&DRIVER, account.setup, timeout).await
}

fn cloud(start: fn() -> Cloud, change: impl FnOnce(&mut Config)) -> Rc<Cloud> {
    let cloud = start();
    cloud.configure(change);
    cloud.into()
}

/// The run's machine is deleted however the run ends.
async fn on_machine(first_boot: &str) -> Outcome {
    let cloud = cloud(Cloud::with_machines, |it| it.first_boot = first_boot.into());
    let outcome = try_out(&cloud, DEADLINE).await;
    assert_eq!((cloud.ordered().len(), outcome.left_behind), (0, false));
    outcome
}

#[tokio::test]
async fn each_way_of_paging_and_of_spelling_is_reported_as_it_is_set() {
    let ways = [
        (Paging::Headers, "the last page comes again"),
        (Paging::RepeatsLastPage, "the last page comes again"),
        (Paging::EmptyPastEnd, "an empty page"),
        (Paging::Ignored, "one reply has the whole list"),
    ];
    // With one server, the templates are paged instead.
    let others = [(false, 0, 50), (true, 4, 2)];
    for ((paging, seen), (loose_types, servers, max_page_size)) in
        ways.into_iter().flat_map(|way| others.map(|it| (way, it)))
    {
        let cloud = Cloud::start();
        cloud.configure(|it| {
            (it.paging, it.loose_types, it.max_page_size) = (paging, loose_types, max_page_size)
        });
        (0..servers).for_each(|_| drop(cloud.add_server("other", Ipv4Addr::LOCALHOST)));
        let outcome = read(cloud).await;
        outcome.assert("paging", Confirmed, seen);
        outcome.assert("servers", Confirmed, &format!("{} listed", servers + 1));
        for id in [
            "credentials",
            "no-limit",
            "location",
            "template",
            "packages",
            "absence",
        ] {
            outcome.assert(id, Confirmed, "");
        }
        let switches = [
            ("page-headers", paging != Paging::Headers),
            ("plain-types", loose_types),
        ];
        let refuted: Vec<_> = switches.iter().filter(|it| it.1).map(|it| it.0).collect();
        assert_eq!(outcome.with(Refuted), refuted, "{paging:?}");
    }
}

#[tokio::test]
async fn a_list_that_is_cut_short_with_no_paging_is_refuted() {
    let cloud = Cloud::start();
    cloud.configure(|it| it.paging = Paging::OnlyFirstPage);
    read(cloud)
        .await
        .assert("paging", Refuted, "page does not return the rest");
}

#[tokio::test]
async fn a_429_refutes_that_there_is_no_limit() {
    let cloud = Cloud::start();
    cloud.inject(Fault::Status(429), |request| {
        request.path.ends_with("/00000000000000")
    });
    assert_eq!(read(cloud).await.with(Refuted), ["no-limit", "retry-after"]);
}

#[tokio::test]
async fn a_machine_whose_label_is_cut_short_is_reported_and_deleted() {
    // The shortest is no longer taken for a balancer's at all.
    for length in [40, 8] {
        let cloud = cloud(Cloud::start, |it| {
            (it.max_label_length, it.boots_without_machine) = (length, true)
        });
        let outcome = try_out(&cloud, DEADLINE).await;
        assert_eq!(outcome.with(Refuted), ["create", "mark"]);
        assert_eq!((cloud.count(Method::POST), cloud.ordered().len()), (1, 0));
    }
}

#[tokio::test]
async fn a_machine_that_lists_hide_and_that_is_never_built_is_reported_as_left() {
    let cloud = cloud(Cloud::start, |it| {
        (it.hides_ordered, it.slow_builds) = (true, true)
    });
    let outcome = try_out(&cloud, Duration::from_millis(500)).await;
    outcome.assert("build-job", Confirmed, "");
    outcome.assert("listed", Refuted, "for the list to show");
    outcome.assert("create", NotTested, "to be active");
    assert!(
        outcome.errors[1].contains("not yet built") && outcome.left_behind,
        "{outcome:?}"
    );
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_forgiving_cloud_confirms_all_that_one_machine_can() {
    let outcome = on_machine("").await;
    assert_eq!(outcome.errors, [""; 0]);
    assert_eq!(outcome.with(Refuted), [""; 0]);
    assert_eq!(
        outcome.with(NotTested),
        ["build-job", "overlap", "retry-after"]
    );
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_harsh_cloud_has_each_of_its_switches_reported() {
    let cloud = cloud(Cloud::with_machines, |it| {
        (it.slow_builds, it.booted_lags, it.max_label_length) = (true, true, 150);
        it.action_time = Duration::from_millis(100);
        it.first_boot = "echo ListenAddress 0.0.0.0:22 >/etc/ssh/sshd_config.d/22.conf".into();
    });
    let build = async {
        eventually("a look at the job", async || {
            ensure!(cloud.requests().iter().any(|it| it.path.ends_with("/logs")));
            Ok(())
        })
        .await;
        cloud.edit(&cloud.ordered()[0].id, |server| server.job = "completed");
    };
    let (outcome, ()) = tokio::join!(try_out(&cloud, DEADLINE), build);
    assert_eq!(outcome.errors, [""; 0]);
    assert_eq!(outcome.with(Refuted), ["booted", "longest-mark", "port-22"]);
    assert_eq!(outcome.with(NotTested), ["overlap", "retry-after"]);
    assert_eq!(cloud.ordered().len(), 0);
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_template_that_refuses_roots_password_is_refuted() {
    let outcome =
        on_machine("echo PermitRootLogin prohibit-password >/etc/ssh/sshd_config.d/00.conf").await;
    assert_eq!(outcome.with(Refuted), ["root-login"]);
}

#[tokio::test]
#[ignore = "needs root: `make e2e` runs it"]
async fn a_host_key_that_changes_during_set_up_is_refuted() {
    let replace = "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh";
    let hook = format!(r#"echo 'DPkg::Post-Invoke {{"{replace}";}};' >/etc/apt/apt.conf.d/key"#);
    assert_eq!(on_machine(&hook).await.with(Refuted), ["host-key"]);
}
