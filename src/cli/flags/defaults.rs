//! The value of `--balancer-defaults`. Each setting is read as its annotation is.

use serde_json::{Value, json};

use crate::{
    api::annotations::{Annotation, SETTINGS},
    model::Tuning,
    plan::balancer::desired::tuning,
};

fn settings() -> impl Iterator<Item = &'static Annotation> {
    SETTINGS.iter().filter(|it| {
        let group = it.field.split('.').next();
        matches!(group, Some("connectionLimit" | "timeouts" | "healthCheck"))
    })
}

/// Finds a setting by its spec field, or by its annotation key with or without the prefix.
fn find(name: &str) -> Result<&'static Annotation, String> {
    let is_named = |setting: &&Annotation| {
        let short_key = setting.key.and_then(|key| key.rsplit('/').next());
        let names = [Some(setting.field), setting.key, short_key];
        (names.into_iter().flatten()).any(|it| it.eq_ignore_ascii_case(name))
    };
    settings().find(is_named).ok_or_else(|| {
        let fields: Vec<_> = settings().map(|it| it.field).collect();
        format!("{name:?} is not one of {}", fields.join(", "))
    })
}

pub fn parse(text: &str) -> Result<Tuning, String> {
    let mut spec = json!({});
    for item in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let (name, text) = (item.split_once('='))
            .ok_or_else(|| format!("{item:?} is not NAME=VALUE, such as timeouts.client=1h"))?;
        let setting = find(name.trim())?;
        let field = setting.field;
        let value = (setting.parse)(text.trim())
            .map_err(|allowed| format!("for {field}, use {allowed}"))?;
        let place = field.split('.').fold(&mut spec, |it, key| &mut it[key]);
        if std::mem::replace(place, value) != Value::Null {
            return Err(format!("{field} is given twice"));
        }
    }
    let settings = serde_json::from_value(spec).map_err(|error| error.to_string())?;
    Ok(tuning::in_effect(&settings))
}
