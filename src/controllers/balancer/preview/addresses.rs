//! The addresses that a dry run's writes would take and free.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use crate::{
    api::conditions::Reason,
    model::{
        Balancer, Inspection, Order,
        addresses::{AddressBook, Applicant, Freed, Holder, LOOKAHEADS, Uses},
    },
    plan::balancer::{DeleteReason, Write},
    providers::{Balancers, Error, Result},
};

/// The provider's address book, as it would be after the writes planned so far.
pub struct AssumedAddresses(AddressBook);

impl AssumedAddresses {
    pub fn new(mut book: AddressBook) -> Self {
        book.reveals_all_namespaces = true;
        Self(book)
    }

    /// Probes the addresses that this order would get. Even in a dry run, the probes are really
    /// sent.
    pub async fn probe_for(
        &mut self,
        order: &Order,
        uses: Uses,
        provider: &dyn Balancers,
    ) -> Result<()> {
        let (book, mut asked) = (&mut self.0, BTreeSet::new());
        book.known_to_cluster = uses;
        for lookahead in LOOKAHEADS {
            let mut due = book.to_probe(&[Applicant::new(order)], lookahead);
            due.retain(|it| asked.insert(*it));
            let Some(probes) = book.probes.as_mut().filter(|_| !due.is_empty()) else {
                break;
            };
            probes.answers.extend(provider.probe(&due).await?);
        }
        Ok(())
    }

    /// Fills in the addresses in the assumed reply to a create, and returns what the create would
    /// first wait for. That wait is assumed to end, so that the plan shows who would then compete
    /// for the address.
    pub fn create(&mut self, order: &Order, reply: &mut Inspection) -> Result<Option<String>> {
        let (book, applicant) = (&mut self.0, Applicant::new(order));
        let wait = match book.for_new(&applicant) {
            Err(Error::NeedsUser {
                reason: Reason::AddressInUse,
                message,
            }) => Some(message),
            _ => None,
        };
        book.assume_wait_is_over(&applicant);
        let grant = book.for_new(&applicant)?;
        let balancer = &mut reply.balancer;
        balancer.id = grant.revives.clone().unwrap_or(balancer.id.clone());
        let (id, mark) = (balancer.id.clone(), Some(order.mark.clone()));
        book.hold(&Holder { id, mark }, &grant.addresses);
        let pools = grant.addresses.iter().filter_map(|it| book.pools.of(*it));
        balancer.pools = pools.map(|it| it.name.clone()).collect();
        // A free address is shown as unknown, since it depends on the order in which balancers are
        // created.
        let request = &order.addresses;
        let foreseen = |address: &IpAddr| match address {
            _ if grant.revives.is_some() => *address,
            _ if request.chosen.contains(address) || request.shown.contains(address) => *address,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        balancer.addresses = grant.addresses.iter().map(foreseen).collect();
        balancer.addresses.sort_unstable();
        let lacks = grant.lacks.iter();
        balancer.notes = lacks
            .map(|(family, why)| format!("it has no {family} address: {why}"))
            .collect();
        reply.warnings = grant.warnings;
        Ok(wait)
    }

    /// Applies a planned mark or delete to the book.
    pub fn follow(&mut self, write: &Write) {
        let book = &mut self.0;
        match write {
            Write::Mark { balancer, mark, .. } => {
                let (id, mark) = (balancer.id.clone(), Some(mark.clone()));
                book.hold(&Holder { id, mark }, &balancer.addresses);
            }
            Write::Delete {
                balancer,
                why,
                asked_for,
            } => {
                let Balancer { id, addresses, .. } = Balancer::clone(balancer);
                let mark = balancer.mark().filter(|_| *why == DeleteReason::Unwanted);
                let reservation = mark.map(|it| book.reserve(it.clone(), asked_for));
                book.free(&Freed {
                    id,
                    addresses,
                    reservation,
                    may_be_served: false,
                });
            }
            Write::Create { .. } | Write::Configure { .. } => {}
        }
    }
}
