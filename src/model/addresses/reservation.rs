//! What a deleted balancer leaves behind, so that its owner can have the addresses back.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;

use super::Applicant;
use crate::{digest, model::Mark};

/// The addresses of a deleted balancer that no other has got since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freed {
    pub id: String,
    pub addresses: Vec<IpAddr>,
    pub reservation: Option<Reservation>,
    /// A host that has missed the deletion may still announce them.
    pub may_be_served: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub mark: Mark,
    /// When the balancer was deleted.
    pub since: Timestamp,
    /// When the reservation expires. After that anyone can have the addresses, but they are
    /// assigned last.
    pub until: Timestamp,
    /// The addresses that the object had asked for. These are not given out early, even if the pool
    /// is full.
    pub asked_for: Vec<IpAddr>,
}

impl Reservation {
    pub fn new(mark: Mark, asked_for: &[IpAddr], now: Timestamp, period: Duration) -> Self {
        Self {
            mark,
            since: now,
            until: now.saturating_add(period).unwrap_or(Timestamp::MAX),
            asked_for: asked_for.into(),
        }
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        now < self.until
    }

    pub(super) fn is_of_namespace(&self, applicant: &Applicant) -> bool {
        applicant.is_neighbour_of(&self.mark.identity)
    }

    /// Whether the applicant was the balancer's last owner, or the owner before that.
    pub(super) fn is_for(&self, applicant: &Applicant) -> bool {
        let former = digest::of(&applicant.identity.key().to_string());
        self.is_of_namespace(applicant)
            && (self.mark.identity.name == applicant.identity.name
                || self.mark.former == Some(former))
    }
}
