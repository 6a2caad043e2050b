//! `check` and `plan -f` read what kubectl reads, and the same values.

use std::collections::BTreeSet;

use mooring_e2e::bed::Bed;
use mooring_e2e::mooring::Mooring;
use mooring_e2e::scratch::Scratch;
use serde_json::{Value, json};

use crate::MOORING;

const YAML: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  type: LoadBalancer
  ports:
    - protocol: UDP
      port: 80
";
const OTHER: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other-NAME}\n";
const OTHER_JSON: &str =
    r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"other-NAME"}}"#;

/// Each holds a Service that is named as its file is, with the one port 80/UDP.
fn odd_files() -> Vec<(&'static str, Vec<u8>)> {
    let json = serde_saphyr::from_str::<Value>(YAML).unwrap().to_string();
    let port = |text: &str| YAML.replace("port: 80", text);
    let meta = |text: &str| YAML.replace("spec:", &format!("  {text}\nspec:"));
    let aliases: String = (0..200).map(|key| format!(", k{key}: *a")).collect();
    let bare = json.replace(r#""apiVersion":"v1","kind":"Service","#, "");
    let list = |kind, items: &str| format!("apiVersion: v1\nkind: {kind}\nitems: [{items}]\n");
    let texts = [
        ("repeated-label", meta("labels: {a: b, a: c}")),
        ("repeated-port", port("port: 81\n      port: 80")),
        (
            "comments",
            YAML.replace("ports:\n", &format!("ports:\n{}", "    # no\n".repeat(40))),
        ),
        ("json-lines", format!("{OTHER_JSON}\n{json}\n")),
        ("json-joined", format!("{OTHER_JSON}{json}")),
        ("utf-16", format!("\u{feff}{OTHER_JSON}\r\n{json}")),
        ("latin-1", meta("annotations: {owner: Ren\u{e9}e}")),
        (
            "joined-marks",
            format!("\u{feff}{OTHER}---\n\u{feff}{YAML}"),
        ),
        ("tight-separator", format!("{OTHER}---# web\n{YAML}")),
        ("octal", port("port: 0120")),
        ("whole-float", port("port: 80.0")),
        ("merge", port("<<: {port: 81}\n      port: 80")),
        ("aliases", meta(&format!("labels: {{a: &a x{aliases}}}"))),
        (
            "words",
            meta("labels: {a: inf, b: 1.2.3, on: 2020-01-01, 1: 0x}"),
        ),
        ("short-commit", meta("annotations: {commit: 12e3456}")),
        ("null-label", meta("labels: {a: }")),
        ("typed-list", list("ServiceList", &bare)),
        ("mixed-list", list("List", &format!("{OTHER_JSON}, {json}"))),
        (
            "old-escape",
            format!("{OTHER}data: {{a: \"it\\'s\"}}\n---\n{YAML}"),
        ),
    ];
    let encode = |(name, text): (&'static str, String)| {
        let text = text.replace("NAME", name);
        let bytes = match name {
            "utf-16" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "latin-1" => text.chars().map(|c| u8::try_from(c).unwrap()).collect(),
            _ => text.into(),
        };
        (name, bytes)
    };
    texts.map(encode).into()
}

#[tokio::test]
async fn odd_files_give_the_services_that_kubectl_would_apply() {
    let bed = Bed::serverscom(MOORING).build().await;
    let (folder, files) = (Scratch::new("manifests"), odd_files());
    for (name, bytes) in &files {
        folder.write(&format!("{name}.yaml"), bytes);
    }
    let path = folder.path().to_str().unwrap();
    let names: BTreeSet<_> = files.iter().map(|(name, _)| *name).collect();

    let apply = ["apply", "--dry-run=server", "-o=json", "-f", path];
    let applied: Value = serde_json::from_str(&bed.plane.kubectl(&apply).await.success()).unwrap();
    let applied = (applied["items"].as_array().unwrap().iter())
        .filter(|it| it["spec"]["ports"][0]["port"] == 80)
        .filter_map(|it| it["metadata"]["name"].as_str());
    assert_eq!(applied.collect::<BTreeSet<_>>(), names);

    let check = ["check", "--cloud-provider=clouddk", path];
    let checked = Mooring::new(MOORING).run(&check).await.success();
    let planned = bed.mooring.run(&["plan", "-f", path]).await;
    assert_eq!(planned.code, Some(2), "{planned:?}");
    for name in names {
        let finding = format!("Service {name}: port 80/UDP is not served");
        assert!(checked.contains(&finding), "{name}: {checked}");
        let entry = format!("default/{name}\n");
        assert!(planned.stdout.contains(&entry), "{name}: {planned:?}");
    }
}

async fn check_strictly(input: &str) -> (Option<i32>, String) {
    let input = input.replace("NAME", "web");
    let output = Mooring::new(MOORING)
        .run_with_input(&["check", "--strict", "-"], input.as_bytes())
        .await;
    (output.code, output.stdout)
}

#[tokio::test]
async fn an_object_of_another_kind_fails_nothing() {
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let header = |version, kind| json!({"apiVersion": version, "kind": kind}).to_string();
    for other in [
        format!("{OTHER}data: {{{{ .Values.data }}}}"),
        format!("{OTHER}data: [unclosed"),
        format!("{OTHER}data: {deep}"),
        OTHER_JSON.replace("}}", &format!("}},\"data\":{deep}}}")),
        header("example.com/v1", "L4Balancer"),
        header("mooring.development.example/v1", "Buoy"),
        header("serving.knative.dev/v1", "Service"),
        "apiVersion: v1\nkind: Pod\nspec: {ports: []}".into(),
    ] {
        let (code, said) = check_strictly(&format!("{other}\n---\n{YAML}")).await;
        let counted = said.contains("1 object checked, 1 of other kinds");
        assert!(code == Some(0) && counted, "{other}: {said}");
    }
}

#[tokio::test]
async fn an_unreadable_document_that_may_be_ours_fails_with_its_line_in_the_file() {
    for (text, line) in [
        (YAML.replace("type: ", "type: a: "), 10),
        (format!("{OTHER}--\n{YAML}"), 8),
        (YAML.replace("NAME", "\"web\"# why"), 8),
        ("apiVersion: v1\nkind: List\nitems:\n- a: b: c".into(), 8),
    ] {
        let (code, said) = check_strictly(&format!("{OTHER}---\n{text}")).await;
        let place = format!("error: standard input: line {line}, column");
        assert!(code == Some(1) && said.contains(&place), "{text}: {said}");
    }
}

#[tokio::test]
async fn a_service_that_kubectl_would_drop_gets_a_warning() {
    for text in [format!("{YAML}{YAML}"), format!("{OTHER}...\n{YAML}")] {
        let (code, said) = check_strictly(&text).await;
        let warned = said.contains("is a --- missing") && said.contains("0 errors, 1 warning");
        assert!(code == Some(1) && warned, "{text}: {said}");
    }
}

#[tokio::test]
async fn indentation_with_no_break_spaces_is_named_as_the_cause() {
    for indent in ["\u{a0}\u{a0}", " \u{a0}"] {
        let pasted = YAML.replace("\n  name", &format!("\n{indent}name"));
        let (code, said) = check_strictly(&format!("{OTHER}---\n{pasted}")).await;
        let named = said.contains("line 8 is indented with a no-break space");
        assert!(code == Some(1) && named, "{pasted}: {said}");
    }
}

#[tokio::test]
async fn paths_may_be_joined_by_commas() {
    let folder = Scratch::new("manifests");
    let write = |name| folder.write(name, YAML.replace("NAME", name));
    let paths = format!("{},{}", write("a").display(), write("b").display());
    let output = Mooring::new(MOORING).run(&["check", "-f", &paths]).await;
    assert!(output.success().contains("2 objects checked"));
}
