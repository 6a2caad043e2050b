//! The value of `--hosts-address-pools`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use super::{
    pools,
    settings::{interface_name, items},
};
use crate::{
    api::{validate::quoted, values},
    model::addresses::Pool,
};

const EXAMPLE: &str = "[{name: public, addresses: [192.0.2.16/28]}]";

/// A pool as the user wrote it. Scalars are read as text, so that `007` and `no` stay as written.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a pool")]
struct Written {
    name: Option<String>,
    #[serde(default)]
    addresses: List,
    interface: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    namespaces: Option<List>,
    auto_assign: Option<String>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

/// A list of strings, or one string in its place. The items are joined with commas.
#[derive(Default)]
struct List(String);

pub fn parse(text: &str) -> Result<Vec<Pool>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    let written: Option<Vec<Written>> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| anyhow!("{error}: write a list in YAML or JSON, such as {EXAMPLE}"))?;
    let read = |(number, written): (usize, Written)| {
        let name = (written.name.as_deref()).map_or(format!("number {number}"), quoted);
        pool(written).map_err(|error| anyhow!("pool {name}: {error}"))
    };
    (1..).zip(written.unwrap_or_default()).map(read).collect()
}

fn pool(written: Written) -> Result<Pool> {
    if let Some(key) = written.unknown.keys().next() {
        bail!("{} is not a key of a pool: {}", quoted(key), advice(key));
    }
    let name = written.name.context("give it a name")?;
    let name = values::identifier(name.trim()).map_err(|it| anyhow!("a name has {it}"))?;
    let auto_assign = written.auto_assign.map(|text| {
        let why = |_| anyhow!("autoAssign: {} is neither true nor false", quoted(&text));
        values::boolean(text.trim()).map_err(why)
    });
    Ok(Pool {
        // In lower case, as a request for the pool is.
        name: name.to_ascii_lowercase(),
        ranges: pools::ranges(&written.addresses.0).map_err(|it| anyhow!("addresses: {it}"))?,
        interface: interface_name(written.interface).map_err(|it| anyhow!("interface: {it}"))?,
        namespaces: match written.namespaces {
            Some(list) => namespaces(&list.0).map_err(|it| anyhow!("namespaces: {it}"))?,
            None => None,
        },
        auto_assign: auto_assign.transpose()?.unwrap_or(true),
    })
}

/// Advice for an unknown key. Most of those that users try are MetalLB's.
fn advice(key: &str) -> &'static str {
    match key.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
        "avoidbuggyips" => {
            "remove it, and give ranges without the addresses that end in .0 or .255"
        }
        "serviceallocation" => {
            "list its namespaces under the pool's own key namespaces; pools are tried in their order, and have no selectors"
        }
        "protocol" => "remove it, since addresses are always announced on layer 2",
        "apiversion" | "kind" | "metadata" | "spec" => {
            "of an IPAddressPool, write only its name and the keys of its spec"
        }
        _ => "the keys are name, addresses, interface, namespaces and autoAssign",
    }
}

fn namespaces(list: &str) -> Result<Option<BTreeSet<String>>> {
    let names: BTreeSet<_> = items(list).map(String::from).collect();
    ensure!(
        !names.is_empty(),
        "an empty list could mean all or none: name some, or leave the key out for all"
    );
    if names.iter().eq(["*"]) {
        return Ok(None);
    }
    for name in &names {
        ensure!(
            name.len() <= 63 && !name.contains('.') && values::is_object_name(name),
            "{} is not a namespace, which has 1 to 63 lower-case letters, digits and hyphens",
            quoted(name)
        );
    }
    Ok(Some(names))
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<List>, D::Error> {
    List::deserialize(deserializer).map(Some)
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for List {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of strings")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(item) = list.next_element::<String>()? {
            self.0.extend([&item, ","]);
        }
        Ok(self)
    }
}
