//! Putting this object's mark on a balancer.

use std::{ops::ControlFlow::Continue, sync::Arc};

use super::{parking, wait};
use crate::{
    model::{Balancer, Mark},
    plan::balancer::{
        MarkReason, Write,
        gate::Gate,
        inputs::Inputs,
        step::{Flow, write},
    },
};

pub fn claim(inputs: &Inputs, balancer: &Arc<Balancer>, why: MarkReason) -> Flow {
    // It is ours by its ID already. Any other is not written to until it carries the mark.
    if why == MarkReason::RestoreMark {
        parking::close_released_ports(inputs, balancer)?;
    }
    wait::until_active(inputs, balancer)?;
    let desired = inputs.desired;
    let hold = match why {
        MarkReason::TakeOver if desired.may_need_hold() => {
            let running = inputs.inspection(balancer)?.config.as_ref();
            running.and_then(|running| desired.hold_for(running))
        }
        MarkReason::Inherit => balancer.hold().cloned(),
        _ => None,
    };
    write(Write::Mark {
        balancer: balancer.clone(),
        mark: Mark {
            hold,
            ..desired.mark()
        },
        why,
    })
}

/// Takes `retained`, or a hold that has ended, off the mark of an owned balancer.
pub fn refresh_mark(inputs: &Inputs, balancer: &Arc<Balancer>) -> Flow {
    let mark = inputs.desired.mark();
    if balancer.mark() == Some(&mark) || Gate::of(inputs) == Gate::Paused {
        return Continue(());
    }
    wait::until_active(inputs, balancer)?;
    write(Write::Mark {
        balancer: balancer.clone(),
        mark,
        why: if balancer.is_retained() {
            MarkReason::Regain
        } else {
            MarkReason::EndHold
        },
    })
}
