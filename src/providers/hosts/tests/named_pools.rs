//! `--hosts-address-pools`, as people write it.

use super::parse;

fn read(plain: &str, named: &str) -> String {
    let plain = format!("--hosts-pools={plain}");
    let machines = "--hosts-machines=192.0.2.2";
    let pools = match parse(&[machines, &plain, "--hosts-address-pools", named]) {
        Ok(settings) => settings.pools,
        Err(error) => return error.to_string(),
    };
    let shown = pools.iter().map(|it| {
        let (name, ranges, auto) = (&it.name, &it.ranges, it.auto_assign);
        let (interface, namespaces) = (&it.interface, &it.namespaces);
        format!("{name} {ranges:?} {interface:?} {namespaces:?} {auto}")
    });
    shown.collect::<Vec<_>>().join("; ")
}

#[test]
fn one_pool_is_read_alike_in_every_spelling() {
    let expected =
        r#"public [10.0.0.1..=10.0.0.6, fd00::1..=fd00::1] Some("eth1") Some({"42", "no"}) false"#;
    for text in [
        "- name: public\n  addresses:\n  - 10.0.0.0/29\n  - fd00::1\n  interface: eth1\n  namespaces: [42, no]\n  autoAssign: false\n",
        "\u{feff}---\r\n- name: Public # ours\r\n  addresses: 10.0.0.1 - 10.0.0.6, FD00::1\r\n  interface: ' eth1'\r\n  namespaces: no 42\r\n  autoAssign: No\r\n",
        r#"[{"name":"public","addresses":["10.0.0.1-10.0.0.6","fd00::1/128"],"interface":"eth1","namespaces":["no",42],"autoAssign":"false"}]"#,
    ] {
        assert_eq!(read("", text), expected, "{text}");
    }
}

#[test]
fn names_that_look_like_numbers_stay_as_they_are_written() {
    for (name, namespaces, expected) in [
        ("007", "007", "007"),
        ("2024", "2024", "2024"),
        ("1.10", "[1e3]", "1e3"),
        ("no", "no", "no"),
    ] {
        let text = format!("[{{name: {name}, addresses: 10.0.0.1, namespaces: {namespaces}}}]");
        let pool = format!("{name} [10.0.0.1..=10.0.0.1] None Some({{{expected:?}}}) true");
        assert_eq!(read("", &text), pool);
    }
}

#[test]
fn the_plain_list_is_the_first_pool_and_either_flag_is_enough() {
    let default = "default [10.0.0.1..=10.0.0.1] None None true";
    for nothing in ["", " \n", "[]", "null", "# none yet"] {
        assert_eq!(read("10.0.0.1", nothing), default, "{nothing}");
        assert!(read("", nothing).contains("list the addresses"));
    }
    let named = "[{name: default, addresses: 10.0.0.1, namespaces: '*', interface: null}]";
    assert_eq!(read("", named), default);
    assert_eq!(
        read("10.0.0.1", "[{name: a, addresses: 10.0.0.2}]"),
        format!("{default}; a [10.0.0.2..=10.0.0.2] None None true")
    );
}

#[test]
#[rustfmt::skip]
fn a_mistake_is_refused_with_its_pool_and_its_cause() {
    for (second, words) in [
        ("name: b, addresses: 10.0.2.1, autoassign: false", r#"pool "b": "autoassign" is not a key of a pool: the keys are"#),
        ("name: b, addresses: 10.0.2.1, avoidBuggyIPs: true", "end in .0 or .255"),
        ("name: b, addresses: 10.0.2.1, serviceAllocation: {namespaces: [a]}", "own key namespaces"),
        ("metadata: {name: b}", "pool number 2: \"metadata\" is not a key of a pool: of an IPAddressPool"),
        ("addresses: 10.0.2.1", "pool number 2: give it a name"),
        ("name: b c, addresses: 10.0.2.1", r#"pool "b c": a name has up to 63"#),
        ("name: b", r#"pool "b": addresses: list the addresses"#),
        ("name: b, addresses: [10.0.2.5/24]", r#"pool "b": addresses: 10.0.2.5/24 has host bits"#),
        ("name: A, addresses: 10.0.2.1", r#"pool "a" is listed twice"#),
        ("name: default, addresses: 10.0.2.1", r#"pool "default" is what --hosts-pools lists"#),
        ("name: b, addresses: 10.0.1.0/24", r#"pool "b" overlaps pool "a", from 10.0.1.5"#),
        ("name: b, addresses: 10.0.0.9", r#"pool "b" overlaps --hosts-pools, from 10.0.0.9"#),
        ("name: b, addresses: 192.0.2.0/24", r#"pool "b" holds 192.0.2.2, which is a machine's own"#),
        ("name: b, addresses: 10.0.2.1, namespaces: []", r#"pool "b": namespaces: an empty list could mean"#),
        ("name: b, addresses: 10.0.2.1, namespaces: ", r#"pool "b": namespaces: an empty list could mean"#),
        ("name: b, addresses: 10.0.2.1, namespaces: [team-*]", r#""team-*" is not a namespace"#),
        ("name: b, addresses: 10.0.2.1, interface: 'eth0 }'", r#"pool "b": interface: "eth0 }" is not the name"#),
        ("name: b, addresses: 10.0.2.1, autoAssign: never", r#"pool "b": autoAssign: "never" is neither"#),
        ("name: b, addresses: {from: 10.0.2.1}", "line 2"),
        ("name: b, addresses: 10.0.2.1, addresses: 10.0.2.2", "line 2"),
    ] {
        let error = read("10.0.0.0/24", &format!("- {{name: a, addresses: 10.0.1.5}}\n- {{{second}}}"));
        assert!(error.starts_with("--hosts-address-pools: ") && error.contains(words), "{second}: {error}");
    }
    for text in ["10.0.0.0/24", "public: 10.0.0.0/24", "[10.0.0.0/24]", "[{name: a"] {
        assert!(read("", text).contains("write a list in YAML or JSON, such as"), "{text}");
    }
}
