//! Builds the spec of the ValidatingAdmissionPolicy that warns of bad annotations on a Service,
//! with the same messages as the controller. The chart adds the match on the Service's class, and
//! the variable `provider`.

use serde_json::{Value, json};

use super::{
    PROXY_PORTS, PROXY_PORTS_CONFLICT, SETTINGS, Syntax, Table, allowed,
    syntax::{BAD, UNSURE, list, literal},
    table::{NOT_SETTINGS, PREFIX},
};
use crate::api::{
    names,
    safeguard::{MAX_TYPOS, PROTECTIVE_KEYS},
};

/// Quotes the value for an admission warning, which cannot hold a control character or long text.
const QUOTED: &str = r"(it.text.matches(r'^\PC{1,80}$') ? strings.quote(it.text) : 'its value')";

#[derive(Default)]
struct Checks {
    variables: Vec<Value>,
    validations: Vec<Value>,
}

pub fn spec(table: &Table) -> anyhow::Result<Value> {
    let mut checks = Checks::default();
    checks.define("annotations", "object.metadata.annotations");
    let keys = table.keys().chain([names::BALANCER_ANNOTATION]);
    checks.define("keys", &list(keys));
    checks.define("given", &given(table));
    checks.unknown_keys(table);
    for setting in SETTINGS {
        let keys: Vec<_> = table.keys_of(setting).collect();
        let name = setting.field.replace('.', "_");
        checks.values(&name, &keys, setting.syntax, &allowed(setting.parse)?);
    }
    for (_, own) in table.provider_annotations() {
        let name = own.key.replace(['.', '/', '-'], "_");
        checks.values(&name, &[own.key], own.syntax, &allowed(own.parse)?);
    }
    checks.values(
        "balancer",
        &[names::BALANCER_ANNOTATION],
        Syntax::Pattern("^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$"),
        "the name of an L4Balancer, which must be in this namespace",
    );
    checks.validations.push(json!({
        "expression": format!(
            "size(variables.{PROXY_PORTS}) == 0 || !variables.proxyProtocol.exists(it, it.value == 'false')"
        ),
        "message": PROXY_PORTS_CONFLICT,
    }));
    Ok(json!({
        // With `Fail`, a policy that the API server cannot use would refuse every Service.
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["services"],
            "operations": ["CREATE", "UPDATE"],
        }]},
        "matchConditions": [
            {"name": "load-balancer", "expression": "object.spec.type == 'LoadBalancer'"},
            {"name": "annotated", "expression": "has(object.metadata.annotations)"},
        ],
        "variables": checks.variables,
        "validations": checks.validations,
    }))
}

/// A CEL list of the annotations that Mooring would read. Each item has `key`, `text` and `lower`.
fn given(table: &Table) -> String {
    let mut tests = vec![
        "key in variables.annotations".to_owned(),
        "variables.annotations[key].trim() != ''".to_owned(),
    ];
    for (provider, key) in table.id_aliases() {
        let (provider, key) = (literal(provider), literal(key));
        tests.push(format!(
            "(key != {key} || variables.provider == {provider})"
        ));
    }
    let ranges = SETTINGS.iter().filter(|it| it.field == "sourceRanges");
    let ranges = list(ranges.flat_map(|setting| table.keys_of(setting)));
    tests.push(format!(
        "!(key in {ranges} && has(object.spec.loadBalancerSourceRanges))"
    ));
    let text = "variables.annotations[key].trim()";
    format!(
        "variables.keys.filter(key, {}).map(key, {{'key': key, 'text': {text}, 'lower': {text}.lowerAscii()}})",
        tests.join(" && ")
    )
}

/// A regular expression for the protective keys with a mistyped prefix, such as
/// `mooring.io/paused`.
fn misspelt_safeguards() -> String {
    let escaped = |text: &str| text.replace('.', r"\.");
    let prefixes: Vec<_> = (0..=PREFIX.len() - MAX_TYPOS)
        .map(|at| {
            let (head, tail) = (escaped(&PREFIX[..at]), escaped(&PREFIX[at + MAX_TYPOS..]));
            format!("{head}.{{0,{MAX_TYPOS}}}{tail}")
        })
        .collect();
    let names = PROTECTIVE_KEYS.map(|key| key.trim_start_matches(PREFIX));
    format!("^({})({})$", prefixes.join("|"), names.join("|"))
}

impl Checks {
    fn define(&mut self, name: &str, expression: &str) {
        self.variables
            .push(json!({"name": name, "expression": expression}));
    }

    /// Adds a validation. The API server shows `plain` if the expression `message` fails or gives
    /// too long a text.
    fn require(&mut self, expression: &str, message: &str, plain: &str) {
        self.validations.push(
            json!({"expression": expression, "messageExpression": message, "message": plain}),
        );
    }

    fn unknown_keys(&mut self, table: &Table) {
        let (prefixes, others) = (list(table.prefixes()), list(NOT_SETTINGS));
        let unknown = format!(
            "variables.annotations.filter(key, \
            ({prefixes}.exists(prefix, key.startsWith(prefix)) || key.lowerAscii().matches(r'{}')) \
            && !(key in variables.keys) && !(key in {others}))",
            misspelt_safeguards()
        );
        self.define("unknown", &unknown);
        // CEL has no edit distance, so similarity is the share of letter pairs in common.
        let pairs = "key.lowerAscii().findAll('..') + key.lowerAscii().substring(1).findAll('..')";
        let similarity =
            "1000 * size(pairs.filter(pair, known.contains(pair))) / (size(known) + size(key))";
        let nearest = format!(
            "[{pairs}].map(pairs, variables.keys.map(known, {similarity}))\
            .map(scores, variables.keys[scores.indexOf(scores.max())])[0]"
        );
        self.require(
            "size(variables.unknown) == 0",
            &format!(
                "variables.unknown.map(key, \
                'annotation ' + key + ' is unknown: did you mean ' + {nearest} + '?').join(' ')"
            ),
            "several annotations are unknown: mooring check lists them",
        );
    }

    fn values(&mut self, name: &str, keys: &[&str], syntax: Syntax, allowed: &str) {
        let read = format!(
            "variables.given.filter(it, it.key in {}).map(it, {{'key': it.key, 'text': it.text, 'value': {}}})",
            list(keys),
            syntax.expression()
        );
        self.define(name, &read);
        let is_not = literal(&format!(" is not {allowed}"));
        self.require(
            &format!("variables.{name}.all(it, it.value != {BAD})"),
            &format!(
                "variables.{name}.filter(it, it.value == {BAD})\
                .map(it, 'annotation ' + it.key + ': ' + {QUOTED} + {is_not}).join('; ')"
            ),
            &format!("annotation {} is not {allowed}", keys.join(" or ")),
        );
        if keys.len() > 1 {
            let sure = format!("variables.{name}.filter(it, !(it.value in [{BAD}, {UNSURE}]))");
            self.require(
                &format!("[{sure}].all(sure, sure.all(it, it.value == sure[0].value))"),
                &format!(
                    "'annotations ' + {sure}.map(it, it.key + ' (' + {QUOTED} + ')').join(' and ') \
                    + ' disagree: keep one'"
                ),
                &format!("annotations {} disagree: keep one", keys.join(" and ")),
            );
        }
    }
}
