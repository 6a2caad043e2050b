//! Chooses the location, template and package of a new machine.

use super::{
    client::Client,
    record::{Entry, Record},
};
use crate::{
    model::Order,
    providers::{Error, Result, credential::Environment},
};

pub const MAX_CONNECTIONS: u32 = 20_000;
const FIRST_WITH_HAPROXY_2: u32 = 2020;
const LOCATION: &str = "CLOUDDK_DEFAULT_LOCATION";
const TEMPLATE: &str = "CLOUDDK_TEMPLATE";
const PACKAGE: &str = "CLOUDDK_PACKAGE";

struct Size {
    package: &'static str,
    cpus: u32,
    connections: u32,
}

const SMALL: Size = Size {
    package: "89833c1dfa7010",
    cpus: 1,
    connections: 1000,
};
const MEDIUM: Size = Size {
    package: "e991abd8ef15c7",
    cpus: 2,
    connections: 10_000,
};
const LARGE: Size = Size {
    package: "9559dbb4b71c45",
    cpus: 4,
    connections: MAX_CONNECTIONS,
};
const SIZES: [Size; 3] = [SMALL, MEDIUM, LARGE];

/// What the operator has set.
pub struct Choices {
    location: Option<String>,
    template: Option<String>,
    package: Option<String>,
}

/// Identifiers that the API lists.
pub struct Parts {
    pub location: String,
    pub template: String,
    pub package: String,
}

impl Choices {
    pub fn new(environment: &Environment) -> anyhow::Result<Self> {
        Ok(Self {
            location: environment.setting(LOCATION)?,
            template: environment.setting(TEMPLATE)?,
            package: environment.setting(PACKAGE)?,
        })
    }

    pub async fn parts(&self, client: &Client, order: &Order) -> Result<Parts> {
        let limit = order.config.tuning.connection_limit.unwrap_or_default();
        Ok(Parts {
            location: self.location(client, order).await?,
            template: self.template(client).await?,
            package: self.package(client, limit).await?,
        })
    }

    pub async fn location(&self, client: &Client, order: &Order) -> Result<String> {
        let location = [&order.location, &self.location, &order.node_region];
        let location = location.into_iter().flatten().next().ok_or_else(|| {
            Error::Rejected(format!(
                "no location is known: set spec.location, the annotation mooring.dev/location or {LOCATION}"
            ))
        })?;
        let locations = client.entries(&["locations"]).await?;
        find(&locations, "location", location, "mooring.dev/location")
    }

    pub fn has_location(&self) -> bool {
        self.location.is_some()
    }

    pub async fn template(&self, client: &Client) -> Result<String> {
        let templates = client.entries(&["templates"]).await?;
        match &self.template {
            Some(template) => find(&templates, "template", template, TEMPLATE),
            None => newest_template(&templates).ok_or_else(|| {
                Error::Rejected(format!(
                    "Cloud.dk lists no Debian or Ubuntu LTS template of {FIRST_WITH_HAPROXY_2} or later: set {TEMPLATE}"
                ))
            }),
        }
    }

    pub async fn package(&self, client: &Client, connections: u32) -> Result<String> {
        let size = SIZES.iter().find(|size| size.connections >= connections);
        let package = self
            .package
            .as_deref()
            .unwrap_or(size.unwrap_or(&LARGE).package);
        let packages = client.entries(&["cloudservers", "get-packages"]).await?;
        find(&packages, "package", package, PACKAGE)
    }

    /// Fails unless there is a package for every connection limit.
    pub async fn every_package(&self, client: &Client) -> Result<()> {
        for size in SIZES {
            self.package(client, size.connections).await?;
        }
        Ok(())
    }
}

/// The most connections that a machine's package is good for.
pub fn capacity(record: &Record) -> u32 {
    let package = record.package.as_ref().map(|package| package.id.as_str());
    let named = SIZES.iter().find(|size| Some(size.package) == package);
    let like = || {
        SIZES
            .iter()
            .rfind(|size| record.cpus.is_some_and(|cpus| cpus >= size.cpus))
    };
    named.or_else(like).unwrap_or(&LARGE).connections
}

fn find(entries: &[Entry], kind: &str, wanted: &str, setting: &str) -> Result<String> {
    let found = entries.iter().find(|entry| entry.is_called(wanted.trim()));
    found.map(|entry| entry.id.clone()).ok_or_else(|| {
        let known: Vec<_> = entries.iter().take(20).map(|entry| &entry.id).collect();
        Error::Rejected(format!(
            "Cloud.dk has no {kind} {wanted:?}: set {setting} to one of {known:?}"
        ))
    })
}

fn newest_template(templates: &[Entry]) -> Option<String> {
    let dated = templates.iter().filter_map(|template| {
        let year = release_year(&template.id).or_else(|| release_year(&template.name))?;
        (year >= FIRST_WITH_HAPROXY_2).then_some((year, &template.id))
    });
    dated.max().map(|(_, id)| id.clone())
}

/// For a plain 64-bit Debian or Ubuntu LTS. Any other word may mean software that holds ports.
fn release_year(name: &str) -> Option<u32> {
    let name = name.to_lowercase();
    let mut words = name
        .split([' ', '-', '(', ')'])
        .filter(|word| !word.is_empty());
    let (system, version) = (words.next()?, words.next()?);
    if !words.all(|word| ["x64", "amd64", "x86_64", "64", "bit", "lts"].contains(&word)) {
        return None;
    }
    let mut numbers = version.split('.');
    let major = u32::from(numbers.next()?.parse::<u8>().ok()?);
    match (system, numbers.next()) {
        ("debian", _) => Some(1999 + 2 * major),
        ("ubuntu", Some("04")) if major % 2 == 0 => Some(2000 + major),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_plain_long_term_release_is_chosen() {
        let newest = |ids: &[&str]| {
            let entry = |id: &&str| Entry {
                id: (*id).into(),
                name: String::new(),
            };
            newest_template(&ids.iter().map(entry).collect::<Vec<_>>())
        };
        let others = [
            "ubuntu-25.04-x64",
            "ubuntu-24.10-x64",
            "debian-13-plesk",
            "debian-13-x86",
            "ubuntu-18.04-x64",
            "debian-10-x64",
        ];
        assert_eq!(newest(&others), None);
        let older = ["debian-9-x64", "ubuntu-22.04-x64", "debian-12-x64"];
        assert_eq!(newest(&older).unwrap(), "debian-12-x64");
        assert_eq!(
            newest(&["debian-12-x64", "ubuntu-24.04-x64"]).unwrap(),
            "ubuntu-24.04-x64"
        );
    }
}
