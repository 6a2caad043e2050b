//! HAProxy's file, with a digest that the running process reports as its description.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Site,
    directives::{Process, directives, is_server},
    pods,
};
use crate::{
    digest,
    model::{Config, Role},
};

const HEADING: &str = "# Written by Mooring, which undoes any edit.";
const SOURCE_PREFIX: &str = "#= ";
const WITHOUT_POD_PREFIX: &str = "#- without a pod: ";
/// HAProxy 2.0 refuses long lines, comments included. A multiple of 3 needs no padding.
const SOURCE_BYTES_PER_LINE: usize = 72;

/// An HAProxy file that can be read back: its `Config`, including any user text, is in comments as
/// Base64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub config: Config,
    pub text: String,
    /// Excludes which nodes have a pod, since a change of that needs no reload.
    pub digest: String,
}

impl File {
    pub fn render(config: &Config, site: &Site) -> Self {
        let process = Process {
            addresses: &[site.address.into()],
            stats_socket: site.stats_socket,
            health_file: site.health_file,
            jail: site.jail,
            version: site.version,
            shared_machine: None,
        };
        let mut plain = config.clone();
        let backends = plain.listeners.iter_mut().flat_map(|it| &mut it.backends);
        for backend in backends.filter(|it| it.role == Role::WithoutPod) {
            backend.role = Role::Serving;
        }
        let mut lines = directives(&plain, &process);
        lines.push(String::new());
        lines.extend(source(&plain));
        Self::sealed(config.clone(), &lines.join("\n"))
    }

    pub fn sealed(config: Config, body: &str) -> Self {
        let digest = description(body);
        let mut text = with_heading(&digest, body);
        for server in pods::servers_without_pod(&config) {
            text.extend([WITHOUT_POD_PREFIX, &server, "\n"]);
        }
        Self {
            config,
            text,
            digest,
        }
    }

    /// Reads a file back. `None` unless `text` matches its own digest. Another version of Mooring
    /// may have written it.
    pub fn recognise(text: &str) -> Option<Self> {
        let after = |prefix| text.lines().filter_map(move |it| it.strip_prefix(prefix));
        let encoded: String = after(SOURCE_PREFIX).collect();
        let mut config: Config =
            serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let without_pod: BTreeSet<_> = after(WITHOUT_POD_PREFIX).collect();
        pods::set_without_pod(&mut config, &without_pod);
        let sealed = text.split(WITHOUT_POD_PREFIX).next()?;
        let body = sealed.splitn(4, '\n').nth(3)?.strip_suffix('\n')?;
        Some(Self::sealed(config, body)).filter(|file| file.text == text)
    }
}

/// The file of a process on a shared machine. Its digest leaves the servers out, since they change
/// with no reload.
pub fn render_shared(config: &Config, process: &Process) -> String {
    let lines = directives(config, process);
    let fixed: String = (lines.iter().map(String::as_str))
        .filter(|it| !is_server(it))
        .collect();
    with_heading(&description(&fixed), &lines.join("\n"))
}

fn description(text: &str) -> String {
    format!("mooring-{:016x}", digest::number(text.as_bytes()))
}

fn with_heading(description: &str, body: &str) -> String {
    format!("{HEADING}\nglobal\n    description {description}\n{body}\n")
}

fn source(config: &Config) -> Vec<String> {
    serde_json::to_vec(config)
        .unwrap_or_default()
        .chunks(SOURCE_BYTES_PER_LINE)
        .map(|chunk| format!("{SOURCE_PREFIX}{}", BASE64_STANDARD.encode(chunk)))
        .collect()
}
