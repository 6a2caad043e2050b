//! An owned balancer that is to serve: configure it, then publish it.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{claim, delete, parking, update, wait};
use crate::{
    api::conditions::Reason,
    model::Balancer,
    plan::balancer::{
        Outcome,
        inputs::Inputs,
        record::Record,
        step::{Flow, stop},
    },
};

pub fn serve(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    inputs.record(Record::Owned(balancer.clone()))?;
    inputs.record(Record::Health)?;
    inputs.record(Record::Drained)?;
    delete::if_failed_start(inputs, balancer)?;
    publish_what_serves(inputs, balancer)?;
    parking::restart_if_stopped(inputs, balancer)?;
    parking::close_released_ports(inputs, balancer)?;
    claim::refresh_mark(inputs, balancer)?;
    update::update(inputs, balancer)?;
    wait::until_active(inputs, balancer)?;
    inputs.record(Record::Current(balancer.clone()))?;
    wait::for_address(inputs, balancer)?;
    publish(inputs, balancer)?;
    for duplicate in inputs
        .marked()
        .filter(|duplicate| duplicate.id != balancer.id)
    {
        delete::if_spare_duplicate(inputs, duplicate)?;
    }
    stop(Outcome::until_change(Reason::UpToDate, ""))
}

/// Publishes the address as soon as the last configuration sent is running, even if more changes
/// are pending. Pending node changes do not delay `Ready` either.
fn publish_what_serves(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let Inputs {
        desired,
        status,
        observed,
        ..
    } = inputs;
    let serves = balancer.state.is_active()
        && !balancer.addresses.is_empty()
        && status.progress.applied.is_some()
        && status.backends.iter().any(|it| it.total > 0)
        && desired.wrong_node_port(status).is_none()
        && !desired.lacks_source_ranges(status);
    if serves {
        inputs.record(Record::Published(balancer.clone()))?;
        if observed
            .outline(status)
            .is_some_and(|it| it.differs_only_in_nodes(desired))
        {
            inputs.record(Record::InEffect)?;
        }
    }
    Continue(())
}

/// Publishes the address, except for a new balancer that stays closed because its source ranges are
/// not enforced.
fn publish(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let open = inputs.status.backends.iter().any(|it| it.total > 0);
    if open || inputs.has_address() || !inputs.desired.lacks_source_ranges(inputs.status) {
        inputs.record(Record::Published(balancer.clone()))?;
    }
    inputs.record(Record::InEffect)?;
    Continue(())
}
