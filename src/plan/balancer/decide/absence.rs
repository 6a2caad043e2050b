//! What it takes to believe that a balancer is not there. A list can lag, skip an entry, or come
//! from another account, where everything looks gone.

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

/// After a create with no clear answer, nothing is sent. If the balancer was made, its mark shows up
/// in a list, and the phase becomes `Owned`. If a minute passes without that, and the account is
/// not the wrong one, the create is forgotten: the phase becomes `Absent`, and another may be sent.
pub fn abandon_create(inputs: &Inputs) -> Flow {
    let message = "the result of a create request is unknown: looking for the balancer";
    search(inputs, inputs.working_reason(), message.into())?;
    require_account(inputs, Proof::NotWrong)?;
    inputs.record(Record::CreateAbandoned)
}

/// Calls the recorded balancer gone: after a minute, in the right account, and asked for by ID.
pub fn confirm_loss(inputs: &Inputs, id: &str) -> Flow {
    let reason = if inputs.has_address() {
        Reason::Missing
    } else {
        inputs.working_reason()
    };
    let message = format!("balancer {id} is not in the cloud's list");
    search(inputs, reason, message)?;
    // A 404 may come from the wrong account. The proof's new list makes the planner forget it, so it
    // is asked for twice: a change of credentials spoils one answer at most.
    inputs.observed.require_read_by_id(id)?;
    require_account(inputs, Proof::Right)?;
    inputs.record(Record::Lost(id.into()))
}

/// Goes on once fresh lists have been searched for a minute.
fn search(inputs: &Inputs, reason: Reason, message: String) -> Flow {
    inputs.observed.require_fresh_list()?;
    if inputs.hints.searched {
        Continue(())
    } else {
        stop(Outcome::new(Requeue::Search, reason, message))
    }
}

/// What it takes to believe that the account is this cluster's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// Another balancer of the cluster in its list, or else as `NotWrong`. That costs no request,
    /// but does not serve to give a balancer up: one made before any node had an ID can be anywhere.
    Sibling,
    /// Its servers do not speak against it. They cannot until a node has a provider ID.
    NotWrong,
    /// It holds a server of the cluster or, while servers cannot tell, another of its balancers.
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
    // The credentials may change at any moment, so the verdict needs a list on either side.
    observed.require_new_list().map_continue(drop)
}
