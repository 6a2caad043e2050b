//! What the user does in each kind of move, and how that must end.

use serde_json::{Value, json};

use super::{Stage, Verdict, traffic::Promise};
use crate::{
    api::{
        names,
        objects::{Key, Kind},
    },
    runtime::lock,
    tests::simulation::{
        history::pick,
        kube::{Kube, items},
        site::{self, Site},
    },
};

const ADOPT: &str = "mooring.dev/adopt-id";
const GIVE: &str = "mooring.dev/hand-over-to";
const SHARE: &str = "mooring.dev/balancer";

pub async fn play(stage: &mut Stage) -> Verdict {
    match fastrand::u8(..13) {
        0 => to_declared_and_back(stage).await,
        1 | 2 => merge(stage).await,
        3 | 4 => rename_in_two_commits(stage).await,
        5 => rename_a_shared_balancer(stage).await,
        6 | 7 => rename_in_one_commit(stage).await,
        8 => to_a_new_cluster(stage).await,
        9 => drain(stage).await,
        _ => rename_and_revert_in_one_sync_each(stage).await,
    }
}

fn shop(name: &str) -> Key {
    Key::new("shop", name)
}

pub fn create_service(kube: &Kube, key: &Key, annotations: &Value) {
    let mut service = site::service(&key.name, annotations);
    service["metadata"]["namespace"] = key.namespace.clone().into();
    service["spec"]["selector"] = json!({"app": "it"});
    kube.create(Kind::Service, service).unwrap();
}

fn start_pod(kube: &Kube, key: &Key) {
    kube.set_pod(key, "node-0001", true);
}

fn declare(kube: &Kube, key: &Key, services: &[&Key], adopt: Option<&str>) {
    let listener =
        |(it, port): (&&Key, u16)| json!({"port": port, "service": {"name": it.name, "port": 80}});
    let listeners: Vec<_> = services.iter().zip(80..).map(listener).collect();
    let object = json!({
        "metadata": {"namespace": key.namespace, "name": key.name},
        "spec": {"listeners": listeners, "adoptID": adopt},
    });
    kube.create(Kind::L4Balancer, object).unwrap();
}

fn annotate(kube: &Kube, kind: Kind, key: &Key, annotations: Value) {
    kube.edit(kind, key, |it| it["metadata"]["annotations"] = annotations);
}

/// A Service with a balancer of its own, or a declared balancer with its Service.
#[derive(Clone)]
struct App {
    owner: Key,
    kind: Kind,
    service: Key,
}

impl App {
    fn any(namespace: &str, name: &str) -> Self {
        let (owner, kind) = (
            Key::new(namespace, name),
            pick(&[Kind::Service, Kind::L4Balancer]),
        );
        let service = match kind {
            Kind::Service => owner.clone(),
            _ => owner.sibling(&format!("{name}-pods")),
        };
        Self {
            owner,
            kind,
            service,
        }
    }

    fn create_service(&self, kube: &Kube, adopt: Option<&str>) {
        let annotations = match (self.kind, adopt) {
            (Kind::Service, None) => json!({}),
            (Kind::Service, Some(id)) => json!({ADOPT: id}),
            _ => json!({SHARE: self.owner.name}),
        };
        create_service(kube, &self.service, &annotations);
    }

    fn declare(&self, kube: &Kube, adopt: Option<&str>) {
        if self.kind == Kind::L4Balancer {
            declare(kube, &self.owner, &[&self.service], adopt);
        }
    }

    fn delete(&self, kube: &Kube) {
        kube.delete(Kind::Service, &self.service);
        kube.delete(self.kind, &self.owner);
    }
}

impl Stage {
    /// Gives the ID of its balancer.
    async fn launch(&self, app: &App) -> Verdict<String> {
        let kube = self.site.kube();
        app.create_service(kube, None);
        app.declare(kube, None);
        start_pod(kube, &app.service);
        let id = self.serving(&app.owner).await?;
        let shown =
            || super::traffic::address(&kube.get(Kind::Service, &app.service).unwrap()).is_string();
        self.until("the Service shows its address", shown).await?;
        self.add_rival_once(&id);
        Ok(id)
    }

    async fn launch_service(&self, key: &Key) -> Verdict<String> {
        let (owner, service) = (key.clone(), key.clone());
        self.launch(&App {
            owner,
            kind: Kind::Service,
            service,
        })
        .await
    }

    fn promise(&self, change: impl FnOnce(&mut Promise)) {
        change(&mut lock(&self.traffic.promise));
    }
}

