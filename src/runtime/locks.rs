//! An async mutex for each key.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OwnedMutexGuard;

use super::lock;

/// A key's value lasts only while some task holds its mutex or waits for it.
#[derive(Default)]
pub struct KeyedLocks<T>(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<T>>>>);

impl<T: Default> KeyedLocks<T> {
    pub async fn take(&self, key: &str) -> OwnedMutexGuard<T> {
        let mutex = {
            let mut locks = lock(&self.0);
            locks.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.into(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
