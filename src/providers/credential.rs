//! Settings and secrets from the environment, or from files that may change while Mooring runs.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use http::HeaderValue;
use url::Url;

type ReadFile = Arc<dyn Fn(&Path) -> io::Result<String> + Send + Sync>;

#[derive(Clone)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    /// Tests replace it, to change a file in virtual time.
    pub read_file: ReadFile,
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self {
            variables: variables.into_iter().collect(),
            read_file: Arc::new(|path| fs::read_to_string(path)),
        }
    }
}

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// A secret from the variable `name`, or from the file that `name_FILE` names. Fails unless it
    /// can be read now.
    pub fn credential(&self, name: &'static str) -> anyhow::Result<Credential> {
        let credential = self
            .source(name)?
            .with_context(|| format!("{name} is not set: set it, or {name}_FILE"))?;
        credential.read()?;
        Ok(credential)
    }

    /// An optional value. A file that is absent or blank leaves it unset, as a Secret may lack a key.
    pub fn setting(&self, name: &'static str) -> anyhow::Result<Option<String>> {
        match self.source(name)? {
            Some(Credential {
                source: Source::File(path, _),
                ..
            }) if !path.exists() => Ok(None),
            Some(credential) => Ok(Some(credential.text()?).filter(|text| !text.is_empty())),
            None => Ok(None),
        }
    }

    pub fn base_url(&self, name: &'static str, default: &str) -> anyhow::Result<Url> {
        let text = self.setting(name)?;
        Url::parse(text.as_deref().unwrap_or(default))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .with_context(|| format!("{name} is not an http or https URL, such as {default}"))
    }

    fn source(&self, name: &'static str) -> anyhow::Result<Option<Credential>> {
        let get = |name: &str| {
            self.variables
                .get(name)
                .map(|text| text.trim())
                .filter(|text| !text.is_empty())
        };
        let source = match (get(name), get(&format!("{name}_FILE"))) {
            (Some(_), Some(_)) => bail!("both {name} and {name}_FILE are set: keep one"),
            (Some(value), None) => Source::Value(value.into()),
            (None, Some(path)) => Source::File(path.into(), self.read_file.clone()),
            (None, None) => return Ok(None),
        };
        Ok(Some(Credential { name, source }))
    }
}

/// Has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Credential {
    name: &'static str,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Value(String),
    File(PathBuf, ReadFile),
}

impl Credential {
    /// The current value. A file is read at each use, so a rotation needs no restart.
    pub fn read(&self) -> anyhow::Result<String> {
        let text = self.text()?;
        if text.is_empty() {
            bail!("the file that {}_FILE names is empty", self.name);
        }
        Ok(text)
    }

    pub fn header(&self, prefix: &str) -> anyhow::Result<HeaderValue> {
        let secret = self.read()?;
        if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(
                "{} has a space, a line break or a character outside ASCII in it",
                self.name
            );
        }
        let mut header = HeaderValue::try_from(format!("{prefix}{secret}"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    fn text(&self) -> anyhow::Result<String> {
        let text = match &self.source {
            Source::Value(value) => value.clone(),
            Source::File(path, read) => read(path).map_err(|error| {
                anyhow::anyhow!(
                    "{}_FILE: cannot read {}: {error}",
                    self.name,
                    path.display()
                )
            })?,
        };
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }
}
