//! A mutex for each balancer ID, so that the requests of a giver and a taker cannot interleave.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OwnedMutexGuard;

use crate::runtime::lock;

#[derive(Default)]
pub struct BalancerLocks(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl BalancerLocks {
    pub async fn take(&self, id: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut locks = lock(&self.0);
            locks.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = locks.get(id).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(id.into(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
