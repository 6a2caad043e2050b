//! The balancers of the account, by ID.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Balancer, error::Error};

/// Cheap to clone: every reconcile holds one.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    entries: Arc<BTreeMap<String, Arc<Balancer>>>,
    listed_clusters: Arc<BTreeSet<String>>,
    /// Why the list may lack entries, if it may.
    pub incomplete: Option<Error>,
}

impl FromIterator<Balancer> for Inventory {
    fn from_iter<I: IntoIterator<Item = Balancer>>(balancers: I) -> Self {
        let entries: BTreeMap<_, _> = balancers
            .into_iter()
            .map(|balancer| (balancer.id.clone(), Arc::new(balancer)))
            .collect();
        let marks = entries.values().filter_map(|balancer| balancer.mark());
        Self {
            listed_clusters: Arc::new(marks.map(|mark| mark.identity.cluster.clone()).collect()),
            entries: Arc::new(entries),
            incomplete: None,
        }
    }
}

impl Inventory {
    pub fn into_whole(mut self) -> Result<Self, Error> {
        self.incomplete.take().map_or(Ok(self), Err)
    }

    /// Whether the original list had a balancer of this cluster. Entries updated later do not
    /// count, since the credentials may have changed to another account.
    pub fn lists_cluster(&self, cluster: &str) -> bool {
        self.listed_clusters.contains(cluster)
    }

    pub fn get(&self, id: &str) -> Option<Arc<Balancer>> {
        self.entries.get(id).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Balancer>> {
        self.entries.values()
    }

    pub fn set(&mut self, id: &str, balancer: Option<&Balancer>) {
        if self.entries.get(id).map(Arc::as_ref) == balancer {
            return;
        }
        let entries = Arc::make_mut(&mut self.entries);
        match balancer {
            Some(balancer) => entries.insert(id.into(), Arc::new(balancer.clone())),
            None => entries.remove(id),
        };
    }
}