async fn to_declared_and_back(stage: &mut Stage) -> Verdict {
    let (web, front) = (&shop("web"), &shop("front"));
    let id = &stage.launch_service(web).await?;
    stage.promise(|it| it.services = vec![web.clone()]);
    stage
        .commit(&[
            ("declare", &|kube| declare(kube, front, &[web], Some(id))),
            ("share", &|kube| {
                annotate(kube, Kind::Service, web, json!({SHARE: "front"}))
            }),
        ])
        .await;
    stage.ends_with(front, id, &[web]).await?;
    stage
        .commit(&[
            ("give back", &|kube| {
                annotate(kube, Kind::L4Balancer, front, json!({GIVE: "web"}))
            }),
            ("take back", &|kube| {
                annotate(kube, Kind::Service, web, json!({ADOPT: id}))
            }),
        ])
        .await;
    stage.handed_over(front, web).await?;
    stage
        .commit(&[("prune", &|kube| kube.delete(Kind::L4Balancer, front))])
        .await;
    stage.ends_with(web, id, &[web]).await
}

async fn merge(stage: &mut Stage) -> Verdict {
    let (web, api, front) = (&shop("web"), &shop("api"), &shop("front"));
    let adopted = Some(stage.launch_service(web).await?).filter(|_| fastrand::bool());
    stage.launch_service(api).await?;
    stage.promise(|it| it.services = vec![web.clone(), api.clone()]);
    stage
        .commit(&[
            ("declare", &|kube| {
                declare(kube, front, &[web, api], adopted.as_deref())
            }),
            ("share web", &|kube| {
                annotate(kube, Kind::Service, web, json!({SHARE: "front"}))
            }),
            ("share api", &|kube| {
                annotate(kube, Kind::Service, api, json!({SHARE: "front"}))
            }),
        ])
        .await;
    let id = stage.serving(front).await?;
    stage
        .ends_with(front, &adopted.unwrap_or(id), &[web, api])
        .await
}

async fn rename_in_two_commits(stage: &mut Stage) -> Verdict {
    let (old, new) = (
        App::any("shop", "old"),
        App::any(pick(&["shop", "store"]), "new"),
    );
    let id = &stage.launch(&old).await?;
    stage.promise(|it| (it.open, it.kept) = (Some(id.clone()), Some(id.clone())));
    stage
        .commit(&[
            ("give", &|kube| {
                annotate(
                    kube,
                    old.kind,
                    &old.owner,
                    json!({GIVE: new.owner.to_string()}),
                )
            }),
            ("create the Service", &|kube| {
                new.create_service(kube, Some(id))
            }),
            ("declare", &|kube| new.declare(kube, Some(id))),
            ("start its pod", &|kube| start_pod(kube, &new.service)),
        ])
        .await;
    stage.handed_over(&old.owner, &new.owner).await?;
    if fastrand::u8(..3) > 0 {
        stage.commit(&[("prune", &|kube| old.delete(kube))]).await;
        return stage.ends_with(&new.owner, id, &[&new.service]).await;
    }
    stage.promise(|it| (it.open, it.may_be_retained) = (None, true));
    stage
        .commit(&[
            ("revert the giver", &|kube| {
                annotate(kube, old.kind, &old.owner, json!({}))
            }),
            ("revert the taker", &|kube| new.delete(kube)),
        ])
        .await;
    stage.ends_with(&old.owner, id, &[&old.service]).await
}

async fn rename_a_shared_balancer(stage: &mut Stage) -> Verdict {
    let (web, old, new) = (&shop("web"), &shop("old"), &shop("new"));
    let app = App {
        owner: old.clone(),
        kind: Kind::L4Balancer,
        service: web.clone(),
    };
    let id = &stage.launch(&app).await?;
    stage.promise(|it| it.services = vec![web.clone()]);
    stage
        .commit(&[
            ("give", &|kube| {
                annotate(kube, Kind::L4Balancer, old, json!({GIVE: "new"}))
            }),
            ("declare", &|kube| declare(kube, new, &[web], Some(id))),
            ("share", &|kube| {
                annotate(kube, Kind::Service, web, json!({SHARE: "new"}))
            }),
        ])
        .await;
    stage.handed_over(old, new).await?;
    stage
        .commit(&[("prune", &|kube| kube.delete(Kind::L4Balancer, old))])
        .await;
    stage.ends_with(new, id, &[web]).await
}

