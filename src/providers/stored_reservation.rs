//! A reservation as JSON, for the providers that keep their own records. It is a stored format.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::stored_mark::StoredMark;
use crate::model::addresses::Reservation;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredReservation {
    pub mark: StoredMark,
    pub since: Timestamp,
    pub until: Timestamp,
    asked_for: Vec<IpAddr>,
}

impl From<Reservation> for StoredReservation {
    fn from(reservation: Reservation) -> Self {
        Self {
            mark: (&reservation.mark).into(),
            since: reservation.since,
            until: reservation.until,
            asked_for: reservation.asked_for,
        }
    }
}

impl From<StoredReservation> for Reservation {
    fn from(stored: StoredReservation) -> Self {
        Self {
            mark: stored.mark.into(),
            since: stored.since,
            until: stored.until,
            asked_for: stored.asked_for,
        }
    }
}
