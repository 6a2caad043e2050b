//! The evidence needed to conclude that a balancer does not exist. A list can lag, skip an entry,
//! or come from the wrong account, in which everything looks deleted.

use std::ops::ControlFlow::Continue;

use crate::{
    api::conditions::Reason,
    plan::{
        account::Account,
        balancer::{
            Outcome, Read, Requeue,
            inputs::Inputs,
            record::Record,
            step::{Flow, read, stop},
        },
    },
};

/// Waits out a create whose result is unknown. If the balancer was made, its mark shows up in a
/// list, and the phase becomes `Owned`. If a minute passes without that, and the account is not the
/// wrong one, the create is forgotten: the phase becomes `Absent`, and another may be sent.
pub fn abandon_create(inputs: &Inputs) -> Flow {
    let message = "the result of a create request is unknown: looking for the balancer";
    search(inputs, inputs.working_reason(), message.into())?;
    require_account(inputs, Proof::NotWrong)?;
    inputs.record(Record::CreateAbandoned)
}

/// Records the balancer as lost once it has been missing for a minute, the account is the right
/// one, and a read by ID finds nothing.
pub fn confirm_loss(inputs: &Inputs, id: &str) -> Flow {
    let reason = if inputs.has_address() {
        Reason::Missing
    } else {
        inputs.working_reason()
    };
    let message = format!("balancer {id} is not in the provider's list");
    search(inputs, reason, message)?;
    // The 404 is needed both before and after the account check, whose new list clears
    // `read_by_id`. A change of credentials can then falsify only one of the two.
    inputs.observed.require_read_by_id(id)?;
    require_account(inputs, Proof::Right)?;
    inputs.record(Record::Lost(id.into()))
}

/// Continues once the balancer has been missing from fresh lists for a minute.
fn search(inputs: &Inputs, reason: Reason, message: String) -> Flow {
    inputs.observed.require_fresh_list()?;
    if inputs.hints.searched {
        Continue(())
    } else {
        stop(Outcome::new(Requeue::Search, reason, message))
    }
}

/// How much evidence is needed that the account is this cluster's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// The list has another balancer of this cluster, or else `NotWrong` holds. This saves a
    /// request, but is too weak for giving up a balancer: one created before any node had a
    /// provider ID could be in any account.
    Sibling,
    /// The account's servers do not contradict it. They cannot until a node has a provider ID.
    NotWrong,
    /// The account holds a server of this cluster. While no node has a provider ID, another
    /// balancer of this cluster will do.
    Right,
}

pub fn require_account(inputs: &Inputs, proof: Proof) -> Flow {
    let observed = inputs.observed;
    let has_sibling = observed.lists_cluster(&inputs.desired.identity.cluster);
    let suffices = match observed.account {
        _ if has_sibling && proof == Proof::Sibling => return Continue(()),
        None => return read(Read::Account),
        Some(Account::Proven) => true,
        Some(Account::Unknown) => has_sibling || proof != Proof::Right,
        Some(Account::Wrong) => false,
    };
    if !suffices {
        return stop(Outcome::new(
            Requeue::Backoff,
            Reason::AccountUnproven,
            "the account holds none of this cluster's servers: are the credentials for another account?",
        ));
    }
    // The credentials may change at any moment, so balancers are listed both before and after the
    // account check.
    observed.require_new_list().map_continue(drop)
}
