//! Every annotation key, the providers' included. It drives parsing, mirroring, the admission policy
//! and the reference page.

use std::fmt;

use super::{Annotation, Extension, ProviderAnnotation, SETTINGS};
use crate::api::{names, safeguard};

pub const PREFIX: &str = "mooring.dev/";
pub const NOT_SETTINGS: [&str; 2] = [names::BALANCER_ANNOTATION, names::COPIED_ANNOTATION];

/// Each extension, with the name of its provider.
pub struct Table(Vec<(&'static str, &'static Extension)>);

impl FromIterator<(&'static str, &'static Extension)> for Table {
    fn from_iter<I: IntoIterator<Item = (&'static str, &'static Extension)>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.keys()).finish()
    }
}

impl Table {
    /// The preferred key, then its aliases.
    pub fn keys_of(&self, setting: &Annotation) -> impl Iterator<Item = &'static str> {
        let aliases = (self.0.iter()).flat_map(|(_, it)| it.aliases.iter().chain(it.id_aliases));
        let aliases = aliases.filter(|(field, _)| *field == setting.field);
        setting.key.into_iter().chain(aliases.map(|(_, key)| *key))
    }

    /// The providers' own annotations, each with the name of its provider.
    pub fn provider_annotations(
        &self,
    ) -> impl Iterator<Item = (&'static str, &'static ProviderAnnotation)> {
        (self.0.iter()).flat_map(|(name, it)| it.own.iter().map(|own| (*name, own)))
    }

    /// The spec field that a key sets.
    pub fn field_of(&self, key: &str) -> Option<&'static str> {
        let has_key = |setting: &&Annotation| self.keys_of(setting).any(|known| known == key);
        SETTINGS.iter().find(has_key).map(|setting| setting.field)
    }

    /// Pairs of a provider's name and an alias that holds one of its IDs.
    pub fn id_aliases(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        (self.0.iter()).flat_map(|(name, it)| it.id_aliases.iter().map(|(_, key)| (*name, *key)))
    }

    /// Whether the key holds an ID of a provider other than this one.
    pub fn is_foreign_id(&self, key: &str, provider: &str) -> bool {
        (self.id_aliases()).any(|(name, id)| name != provider && id == key)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &'static str> {
        let providers = self.0.iter().flat_map(|(_, it)| it.prefixes);
        [PREFIX].into_iter().chain(providers.copied())
    }

    pub fn is_setting(&self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    /// Whether the key is a setting, or looks like a misspelt one.
    pub fn is_ours_or_typo(&self, key: &str) -> bool {
        self.prefixes().any(|prefix| key.starts_with(prefix))
            || self.is_setting(key)
            || safeguard::misspelt(key).is_some()
    }

    /// For an unknown key under one of our prefixes, the known one that is most like it.
    pub fn suggestion(&self, key: &str) -> Option<&'static str> {
        if !self.is_ours_or_typo(key) || self.is_setting(key) || NOT_SETTINGS.contains(&key) {
            return None;
        }
        let key = key.to_ascii_lowercase();
        self.keys()
            .chain([names::BALANCER_ANNOTATION])
            .min_by_key(|known| strsim::damerau_levenshtein(&key, known))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let shared = SETTINGS.iter().flat_map(|setting| self.keys_of(setting));
        shared.chain(self.provider_annotations().map(|(_, own)| own.key))
    }
}