async fn rename_in_one_commit(stage: &mut Stage) -> Verdict {
    let (old, new) = (
        App::any("shop", "old"),
        App::any(pick(&["shop", "store"]), "new"),
    );
    let id = &stage.launch(&old).await?;
    stage.promise(|it| (it.kept, it.may_be_retained) = (Some(id.clone()), true));
    let consent = json!({GIVE: new.owner.to_string()});
    stage
        .commit(&[("give", &|kube| {
            annotate(kube, old.kind, &old.owner, consent.clone())
        })])
        .await;
    stage
        .commit(&[
            ("prune", &|kube| old.delete(kube)),
            ("create the Service", &|kube| {
                new.create_service(kube, Some(id))
            }),
            ("declare", &|kube| new.declare(kube, Some(id))),
            ("start its pod", &|kube| start_pod(kube, &new.service)),
        ])
        .await;
    stage.ends_with(&new.owner, id, &[&new.service]).await
}

/// Nothing names a taker. In the end both are deleted, and nothing may be left.
async fn rename_and_revert_in_one_sync_each(stage: &mut Stage) -> Verdict {
    let (old, new) = (App::any("shop", "old"), App::any("shop", "new"));
    let id = &stage.launch(&old).await?;
    stage.promise(|it| (it.kept, it.may_be_retained) = (Some(id.clone()), true));
    let mut owner = &old;
    for (taker, adopt) in [(&new, Some(id.as_str())), (&old, None), (&new, Some(id))] {
        stage
            .sync(&[
                ("prune", &|kube| owner.delete(kube)),
                ("apply", &|kube| {
                    taker.create_service(kube, adopt);
                    taker.declare(kube, adopt);
                }),
            ])
            .await;
        stage
            .commit(&[("start its pod", &|kube| start_pod(kube, &taker.service))])
            .await;
        stage.ends_with(&taker.owner, id, &[&taker.service]).await?;
        let is_gone = || {
            stage
                .site
                .kube()
                .get(Kind::Service, &owner.service)
                .is_none()
        };
        stage.until("the pruned Service is gone", is_gone).await?;
        stage
            .site
            .kube()
            .delete(Kind::EndpointSlice, &owner.service);
        owner = taker;
    }
    stage.promise(|it| (it.kept, it.may_be_retained) = (None, false));
    stage
        .sync(&[
            ("prune", &|kube| new.delete(kube)),
            ("apply the former owner", &|kube| {
                old.create_service(kube, None);
                old.declare(kube, None);
            }),
        ])
        .await;
    stage
        .commit(&[("tear down", &|kube| old.delete(kube))])
        .await;
    let is_empty = || stage.cloud.balancers().is_empty();
    stage.until("nothing is billed", is_empty).await
}

async fn to_a_new_cluster(stage: &mut Stage) -> Verdict {
    let app = App::any("shop", "web");
    let id = &stage.launch(&app).await?;
    stage.promise(|it| it.open = Some(id.clone()));
    stage.site.stop();
    stage.site = Site::new(
        "two",
        &stage.cloud,
        stage.site.links.clock,
        None,
        Some("one".into()),
    );
    stage.open_site();
    stage
        .commit(&[
            ("restore the Service", &|kube| {
                app.create_service(kube, None)
            }),
            ("restore the balancer", &|kube| app.declare(kube, None)),
            ("start its pod", &|kube| start_pod(kube, &app.service)),
        ])
        .await;
    stage.ends_with(&app.owner, id, &[&app.service]).await
}

async fn drain(stage: &mut Stage) -> Verdict {
    let (app, node) = (App::any("shop", "web"), &Key::new("", "node-0002"));
    stage.launch(&app).await?;
    stage.promise(|it| it.services = vec![app.service.clone()]);
    let label = |kube: &Kube, labels: Value| {
        kube.edit(Kind::Node, node, |it| it["metadata"]["labels"] = labels)
    };
    for value in ["first", "second"] {
        stage
            .commit(&[("drain", &|kube| {
                label(kube, json!({names::DRAIN_LABEL: value}))
            })])
            .await;
        let receipt = json!([format!("{node}/{value}")]);
        let finished = || stage.object(&app.owner)["status"]["progress"]["drained"] == receipt;
        stage.until("the drain is finished", finished).await?;
        let serving = stage.cloud.serving_balancers();
        if items(&serving[0]["upstream_zones"][0]["upstreams"]).any(|it| it["ip"] == "10.1.0.2") {
            return Err("the drained node still gets traffic".into());
        }
        stage
            .commit(&[("undo", &|kube| label(kube, json!({})))])
            .await;
    }
    Ok(())
}
