//! The providers' contract, against the simulator at its least forgiving.

use std::{net::Ipv4Addr, time::Duration};

use mooring_e2e::serverscom::{AMS1, Config, Simulator, TOKEN, Unknowns};
use serde_json::json;

use crate::providers::tests::contract::{self, Account};

async fn account() -> Account {
    let (node, moment) = (Ipv4Addr::new(10, 0, 0, 1), Duration::from_millis(150));
    let cloud = Simulator::new(Config {
        provisioning_time: moment,
        updating_time: moment,
        deleting_time: moment,
        // Polls are spaced by the limit.
        rate_limit: 100_000,
        unknowns: Unknowns {
            refuse_while_busy: true,
            refuse_empty_upstreams: true,
            refuse_foreign_upstreams: true,
            list_lag: moment * 2,
            shuffle_zones: true,
            active_while_deleting: true,
            ..Unknowns::default()
        },
        ..Config::default()
    })
    .serve();
    cloud.add_instance("worker", node);
    cloud.insert_l7_balancer("not-l4", &json!({}));
    let variables = [
        ("SERVERSCOM_TOKEN", TOKEN),
        ("SERVERSCOM_BASE_URL", &cloud.base_url()),
        ("SERVERSCOM_DEFAULT_LOCATION_ID", &AMS1.to_string()),
    ];
    Account {
        driver: &crate::providers::serverscom::DRIVER,
        setup: contract::setup(&[], &variables),
        node: node.into(),
        keeps_state: false,
        _bed: Box::new(cloud),
    }
}

contract::lifecycle_tests!(account);
contract::configuration_tests!(account);
