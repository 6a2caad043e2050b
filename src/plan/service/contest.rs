//! Backing off from another writer that keeps undoing a Service's status.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    api::{
        conditions,
        objects::{Ingress, Service},
    },
    digest,
};

/// A person may undo a status once or twice, so that many rewrites are not delayed.
const FREE_REPEATS: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// The last status that was written, and how often it had to be written again.
#[derive(Clone)]
pub struct LastStatusWrite {
    ingress: String,
    conditions: String,
    repeats: u32,
    at: Instant,
}

impl LastStatusWrite {
    /// The record to keep after writing this status, or `Err` with the time until which the write
    /// must wait.
    pub fn after(
        last: Option<&Self>,
        service: &Service,
        (ingress, conditions): (&[Ingress], &[Value]),
        now: Instant,
    ) -> Result<Self, Instant> {
        let mut next = Self {
            ingress: digest::of(&ingress),
            conditions: digest_of_ours(conditions),
            repeats: 0,
            at: now,
        };
        let Some(last) = last.filter(|last| now - last.at < FORGOTTEN_AFTER) else {
            return Ok(next);
        };
        let shown = &service.status;
        let undone = last.ingress == next.ingress && !service.shows(ingress)
            || last.conditions == next.conditions
                && digest_of_ours(&shown.conditions) != next.conditions;
        if !undone {
            return Ok(next);
        }
        next.repeats = last.repeats.saturating_add(1);
        let doublings = last.repeats.checked_sub(FREE_REPEATS);
        let wait = doublings.map(|it| Duration::from_secs(2 << it.min(16)).min(LONGEST_WAIT));
        match wait.map(|wait| last.at + wait) {
            Some(due) if due > now => Err(due),
            _ => Ok(next),
        }
    }
}

fn digest_of_ours(all: &[Value]) -> String {
    let is_ours = |it: &&Value| conditions::ALL.iter().any(|kind| it["type"] == *kind);
    digest::of(&all.iter().filter(is_ours).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_that_is_undone_at_once_is_written_ever_more_rarely() {
        let ours = [Ingress {
            ip: Some("203.0.113.1".into()),
            ..Ingress::default()
        }];
        let (mut now, mut last, mut waits) = (Instant::now(), None, Vec::new());
        while waits.len() < 10 {
            match LastStatusWrite::after(last.as_ref(), &Service::default(), (&ours, &[]), now) {
                Ok(written) => last = Some(written),
                Err(due) => {
                    waits.push((due - now).as_secs());
                    now = due;
                }
            }
        }
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    }
}
