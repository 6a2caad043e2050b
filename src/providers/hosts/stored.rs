//! The file `ledger.json`: a ledger, and the repairs that the host serves in place of its entries.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    ledger::{self, Ledger, Record},
    placement::Placement,
    repairs::{self, Repairs},
};
use crate::model::error::one_line;

/// The format version of all of a host's files. Mooring writes nothing while a host has a later
/// one.
const VERSION: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub ledger: Arc<Ledger>,
    pub repairs: Repairs,
}

/// The ledger file of a host. Each text completes the sentence "its ledger ...".
#[derive(Clone, Debug)]
pub enum Held {
    /// A machine with no ledger holds an empty one.
    Intact(Arc<Stored>),
    Damaged(String),
    OfLaterVersion(String),
}

impl Held {
    pub fn objection_to_cleaning(&self) -> Option<String> {
        let ledger = match self {
            Self::Intact(stored) => stored.served(),
            Self::Damaged(why) | Self::OfLaterVersion(why) => {
                return Some(format!(
                    "it may have balancers, since its ledger {why}; --force cleans it all the same"
                ));
            }
        };
        let names = ledger.live().map(|(_, record)| {
            let mark = record.mark();
            let state = if mark.retained { "retained, " } else { "" };
            let addresses: Vec<_> = record.addresses.iter().map(ToString::to_string).collect();
            format!("{} ({state}{})", mark.identity.key(), addresses.join(", "))
        });
        let names = names.collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| {
            format!("it has balancers: {names}. Delete or prune them first, or pass --force")
        })
    }
}

#[derive(Serialize, Deserialize)]
struct File<L, R> {
    version: u32,
    ledger: L,
    #[serde(skip_serializing_if = "Option::is_none")]
    repairs: Option<R>,
}

impl Stored {
    pub fn parse(text: &str) -> Held {
        let read = || {
            let File::<IgnoredAny, IgnoredAny> { version, .. } = serde_json::from_str(text)?;
            if version > VERSION {
                return Ok(Held::OfLaterVersion(format!(
                    "has format version {version}, and this Mooring reads up to {VERSION}: upgrade Mooring, and keep the ledger"
                )));
            }
            let file: File<Ledger, Repairs> = serde_json::from_str(text)?;
            let (ledger, repairs) = (Arc::new(file.ledger), file.repairs.unwrap_or_default());
            let has_good_ids = (ledger.ids().chain(repairs.keys())).all(|id| ledger::is_id(id));
            let has_good_interfaces = (ledger.live().map(|(_, it)| it).chain(repairs.values()))
                .all(|it| it.interfaces.values().all(Placement::is_valid));
            Ok(
                match has_good_ids && has_good_interfaces && ledger.roster.value.is_valid() {
                    true => Held::Intact(Arc::new(Self { ledger, repairs })),
                    false => Held::Damaged("is damaged (a name is malformed)".into()),
                },
            )
        };
        read().unwrap_or_else(|error: serde_json::Error| {
            Held::Damaged(format!("is damaged ({})", one_line(&error.to_string())))
        })
    }

    /// The file's text, on one line.
    pub fn text(&self) -> String {
        let file = File {
            version: VERSION,
            ledger: &*self.ledger,
            repairs: Some(&self.repairs).filter(|it| !it.is_empty()),
        };
        serde_json::to_string(&file).unwrap_or_default() + "\n"
    }

    pub fn served(&self) -> Cow<'_, Ledger> {
        match self.repairs.is_empty() {
            true => Cow::Borrowed(&self.ledger),
            false => Cow::Owned(repairs::applied(&self.ledger, &self.repairs)),
        }
    }

    pub fn record(&self, id: &str) -> Option<&Record> {
        self.repairs.get(id).or_else(|| self.ledger.record(id))
    }

    /// The file that replaces this one when `cluster` writes `ledger`. Another cluster may still be
    /// unable to write the ledger, so its repairs stay for as long as their entries do not change.
    pub fn followed_by(&self, ledger: &Arc<Ledger>, cluster: &str) -> Self {
        let stays = |(id, repair): &(&String, &Record)| {
            let owner = repair.mark.cluster();
            owner != cluster
                && ledger.stamp(id) == self.ledger.stamp(id)
                && (ledger.record(id)).is_some_and(|it| it.mark.cluster() == owner)
        };
        let kept = self.repairs.iter().filter(stays);
        Self {
            ledger: ledger.clone(),
            repairs: kept.map(|(id, it)| (id.clone(), it.clone())).collect(),
        }
    }
}
