//! `mooring check`: the controllers' rules, applied to files.

mod addresses;
mod references;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    flags::Flags,
    manifests::{Manifest, Manifests},
    output,
};
use crate::{
    api::{
        names,
        objects::{Key, Kind, L4Balancer, Meta, Service},
        settings,
        spec::Listener,
        validate, values,
    },
    model::{Capabilities, addresses::AddressBook},
    plan::{
        balancer::desired::{
            ListenerServices, ignored_annotations, service_notes, tuning, unsupported,
        },
        service::mirror_spec,
        world::is_trusted,
    },
    providers::{self, DRIVERS},
};

pub fn run(flags: &Flags, paths: &[PathBuf], strict: bool) -> anyhow::Result<ExitCode> {
    let manifests = Manifests::read(paths);
    let balancers = manifests
        .ours
        .iter()
        .filter(|it| it.kind == Kind::L4Balancer);
    let declared = balancers
        .filter_map(|manifest| {
            Some((
                manifest.key(),
                L4Balancer::deserialize(&manifest.object).ok()?,
            ))
        })
        .filter(|(_, balancer)| !balancer.is_mirror())
        .collect();
    let services = (manifests.ours.iter())
        .filter(|it| it.kind == Kind::Service)
        .filter_map(|it| Some((it.key(), Service::deserialize(&it.object).ok()?)))
        .collect();
    let mut clashes = addresses::clashes(flags, &declared, &services);
    let pools = flags.cloud_provider.map(|it| (it.pools)(&flags.provider));
    let book = (pools.transpose()?.flatten()).map(|it| {
        AddressBook::new(
            it,
            "the pools".into(),
            Default::default(),
            Default::default(),
        )
    });
    let mut lines = Vec::new();
    for (level, found) in [
        ("error", &manifests.failures),
        ("warning", &manifests.warnings),
        ("note", &manifests.notes),
    ] {
        lines.extend(found.iter().map(|it| format!("{level}: {it}")));
    }
    let (mut errors, mut warnings) = (manifests.failures.len(), manifests.warnings.len());
    for manifest in &manifests.ours {
        let mut review = Review {
            flags,
            book: book.as_ref(),
            declared: &declared,
            services: &services,
            errors: manifest.violations(),
            warnings: Vec::new(),
        };
        review.object(manifest);
        let clashes = clashes.remove(&(manifest.kind, manifest.key()));
        review.warnings.extend(clashes.into_iter().flatten());
        errors += review.errors.len();
        warnings += review.warnings.len();
        for (level, found) in [("error", review.errors), ("warning", review.warnings)] {
            lines.extend(found.iter().map(|it| format!("{level}: {manifest}: {it}")));
        }
    }
    lines.push(format!(
        "{} checked, {} of other kinds skipped: {}, {}",
        output::count(manifests.ours.len(), "object"),
        manifests.others,
        output::count(errors, "error"),
        output::count(warnings, "warning"),
    ));
    output::print(&lines)?;
    Ok(u8::from(errors > 0 || strict && warnings > 0).into())
}

