//! What the process needs, whichever controllers it runs.

pub mod clock;
pub mod endpoints;
pub mod fence;
pub mod health;
pub mod leader;
pub mod locks;
pub mod metrics;
pub mod queue;
pub mod telemetry;

use std::{
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
};

use http::Uri;

/// Locks a mutex, and ignores poisoning: no invariant depends on a critical section running to its
/// end.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error and all its causes. Some libraries repeat the cause in the message, so duplicates are
/// left out.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in anyhow::Chain::new(error).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// For a message: where a request went, without any password.
pub fn route(target: &Uri, proxy: Option<&Uri>) -> String {
    let address = |uri: &Uri| {
        let authority = uri.authority().map_or("", |it| it.as_str());
        authority.rsplit('@').next().unwrap_or_default().to_owned()
    };
    match proxy {
        Some(proxy) => format!("{} through the proxy {}", address(target), address(proxy)),
        None => address(target),
    }
}
