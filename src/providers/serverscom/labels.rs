//! The mark, as labels on a balancer. This is a stored format: it may only grow.

use std::collections::BTreeMap;

use crate::model::{Identity, Mark, Owner};

pub type Labels = BTreeMap<String, String>;

const CLUSTER: &str = "mooring.dev/cluster";
const NAMESPACE: &str = "mooring.dev/namespace";
const NAME: &str = "mooring.dev/name";
const RETAINED: &str = "mooring.dev/retained";
const HOLD: &str = "mooring.dev/hold";
const TAKER: &str = "mooring.dev/heir";
const FORMER: &str = "mooring.dev/former";

pub fn owner(labels: &Labels) -> Owner {
    match [CLUSTER, NAMESPACE, NAME].map(|key| labels.get(key).cloned()) {
        [None, None, None] => Owner::Nobody,
        [Some(cluster), Some(namespace), Some(name)] => Owner::Marked(Mark {
            identity: Identity {
                cluster,
                namespace,
                name,
            },
            retained: labels.contains_key(RETAINED),
            hold: labels.get(HOLD).cloned(),
            taker: labels.get(TAKER).cloned(),
            former: labels.get(FORMER).cloned(),
        }),
        _ => Owner::Unreadable,
    }
}

/// The labels with this mark set. The user's own labels are kept.
pub fn marked(mut labels: Labels, mark: &Mark) -> Labels {
    let Identity {
        cluster,
        namespace,
        name,
    } = mark.identity.clone();
    let ours = [
        (CLUSTER, Some(cluster)),
        (NAMESPACE, Some(namespace)),
        (NAME, Some(name)),
        (RETAINED, mark.retained.then(|| "true".into())),
        (HOLD, mark.hold.clone()),
        (TAKER, mark.taker.clone()),
        (FORMER, mark.former.clone()),
    ];
    for (key, value) in ours {
        match value {
            Some(value) => labels.insert(key.into(), value),
            None => labels.remove(key),
        };
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taker_and_a_former_owner_are_labels_that_go_with_the_next_mark() {
        let plain = Labels::from([CLUSTER, NAMESPACE, NAME].map(|key| (key.into(), "a".into())));
        let mut promised = plain.clone();
        promised.insert("mooring.dev/heir".into(), "00112233aabbccdd".into());
        promised.insert("mooring.dev/former".into(), "44556677aabbccdd".into());
        let (Owner::Marked(without), Owner::Marked(with)) = (owner(&plain), owner(&promised))
        else {
            panic!("a whole mark is not read");
        };
        assert_eq!(with.taker.as_deref(), Some("00112233aabbccdd"));
        assert_eq!(with.former.as_deref(), Some("44556677aabbccdd"));
        assert_eq!(marked(plain.clone(), &with), promised);
        assert_eq!(marked(promised, &without), plain);
    }
}
