//! The providers' contract, with real HAProxy.

use mooring_e2e::{mooring::Mooring, net::LoopbackNet};

use crate::providers::tests::contract::{self, Account};

async fn account() -> Account {
    // It is never started: it owns the state directory, and ends the HAProxy processes in it.
    let bed = Mooring::new("mooring");
    let flags = [
        format!("--local-state-dir={}", bed.state_dir().display()),
        format!("--local-address-pool={}", LoopbackNet::unused().cidr()),
    ];
    Account {
        driver: &crate::providers::local::DRIVER,
        setup: contract::setup(&[&flags[0], &flags[1]], &[]),
        node: LoopbackNet::unused().address(1).into(),
        keeps_state: false,
        _bed: Box::new(bed),
    }
}

contract::lifecycle_tests!(account);
contract::configuration_tests!(account);
