//! The API's objects, read tolerantly: it spells booleans and numbers in several ways.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::Value;

/// A cloud server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: String,
    pub hostname: String,
    pub label: String,
    pub cpus: Option<u32>,
    /// `None` for a value that is neither yes nor no.
    pub booted: Option<bool>,
    pub location: Option<Entry>,
    pub package: Option<Entry>,
    pub template: Option<Entry>,
    /// The addresses of the primary interface first, otherwise in the API's order. The first is the
    /// machine's main address.
    pub addresses: Vec<IpAddr>,
}

/// A location, a package or a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: String,
    pub name: String,
}

impl Record {
    pub fn read(value: &Value) -> Option<Self> {
        let interfaces = items(&value["networkInterfaces"]);
        let mut addresses: Vec<(bool, IpAddr)> = interfaces
            .flat_map(|interface| {
                let secondary = flag(&interface["primary"]) != Some(true);
                items(&interface["ipAddresses"]).filter_map(move |entry| {
                    Some((secondary, text(&entry["address"])?.parse().ok()?))
                })
            })
            .collect();
        addresses.sort_by_key(|(secondary, _)| *secondary);
        Some(Self {
            id: text(&value["identifier"])?,
            hostname: text(value.get("hostname")?).unwrap_or_default(),
            label: text(&value["label"]).unwrap_or_default(),
            cpus: text(&value["cpus"]).and_then(|cpus| cpus.parse().ok()),
            booted: flag(&value["booted"]),
            location: Entry::read(&value["location"]),
            package: Entry::read(&value["package"]),
            template: Entry::read(&value["template"]),
            addresses: addresses.into_iter().map(|(_, address)| address).collect(),
        })
    }

    pub fn ipv4_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.addresses.iter().filter_map(|address| match address {
            IpAddr::V4(address) => Some(*address),
            IpAddr::V6(_) => None,
        })
    }
}

impl Entry {
    pub fn read(value: &Value) -> Option<Self> {
        Some(Self {
            id: text(&value["identifier"])?,
            name: text(&value["name"]).unwrap_or_default(),
        })
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.id.eq_ignore_ascii_case(name) || self.name.to_lowercase() == name.to_lowercase()
    }
}

/// Whether an entry of a server's log is a job that has yet to end.
pub fn is_unfinished(job: &Value) -> bool {
    text(&job["status"])
        .is_some_and(|status| matches!(status.to_lowercase().as_str(), "pending" | "running"))
}

/// A string that is not blank, or a number.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| match text(value)?.as_str() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_value_reads_alike() {
        let server = |booted: Value, cpus: Value| {
            Record::read(
                &json!({"identifier": "a", "hostname": "h", "booted": booted, "cpus": cpus}),
            )
        };
        let plain = server(json!(true), json!(2)).unwrap();
        assert_eq!((plain.booted, plain.cpus), (Some(true), Some(2)));
        assert_eq!(server(json!(1), json!("2")).unwrap(), plain);
        assert_eq!(server(json!("1"), json!(2)).unwrap(), plain);
        assert_eq!(server(json!(0), json!(2)).unwrap().booted, Some(false));
        assert_eq!(server(json!("soon"), json!(2)).unwrap().booted, None);
    }

    #[test]
    fn the_primary_interface_leads_and_addresses_keep_their_order() {
        let interface = |primary: bool, addresses: &[&str]| {
            let addresses: Value = addresses.iter().map(|it| json!({"address": it})).collect();
            json!({"primary": primary, "ipAddresses": addresses})
        };
        let interfaces = [
            interface(false, &["10.0.0.9", "10.0.0.1"]),
            interface(true, &["192.0.2.9", "192.0.2.1"]),
        ];
        let server = json!({"identifier": "a", "hostname": "h", "networkInterfaces": interfaces});
        assert_eq!(
            json!(Record::read(&server).unwrap().addresses),
            json!(["192.0.2.9", "192.0.2.1", "10.0.0.9", "10.0.0.1"])
        );
    }

    #[test]
    fn what_is_not_a_server_is_refused() {
        for value in [
            json!(null),
            json!([]),
            json!({"hostname": "h"}),
            json!({"identifier": "a"}),
        ] {
            assert_eq!(Record::read(&value), None, "{value}");
        }
    }
}
