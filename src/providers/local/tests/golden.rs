//! What format version 1 stores on this machine. Every value here came from the release, and
//! running balancers carry it: when a test fails, change the code and not the value.

use std::fs;

use mooring_e2e::scratch::Scratch;
use rtnetlink::packet_route::route::RouteAttribute;

use crate::model::{Identity, Mark, Route};
use crate::providers::local::{
    routes,
    store::{Id, Store},
};

const ID: &str = "127-80-0-7-0f3a61c2";
const RECORD: &str = r#"{
  "version": 1,
  "name": "shop-front",
  "created": "2026-01-01T00:00:00.123456789Z",
  "mark": {
    "cluster": "one",
    "namespace": "shop",
    "name": "web",
    "retained": true,
    "hold": "9f3a61c2-pr"
  }
}"#;

fn mark() -> Mark {
    Mark {
        identity: Identity {
            cluster: "one".into(),
            namespace: "shop".into(),
            name: "web".into(),
        },
        retained: true,
        hold: Some("9f3a61c2-pr".into()),
        taker: None,
        former: None,
    }
}

fn store(dir: &Scratch) -> Store {
    Store::new(
        dir.path().into(),
        "127.80.0.0/16".parse().unwrap(),
        Default::default(),
    )
}

async fn create(dir: &Scratch) -> crate::model::Balancer {
    let mut order = super::order(&[]);
    (order.config.name, order.mark) = ("shop-front".into(), mark());
    store(dir)
        .create(&order, Default::default())
        .await
        .unwrap()
        .0
}

#[tokio::test]
async fn a_record_reads_as_its_balancer() {
    let dir = Scratch::new("state");
    dir.write(&format!("balancers/{ID}/balancer.json"), RECORD);
    let id = Id::parse(ID).unwrap();
    assert_eq!(store(&dir).ids().await.unwrap(), [id].into());
    let balancer = store(&dir).get(id).await.unwrap().unwrap();
    assert_eq!((&*balancer.id, &*balancer.name), (ID, "shop-front"));
    assert_eq!(balancer.mark(), Some(&mark()));
    assert_eq!(
        balancer.addresses,
        [std::net::IpAddr::from([127, 80, 0, 7])]
    );
    assert_eq!(
        balancer.created,
        "2026-01-01T00:00:00.123456789Z".parse().ok()
    );
}

#[tokio::test]
async fn a_new_balancer_gets_the_same_record() {
    let dir = Scratch::new("state");
    let balancer = create(&dir).await;
    let record = dir.join(&format!("balancers/{}/balancer.json", balancer.id));
    let created = balancer.created.unwrap().to_string();
    let expected = RECORD.replace("2026-01-01T00:00:00.123456789Z", &created);
    assert_eq!(fs::read_to_string(record).unwrap(), expected);
}

#[tokio::test]
async fn addresses_go_on_from_the_last_one_given() {
    let dir = Scratch::new("state");
    let last = dir.write("last-address", "127.80.0.7\n");
    let balancer = create(&dir).await;
    assert!(balancer.id.starts_with("127-80-0-8-"), "{}", balancer.id);
    assert_eq!(fs::read_to_string(last).unwrap(), "127.80.0.8\n");
}

#[test]
fn the_protocol_and_metric_that_mark_a_route() {
    let route = Route {
        destination: "10.244.1.0/24".parse().unwrap(),
        gateway: "10.0.0.1".parse().unwrap(),
    };
    let message = routes::message("one", &route).unwrap();
    let metric = message.attributes.iter().find_map(|it| match it {
        RouteAttribute::Priority(metric) => Some(*metric),
        _ => None,
    });
    assert_eq!(
        (u8::from(message.header.protocol), metric),
        (109, Some(1571074283))
    );
}
