//! A balancer moves between two objects by the consent of both. The *taker* names its ID in
//! `adoptID`. The *giver* names the taker, or is on its way out. The taker then changes the mark,
//! and the giver learns of that from the cloud, so the mark alone says whose the balancer is.

use super::{
    balancer::Goal,
    service,
    subject::Subject,
    world::{Policy, World},
};
use crate::{
    api::{
        objects::{Key, L4Balancer},
        spec::Settings,
        status::Status,
    },
    digest,
};

/// The object that `handOverTo` names.
pub fn heir(key: &Key, settings: &Settings) -> Option<Key> {
    Some(key.resolve(settings.hand_over_to.as_ref()?))
}

/// How a mark names an heir.
pub fn heir_digest(key: &Key) -> String {
    digest::of(&key.to_string())
}

/// The balancer that an object is to adopt: the one that it names, or else the one that it gave
/// away, so that reverting a move keeps the address.
pub fn wanted_id<'a>(settings: &'a Settings, status: &'a Status) -> Option<&'a String> {
    let given = status.handed_over.as_ref().map(|it| &it.id);
    let id = settings.adopt_id.as_ref().or(given)?;
    (settings.hand_over_to.is_none() && !status.progress.replaced.contains(id)).then_some(id)
}

/// The object that gave `key` this balancer, as long as it exists. In mid-move it still has it on record.
pub fn former_owner(world: &World, key: &Key, id: &str) -> Option<Key> {
    let had_it = |it: &L4Balancer| gave(it, key, id) || it.status.id.as_deref() == Some(id);
    let mut others = world.balancers.iter().filter(|(other, _)| *other != key);
    let (former, _) = others.find(|(_, it)| had_it(it) && !it.metadata.is_deleting())?;
    Some(former.clone())
}

fn gave(giver: &L4Balancer, to: &Key, id: &str) -> bool {
    let record = giver.status.handed_over.as_ref();
    record.is_some_and(|it| it.id == id && it.to == to.to_string())
}

/// Whether the object lets the taker have its balancer now.
pub fn consents(policy: &Policy, world: &World, giver: &L4Balancer, taker: &Key) -> bool {
    let (key, Some(id)) = (giver.metadata.key(), &giver.status.id) else {
        return false;
    };
    let subject = Subject::of(world, &key);
    let resolved = subject.resolve(policy);
    let paused = resolved.settings.paused == Some(true) || resolved.unreadable("paused").is_some();
    if paused || giver.status.progress.deleting.contains(id) {
        return false;
    }
    let moves_there = |it| service::may_move_to(policy, world, it, taker);
    // It would be retained, and the taker could adopt it then.
    let leaves = || {
        let goal = Goal::of(policy, world, &subject, false);
        let returns = world
            .balancers
            .get(taker)
            .is_some_and(|it| gave(it, &key, id));
        matches!(goal, Some(Goal::Delete | Goal::Retain))
            && (key.namespace == taker.namespace || returns)
    };
    heir(&key, &resolved.settings).as_ref() == Some(taker)
        || subject.service.as_deref().is_some_and(moves_there)
        || leaves()
}
