//! Tests of the provider, and the settings and ledgers that they share.

mod addresses;
mod contract;
mod direct;
mod flags;
mod golden;
mod named_pools;
mod networks;
mod reports;
mod shares;
mod simulation;

use std::net::IpAddr;

use jiff::Timestamp;

use super::{
    change::{Action, Change, Context},
    ledger::Ledger,
    settings::Settings,
    shares::Capacity,
};
use crate::{
    model::{Config, Family, Identity, Mark, Order, Owner, addresses::AddressBook},
    providers::{Options, Result},
};

fn parse(flags: &[&str]) -> anyhow::Result<Settings> {
    Settings::new(&Options::parse(flags))
}

pub fn settings(pools: &str) -> Settings {
    let pools = format!("--hosts-pools={pools}");
    parse(&["--hosts-machines=192.0.2.2,192.0.2.3", &pools]).unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn order(families: &[Family], chosen: &[&str]) -> Order {
    let [cluster, namespace, name] = ["ours", "shop", "web"].map(String::from);
    let mut order = Order {
        mark: Mark {
            identity: Identity {
                cluster,
                namespace,
                name,
            },
            retained: false,
            hold: None,
            taker: None,
            former: None,
        },
        config: Config {
            families: families.into(),
            ..Config::default()
        },
        location: None,
        node_region: None,
        parking_address: None,
        addresses: Default::default(),
    };
    order.addresses.chosen = chosen.iter().copied().map(ip).collect();
    order
}

/// One process, and the ledger as it knows it.
#[derive(Clone)]
struct Writer {
    ledger: Ledger,
    settings: Settings,
    capacity: Capacity,
    now: Timestamp,
}

impl Writer {
    fn new(pools: &str) -> Self {
        Self {
            ledger: Ledger::default(),
            settings: settings(pools),
            capacity: Capacity::UNLIMITED,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Gives the balancer's addresses afterwards.
    fn apply(&mut self, number: u32, action: Action) -> Result<Vec<IpAddr>> {
        let context = Context {
            base_book: AddressBook::new(
                self.settings.pools.clone(),
                self.settings.pool_flags().into(),
                self.settings.reservation_period,
                self.now,
            ),
            capacity: self.capacity,
        };
        let id = format!("{number:012x}");
        let change = Change { id, action };
        change.apply(&mut self.ledger, &context)?;
        context.complete(&mut self.ledger, |_, _| true);
        Ok(self.addresses(number))
    }

    fn addresses(&self, number: u32) -> Vec<IpAddr> {
        let record = self.ledger.record(&format!("{number:012x}"));
        record.map(|it| it.addresses.clone()).unwrap_or_default()
    }

    fn create(&mut self, number: u32, families: &[Family], chosen: &[&str]) -> String {
        match self.apply(number, Action::Create(order(families, chosen))) {
            Ok(addresses) => format!("{addresses:?}"),
            Err(error) => error.to_string(),
        }
    }

    fn delete(&mut self, number: u32) -> Result<Vec<IpAddr>> {
        self.apply(number, Action::Delete(owner(), None))
    }

    /// Updates the ledger as if the other host ran `other`.
    fn compare_with(&mut self, other: &Ledger) {
        let own = self.ledger.clone();
        self.ledger.note_dropped(&[&own, other]);
    }
}

fn owner() -> Owner {
    Owner::Marked(order(&[], &[]).mark)
}
