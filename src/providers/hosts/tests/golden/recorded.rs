//! Ledgers that released builds wrote on real machines.

use serde_json::Value;

const FORMAT_2: &str = include_str!("../../../../../tests/releases/v2/hosts/current/ledger.json");

/// A later format may add fields to an object, and change nothing else.
fn assert_contains(now: &Value, stored: &Value, path: &str) {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => {
            for (key, stored) in stored {
                let now = now
                    .get(key)
                    .unwrap_or_else(|| panic!("{path}.{key} is lost"));
                assert_contains(now, stored, &format!("{path}.{key}"));
            }
        }
        (Value::Array(now), Value::Array(stored)) if now.len() == stored.len() => {
            for (index, (now, stored)) in now.iter().zip(stored).enumerate() {
                assert_contains(now, stored, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, stored, "{path}"),
    }
}

#[test]
fn a_released_ledger_is_opened_whole() {
    let stored = super::parse(FORMAT_2);
    let ledger = &stored.ledger;
    let counts = (
        ledger.live().count(),
        ledger.deleted().count(),
        ledger.dropped().len(),
    );
    assert_eq!(counts, (5, 1, 1));

    let [now, stored] = [&stored.text(), FORMAT_2].map(|it| it.parse::<Value>().unwrap());
    assert_contains(&now["ledger"], &stored["ledger"], "ledger");
}
