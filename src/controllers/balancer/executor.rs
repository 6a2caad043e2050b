//! The step loop that `run` and `plan` share.

use crate::{
    controllers::cluster,
    plan::{
        balancer::{Fact, MAX_STEPS, Outcome, Planner, Read, Step, Write},
        schedule::Wait,
    },
    providers::Error,
};

pub type Reply = Result<Fact, Error>;

/// Carries out a planner's steps, or pretends to.
pub trait Executor {
    async fn read(&mut self, planner: &Planner, read: &Read) -> Reply;

    /// The provider's reply, or why the schedule withheld the write.
    async fn write(&mut self, planner: &Planner, write: &Write) -> Result<Reply, Wait>;

    /// Stores the planner's status, with the intent to make this write if there is one.
    async fn checkpoint(&mut self, _: &mut Planner, _: Option<&Write>) -> cluster::Result<()> {
        Ok(())
    }

    /// Runs the planner until it stops. Each step's future is boxed, so that it takes memory only
    /// while it runs.
    async fn take_steps(&mut self, planner: &mut Planner) -> cluster::Result<Outcome> {
        for _ in 0..MAX_STEPS {
            let outcome = match planner.next() {
                Step::Stop(outcome) => Some(outcome),
                Step::Read(read) => {
                    let reply = Box::pin(self.read(planner, &read)).await;
                    let failed = reply.is_err();
                    let outcome = planner.after_read(&read, reply);
                    // After `Error::NewState`, the state must be stored before the provider is
                    // called again.
                    if failed && outcome.is_none() {
                        Box::pin(self.checkpoint(planner, None)).await?;
                    }
                    outcome
                }
                Step::Write(write) => {
                    Box::pin(self.checkpoint(planner, Some(&write))).await?;
                    match Box::pin(self.write(planner, &write)).await {
                        Ok(reply) => planner.after_write(&write, reply),
                        Err(wait) => Some(planner.write_withheld(&write, wait)),
                    }
                }
            };
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
        Ok(Outcome::endless())
    }
}
