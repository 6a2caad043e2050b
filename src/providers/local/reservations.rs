//! The reservations of deleted balancers: one file for each, named by the balancer's ID.

use std::{io::ErrorKind, path::PathBuf};

use tokio::fs;

use super::{
    failed,
    store::{Id, ids_in, save_json},
};
use crate::{
    model::addresses::{Freed, Reservation},
    providers::{Result, stored_reservation::StoredReservation},
};

pub struct Reservations {
    pub dir: PathBuf,
}

impl Reservations {
    /// All reservations, the earliest first.
    pub async fn all(&self) -> Result<Vec<Freed>> {
        let mut all = Vec::new();
        for id in ids_in(&self.dir).await? {
            let path = self.dir.join(id.to_string());
            let read = async {
                let stored: StoredReservation = serde_json::from_slice(&fs::read(&path).await?)?;
                Ok::<_, std::io::Error>(stored)
            };
            match read.await {
                Ok(stored) => all.push(Freed {
                    id: id.to_string(),
                    addresses: vec![id.address.into()],
                    reservation: Some(stored.into()),
                    may_be_served: false,
                }),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(failed("read", &path, error)),
            }
        }
        all.sort_by_key(|it| it.reservation.as_ref().map(|it| it.since));
        Ok(all)
    }

    pub async fn save(&self, id: Id, reservation: Reservation) -> Result<()> {
        let made = fs::create_dir_all(&self.dir).await;
        made.map_err(|error| failed("create", &self.dir, error))?;
        let stored = StoredReservation::from(reservation);
        save_json(&self.dir.join(id.to_string()), &stored).await
    }

    pub async fn remove(&self, is_ended: impl Fn(&Id) -> bool) -> Result<()> {
        for id in ids_in(&self.dir).await?.into_iter().filter(is_ended) {
            let path = self.dir.join(id.to_string());
            match fs::remove_file(&path).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(failed("remove", &path, error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
