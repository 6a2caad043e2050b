//! The way out. It needs no valid spec, and ends only when the cloud holds nothing for the object.

use std::{convert::Infallible, sync::Arc};

use super::{
    Halt, MarkReason, Next, Planner, Read, Removal, Setback, Step, Then, Write,
    find::{Found, Proof},
    stop,
};
use crate::{
    api::conditions::Reason,
    model::{Balancer, Mark, State},
    plan::subject::Goal,
};

impl Planner<'_> {
    pub(super) fn tear_down(&mut self) -> Next<Infallible> {
        // Letting go waits for this too: only this object's status knows of a create or a delete
        // that is under way, so its successor would make a twin, or take up a dying balancer.
        let found = self.find()?;
        let balancer = match found {
            _ if matches!(self.goal, Goal::LetGo { .. }) => return self.let_go(found),
            Found::Lost(_) => return Err(Halt::released().into()),
            // Only taking it up makes it this cluster's to end: the object may be half restored.
            Found::Claim(_, MarkReason::Inherit) | Found::Nothing => return self.release(),
            Found::Ours(balancer) | Found::Claim(balancer, _) => balancer,
        };
        // Once retained, a balancer is deleted only by a person.
        if !balancer.is_retained() {
            self.end(&balancer)?;
        }
        let twin = self.marked().find(|twin| !twin.is_retained()).cloned();
        if let Some(twin) = twin {
            self.end_twin(twin)?;
        }
        self.release()
    }

    /// The next object knows only the mark, and the list, which may not show a new balancer yet.
    fn let_go(&mut self, found: Found) -> Next<Infallible> {
        match found {
            Found::Claim(balancer, why @ MarkReason::RestoreMark) => {
                return self.claim(balancer, why);
            }
            Found::Ours(balancer) if !self.fresh.contains(&balancer.id) => {
                return Err(Step::Read(Read::Confirm(balancer.id.clone())));
            }
            _ => {}
        }
        if let Some(id) = self
            .status
            .id
            .as_ref()
            .filter(|_| self.status.addresses.is_empty())
        {
            self.search(
                Reason::Deleting,
                format!("giving the cloud's list time to show balancer {id}"),
            )?;
        }
        Err(Halt::released().into())
    }

    fn end(&mut self, balancer: &Arc<Balancer>) -> Next<()> {
        self.take_up(balancer);
        // A parking that fails, as on a machine that is off, leads back to the delete.
        if self.may_point_at_released_port()
            && (self.hints.failed_at == Some(Setback::Delete)
                || matches!(self.goal, Goal::Blocked(_)))
        {
            self.park_released(balancer)?;
        }
        match &self.goal {
            Goal::Blocked(why) => Err(stop(
                Then::Rest,
                Reason::DeletionHeld,
                format!("the deletion is held: {why}"),
            )),
            Goal::Retain => self.retain(balancer),
            _ => self.write(Write::Delete {
                balancer: balancer.clone(),
                why: Removal::Unwanted,
            }),
        }
    }

    fn end_twin(&mut self, twin: Arc<Balancer>) -> Next<()> {
        match self.goal {
            Goal::Blocked(_) => Ok(()),
            Goal::Retain if self.is_published(&twin) => self.retain(&twin),
            _ => self.write(Write::Delete {
                balancer: twin,
                why: Removal::Twin,
            }),
        }
    }

    /// The mark comes last, so that a retained balancer is known to be parked.
    fn retain(&mut self, balancer: &Arc<Balancer>) -> Next<()> {
        if !self.may_point_at_released_port() && !matches!(balancer.state, State::Failed(_)) {
            self.await_active(balancer)?;
        }
        self.park(balancer, |wish, listener| !wish.has_fixed_targets(listener))?;
        self.status.progress.node_ports.clear();
        if matches!(balancer.state, State::Busy(_)) {
            self.await_active(balancer)?;
        }
        let hold = balancer.mark().and_then(|mark| mark.hold.clone());
        let mark = Mark {
            retained: true,
            ..self.mark(hold)
        };
        self.write(Write::Mark {
            balancer: balancer.clone(),
            mark,
            why: MarkReason::Retain,
        })
    }

    fn release(&mut self) -> Next<Infallible> {
        self.await_deletions()?;
        self.fresh_list()?;
        if !self.deleted && self.marked().next().is_none() {
            self.require_account(Proof::NotWrong)?;
        }
        Err(Halt::released().into())
    }
}
