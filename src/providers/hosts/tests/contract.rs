//! The providers' contract, on real machines.

use mooring_e2e::{
    bed::Provider,
    hosts::{Hosts, Image},
};

use crate::providers::tests::contract::{self, Account};

async fn account(machines: usize) -> Account {
    let hosts = Hosts::boot(&vec![Image::Installed; machines]).await;
    let flags = [
        format!("--hosts-machines={}", hosts.machines()),
        format!("--hosts-pools={}", hosts.pools()),
    ];
    let variables = [("HOSTS_SSH_PRIVATE_KEY", &*hosts.key.private())];
    Account {
        driver: &crate::providers::hosts::DRIVER,
        setup: contract::setup(&[&flags[0], &flags[1]], &variables),
        node: hosts.new_node_address(1).into(),
        keeps_state: false,
        _bed: Box::new(hosts),
    }
}

async fn one_host() -> Account {
    account(1).await
}

async fn two_hosts() -> Account {
    account(2).await
}

contract::lifecycle_tests!(
    #[ignore = "needs root: `make e2e` runs it"]
    two_hosts
);
contract::configuration_tests!(
    #[ignore = "needs root: `make e2e` runs it"]
    one_host
);
