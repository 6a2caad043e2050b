//! The mark, as labels on a balancer. This is a stored format: it may only grow.

use std::collections::BTreeMap;

use crate::model::{Identity, Mark, Owner};

pub type Labels = BTreeMap<String, String>;

const CLUSTER: &str = "mooring.dev/cluster";
const NAMESPACE: &str = "mooring.dev/namespace";
const NAME: &str = "mooring.dev/name";
const RETAINED: &str = "mooring.dev/retained";
const HOLD: &str = "mooring.dev/hold";
const HEIR: &str = "mooring.dev/heir";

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
            heir: labels.get(HEIR).cloned(),
            former: None,
        }),
        _ => Owner::Unreadable,
    }
}

/// The account's own labels stay.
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
        (HEIR, mark.heir.clone()),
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
    fn an_heir_is_a_label_that_goes_with_the_next_mark() {
        let plain = Labels::from([CLUSTER, NAMESPACE, NAME].map(|key| (key.into(), "a".into())));
        let mut promised = plain.clone();
        promised.insert("mooring.dev/heir".into(), "00112233aabbccdd".into());
        let (Owner::Marked(without), Owner::Marked(with)) = (owner(&plain), owner(&promised))
        else {
            panic!("a whole mark is not read");
        };
        assert_eq!(with.heir.as_deref(), Some("00112233aabbccdd"));
        assert_eq!(marked(plain.clone(), &with), promised);
        assert_eq!(marked(promised, &without), plain);
    }
}