struct Review<'a> {
    flags: &'a Flags,
    /// An address book with no address in use, if the flags name pools.
    book: Option<&'a AddressBook>,
    declared: &'a BTreeMap<Key, L4Balancer>,
    services: &'a BTreeMap<Key, Service>,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Review<'_> {
    fn object(&mut self, manifest: &Manifest) {
        // Fields that do not decode are skipped here, since they were reported as violations.
        let mut meta = json!({"name": manifest.key().name, "namespace": manifest.key().namespace});
        let annotations = manifest.object["metadata"]["annotations"].as_object();
        let readable = annotations
            .into_iter()
            .flatten()
            .filter(|(_, it)| it.is_string());
        meta["annotations"] =
            Value::Object(readable.map(|(k, v)| (k.clone(), v.clone())).collect());
        let spec = &manifest.object["spec"];
        if let (Kind::L4Balancer, Ok(meta)) = (manifest.kind, Meta::deserialize(&meta)) {
            self.balancer(&meta, spec, None);
            self.references(&meta, spec);
            self.own_addresses(&meta, spec, None);
        } else if let Ok(mut service) =
            Service::deserialize(json!({"metadata": meta, "spec": spec}))
        {
            service.status =
                Deserialize::deserialize(&manifest.object["status"]).unwrap_or_default();
            self.service(&service);
        }
    }

    fn service(&mut self, service: &Service) {
        let meta = &service.metadata;
        let other_class = service.spec.load_balancer_class != self.flags.load_balancer_class;
        if !service.is_load_balancer() || other_class {
            let why = if service.is_load_balancer() {
                "spec.loadBalancerClass differs from --load-balancer-class"
            } else {
                "spec.type is not LoadBalancer"
            };
            let idle = meta
                .annotations
                .keys()
                .find(|key| providers::annotations().is_ours_or_typo(key));
            return self
                .warnings
                .extend(idle.map(|key| format!("annotation {key} has no effect: {why}")));
        }
        let own = service.shared_balancer().is_none();
        let resolved = settings::resolve(
            &Value::Null,
            &meta.annotations,
            providers::annotations(),
            None,
        );
        let algorithm = resolved.settings.algorithm.filter(|_| own);
        let mut unmet = service.clone();
        if own {
            self.own_addresses(meta, &Value::Null, Some(service));
        } else if let Some(asked) = self.asked_by_shared(service) {
            self.warnings.extend(asked.unmet_by_sharing(service));
            let field = &mut unmet.spec.load_balancer_ip;
            if field.parse().is_ok_and(|it| asked.addresses.contains(&it)) {
                field.clear();
            }
        }
        self.warn_of(|provider| service_notes(&unmet, provider, own, algorithm));
        if service.spec.ports.is_empty() {
            return self.errors.push("spec.ports is required".into());
        }
        self.balancer(meta, &mirror_spec(service), Some(service));
        // A Service has no such field, and its invalid name was already reported.
        (self.errors).retain(|error| !error.contains("].service.name: "));
        for error in &mut self.errors {
            *error = (error.replace("spec.listeners", "spec.ports"))
                .replace("spec.sourceRanges", "spec.loadBalancerSourceRanges");
        }
        let annotation = names::BALANCER_ANNOTATION;
        if own && !self.is_direct(meta, &Value::Null) {
            self.own_ports(service);
        }
        match service.shared_balancer() {
            None if self.declared.contains_key(&meta.key()) => {
                let advice = format!("rename one of them, or annotate the Service with {annotation}");
                self.warnings.push(format!(
                    "metadata.name: a declared L4Balancer has this name: {advice}"
                ));
            }
            None => {}
            Some(name) if !values::is_object_name(&name) => self.errors.push(format!(
                "annotation {annotation}: {} is not the name of an L4Balancer, which must be in this namespace",
                validate::quoted(&name)
            )),
            Some(name) => {
                self.warnings
                    .extend(ignored_annotations(providers::annotations(), service));
                let shared = self.declared.get(&meta.key().sibling(&name));
                if shared.is_some_and(|shared| !shared.has_listener_for(&meta.name)) {
                    self.warnings.push(format!(
                        "annotation {annotation}: L4Balancer {name} has no listener for this Service"
                    ));
                }
            }
        }
    }

    /// `owner` is the Service that it mirrors.
    fn balancer(&mut self, meta: &Meta, spec: &Value, owner: Option<&Service>) {
        let provider = self.flags.cloud_provider.map(|it| it.capabilities.name);
        let resolved =
            settings::resolve(spec, &meta.annotations, providers::annotations(), provider);
        let listeners = validate::listeners(spec);
        let problems = resolved.problems.iter().map(|it| it.message.clone());
        for problem in problems
            .chain(listeners.clone().err())
            .chain(validate::name(&meta.name).err())
        {
            let field = problem.split([':', ' ']).next().unwrap_or_default();
            let said = |error: &String| error.starts_with(field) || error.starts_with("spec is");
            if !field.contains('.') || !self.errors.iter().any(said) {
                self.errors.push(problem);
            }
        }
        self.warnings.extend_from_slice(&resolved.warnings);
        let listeners = listeners.unwrap_or_default();
        if self.is_direct(meta, spec) && owner.is_none_or(|it| it.shared_balancer().is_none()) {
            let (key, services) = (meta.key(), self.services);
            let find = |key: &Key| owner.or(services.get(key));
            // The object that gives a balancer away may not be in the input.
            let adopts = |it: &Service| {
                resolved.settings.adopt_id.is_some() && it.shared_balancer().is_some()
            };
            let services_behind =
                ListenerServices::new(&key, &listeners, find, |it| owner.is_some() || adopts(it));
            self.errors.extend(services_behind.problems(&resolved));
        }
        self.trust(&meta.namespace, &listeners);
        let cluster = self.flags.tuning();
        self.warn_of(|provider| {
            let (tuning, mut notes) =
                tuning::fit(&mut resolved.settings.clone(), provider, &cluster);
            notes.extend(tuning::ineffective_timeout(&tuning, provider));
            let unserved =
                (listeners.iter()).filter(|it| !provider.protocols.contains(&it.protocol));
            notes.extend(unserved.map(|it| unsupported(it, provider)));
            notes
        });
    }

    /// Whether the object asks for direct forwarding, on a provider that may support it.
    fn is_direct(&self, meta: &Meta, spec: &Value) -> bool {
        let resolved = settings::resolve(spec, &meta.annotations, providers::annotations(), None);
        resolved.settings.is_direct()
            && (self.flags.cloud_provider).is_none_or(|it| it.capabilities.direct_forwarding)
    }

    fn trust(&mut self, namespace: &str, listeners: &[Listener]) {
        let trusted = &self.flags.trusted_namespaces;
        let needy = listeners.iter().position(|it| it.service.is_none());
        let Some(index) = needy.filter(|_| !is_trusted(trusted, namespace)) else {
            return;
        };
        // Without the flag or the namespace, it is not certain to be refused, so this is only a
        // warning.
        let findings = if trusted.is_empty() || namespace.is_empty() {
            &mut self.warnings
        } else {
            &mut self.errors
        };
        findings.push(format!(
            "spec.listeners[{index}]: nodePort and targets need the namespace in --trusted-namespaces"
        ));
    }

    /// Adds the notes for the chosen provider. With none chosen, adds only the notes that all
    /// providers give.
    fn warn_of(&mut self, notes: impl Fn(&Capabilities) -> Vec<String>) {
        let drivers = self
            .flags
            .cloud_provider
            .map_or(DRIVERS, std::slice::from_ref);
        let common = (drivers.iter().map(|driver| notes(driver.capabilities)))
            .reduce(|all, one| all.into_iter().filter(|note| one.contains(note)).collect());
        self.warnings.extend(common.unwrap_or_default());
    }
}
