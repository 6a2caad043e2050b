//! What `Balancers` promises, as tests that every provider runs.
//!
//! `promises` states them, in the steps that `mooring verify` takes too. Each provider's
//! `contract.rs` sets up an [`Account`], and calls the two macros here with it.

pub mod promises;

use std::{any::Any, net::IpAddr, sync::Arc};

use mooring_e2e::{net::free_port, wait::DEADLINE};

use crate::model::{Backend, Config, Identity, Listener, Mark, Order, Protocol, Role};
use crate::providers::{
    Driver, Options, Setup,
    http::Network,
    steps::{self, Steps},
};

/// An account with no balancer yet. It holds something else, if the cloud sells anything else.
pub struct Account {
    pub driver: &'static Driver,
    pub setup: Setup,
    /// An address that a balancer may send traffic to.
    pub node: IpAddr,
    /// Whether the provider asks the core to keep state for each balancer.
    pub keeps_state: bool,
    /// Resources that must live as long as the test.
    pub _bed: Box<dyn Any>,
}

pub fn setup(flags: &[&str], variables: &[(&str, &str)]) -> Setup {
    Setup {
        options: Options::parse(flags),
        ..Setup::with_defaults(variables, Arc::new(Network::without_proxy()))
    }
}

impl Account {
    /// Each call is a new process, which remembers nothing.
    pub fn connect(&self) -> anyhow::Result<Steps> {
        Ok(Steps {
            balancers: (self.driver.connect)(&self.setup)?.balancers,
            timeout: DEADLINE,
            retries: 0,
        })
    }

    /// One TCP listener, with the provider's defaults.
    pub fn order(&self, name: &str) -> Order {
        let identity = Identity {
            cluster: "0b1c7a52-3f0e-4c1d-9a55-6d2f1e8b7c90".into(),
            namespace: "shop".into(),
            name: name.into(),
        };
        Order {
            mark: Mark {
                identity,
                retained: false,
                hold: None,
                taker: None,
                former: None,
            },
            config: Config {
                name: name.into(),
                listeners: vec![self.listener(Protocol::Tcp)],
                tuning: steps::plain_tuning(self.driver.capabilities),
                ..Config::default()
            },
            location: None,
            node_region: None,
            parking_address: Some(self.node),
            addresses: Default::default(),
        }
    }

    pub fn listener(&self, protocol: Protocol) -> Listener {
        Listener {
            port: free_port(),
            protocol,
            proxy_protocol: false,
            direct: false,
            health_check_port: None,
            backends: vec![Backend {
                address: self.node,
                port: free_port(),
                weight: 1,
                role: Role::Serving,
            }],
        }
    }
}

/// A test for each promise, on a new account from the async function `$account`.
macro_rules! tests {
    ($account:ident, $attributes:tt, $($promise:ident,)*) => {
        $($crate::providers::tests::contract::tests!(@one $account, $attributes, $promise);)*
    };
    (@one $account:ident, [$(#[$attribute:meta])*], $promise:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $promise() -> anyhow::Result<()> {
            $crate::providers::tests::contract::promises::$promise(&$account().await).await
        }
    };
}

/// The promises that hold without a balancer ever being inspected or configured.
macro_rules! lifecycle_tests {
    ($(#[$attribute:meta])* $account:ident) => {
        $crate::providers::tests::contract::tests!($account, [$(#[$attribute])*],
            a_list_holds_nothing_but_balancers,
            a_list_holds_every_balancer_whoever_owns_it,
            get_agrees_with_the_list,
            a_new_balancer_has_its_mark_from_the_first_moment,
            each_balancer_gets_an_id_and_an_address_of_its_own,
            the_longest_mark_is_stored_whole,
            a_mark_is_refused_if_the_owner_has_changed,
            a_deleted_balancer_goes_and_no_other,
            get_finds_nothing_for_an_id_that_never_existed,
            an_absent_balancer_is_not_found_and_not_made_again,
            deleting_an_absent_balancer_succeeds_or_finds_nothing,
            a_deposed_leader_neither_creates_nor_marks_nor_deletes,
        );
    };
}

/// The promises about what a balancer runs.
macro_rules! configuration_tests {
    ($(#[$attribute:meta])* $account:ident) => {
        $crate::providers::tests::contract::tests!($account, [$(#[$attribute])*],
            what_is_configured_is_read_back,
            every_declared_capability_is_read_back,
            a_change_replaces_the_configuration_and_keeps_the_address_and_the_mark,
            a_parked_listener_has_no_backends_until_it_is_given_some,
            a_mark_changes_nothing_else,
            inspecting_changes_nothing,
            a_deposed_leader_configures_nothing,
            new_state_means_that_nothing_was_done,
            the_kept_state_is_all_that_a_new_process_needs,
        );
    };
}

pub(crate) use {configuration_tests, lifecycle_tests, tests};
