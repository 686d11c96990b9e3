//! What each format accepts and refuses, and which certificate and key belong together.

use proptest::prelude::*;

use super::{
    fixtures::{dated, pem},
    *,
};
use crate::model::{KeyFilter, Time};

fn verdicts(values: &[(&str, &str)]) -> Verdicts {
    check_all(&values.iter().map(|(key, value)| (*key, value.as_bytes().into())).collect())
}

fn unparsed(key: &str, value: &str) -> Option<Unparsed> {
    match verdicts(&[(key, value)]).get(key)? {
        Verdict::Unparsed(unparsed) => Some(*unparsed),
        Verdict::Pem(_) => None,
    }
}

/// What is wrong with the PEM values at the start of 2026.
fn faults(values: &[(&str, &str)]) -> Vec<String> {
    let now = Time::from("2026-01-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap());
    let mut found = Vec::new();
    for (key, verdict) in verdicts(values).iter() {
        let Verdict::Pem(pem) = verdict else { panic!("{key}: {verdict:?}") };
        found.extend(
            pem.mismatch(&KeyFilter::ALL).or(pem.out_of_date(now)).map(|fault| format!("{key} {fault}")),
        );
    }
    found
}

#[test]
fn a_value_that_parses_or_has_no_format_leaves_no_verdict() {
    for (key, value) in [
        ("a.json", "{\"a\": [1e999, \"\\u00e9\"],\n \"a\": null}\n"),
        ("a.yaml", "a: &a [1, {b: {c: d}}]\n---\nb: !Ref x\nc: \"{{ quoted }}\"\nd: |\n  {{ text\n"),
        ("a.yml", "args: [-f, -]\n"),
        ("a.yaml", ""),
        ("a.toml", "a.b = 1.5\n[t]\nc = [{d = 1}]\n"),
        ("a.toml", ""),
        ("a.xml", "<?xml version=\"1.0\"?>\n<!-- a -->\n<x:a b='&lt;'><é/>&amp;&#65;<![CDATA[<]]></x:a>\n"),
        ("a.xml", "<!DOCTYPE a SYSTEM \"a.dtd\" [<!ENTITY e \"x\">]>\n<a b=\"&e;\">&e;</a>"),
        ("a.json.tmpl", "{"),
        ("json", "{"),
        ("run.sh", "cat <<EOF\n  -----BEGIN CERTIFICATE-----\nEOF"),
        (
            "key.asc",
            "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nAAAA\n=AAAA\n-----END PGP PUBLIC KEY BLOCK-----",
        ),
    ] {
        for value in [value.to_owned(), format!("\u{feff}{}", value.replace('\n', "\r\n"))] {
            assert_eq!(verdicts(&[(key, &value)]), Verdicts::default(), "{key}: {value:?}");
        }
    }
}

#[test]
fn any_number_of_yaml_comments_is_accepted() {
    let comments = "# note\n".repeat(5000);
    assert_eq!(unparsed("a.yaml", &format!("a:\n{comments}-\n{comments}  b: [\n{comments}  c]\n")), None);
}

#[test]
fn utf_16_is_read_by_its_byte_order_mark() {
    for (text, is_valid) in [("\u{feff}<a/>", true), ("\u{feff}<a>", false)] {
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(check_all(&[("a.xml", bytes.into())].into()).get("a.xml").is_none(), is_valid);
    }
}

#[test]
fn a_mistake_is_found_with_its_line() {
    for (key, value, line) in [
        ("a.JSON", "{\n\"a\": \"{{ label }}\"\n\"b\": \"http://b\"}", 3),
        (".dockerconfigjson", "{\"a\": 1,\n}", 2),
        ("a.yaml", "a: 1\n---\nb: 1\n  c: 2\n", 4),
        ("a.Yml", "a:\n\tb: 1\n", 2),
        ("a.yaml", "a: 1\nb: *nowhere\n", 2),
        ("a.toml", "a = 1\nb = text\n", 2),
        ("a.toml", "a = 1\n\na = 2\n", 3),
        ("a.xml", "<a>\n<b>\n</a>", 3),
        ("a.xml", "<a>\n<b/>", 2),
        ("a.xml", "<a>\nx & y</a>", 2),
        ("a.xml", "<a>\n&nbsp;</a>", 2),
        ("a.xml", "<a>\n<b c=d/></a>", 2),
        ("a.xml", "<a>\n<b c='1' c='2'/></a>", 2),
        ("a.xml", "<a>\n<b url='?c=1&d=2'/></a>", 2),
        ("a.xml", "<a>\n1 <= 2</a>", 2),
        ("a.xml", "\n<?xml version=\"1.0\"?><a/>", 2),
    ] {
        for value in [value.to_owned(), value.replace('\n', "\r\n")] {
            let found = unparsed(key, &value).map(|found| (found.line, found.may_be_intended));
            assert_eq!(found, Some((Some(line), false)), "{key}: {value:?}");
        }
    }
}

#[test]
fn templates_placeholders_and_dialects_do_not_parse_and_may_be_intended() {
    for (key, value) in [
        ("a.json", ""),
        ("a.json", "to-be-filled"),
        ("a.json", "{\"port\": $PORT}"),
        ("a.json", "{\"a\": 1}\n{\"a\": 2}\n"),
        ("a.json", "{\"a\": 1 /* why */}"),
        ("a.json", "{\"a\": [1,],\n  // why\n}"),
        ("a.yaml", "port: {{ .Port }}\n"),
        ("a.yaml", "{% if a %}\na: 1\n{% endif %}\n"),
        ("a.toml", "port = ${PORT}\n"),
        ("a.xml", "<a><%= b %></a>"),
        ("a.xml", "<a/>\n<b/>"),
        ("tls.crt", "-----BEGIN CERTIFICATE-----\n{{ .Body }}\n-----END CERTIFICATE-----\n"),
    ] {
        assert_eq!(unparsed(key, value).map(|found| found.may_be_intended), Some(true), "{key}: {value:?}");
    }
}

#[test]
fn a_value_past_a_limit_does_not_count_as_parsed() {
    let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (key, value) in [
        ("a.yaml", format!("a0: &a0 x\n{doubling}")),
        ("a.yaml", "[".repeat(100_000)),
        ("a.yaml", "- ".repeat(100_000)),
        ("a.toml", format!("a = {}", "[".repeat(100_000))),
        ("a.toml", format!("a = {}", "{a.a.a.a.a.a.a.a = ".repeat(20))),
        ("a.toml", format!("a = [{}]", "1,".repeat(100_000))),
        ("a.toml", (0..5000).map(|n| format!("[t{n}]\n")).collect()),
        ("a.xml", "<a>".repeat(100_000)),
        ("a.xml", format!("<a {}/>", (0..20_000).map(|n| format!("a{n}='' ")).collect::<String>())),
        ("a.json", " ".repeat(MAX_VALUE_BYTES) + "1"),
    ] {
        assert_eq!(unparsed(key, &value).map(|found| found.line), Some(None), "{key}: {}", &value[..30]);
    }
}

#[test]
fn deep_json_and_xml_entities_cost_nothing() {
    assert_eq!(unparsed("a.json", &("[".repeat(200_000) + &"]".repeat(200_000))), None);
    let doubling: String = (1..60).map(|n| format!("<!ENTITY e{n} \"&e{0};&e{0};\">", n - 1)).collect();
    assert_eq!(unparsed("a.xml", &format!("<!DOCTYPE a [<!ENTITY e0 \"x\">{doubling}]><a>&e59;</a>")), None);
}

#[test]
fn a_certificate_matches_only_its_own_key_in_every_encoding() {
    let keys = [
        ("rsa.key", "rsa.crt"),
        ("rsa-pkcs1.key", "rsa.crt"),
        ("ec.key", "ec.crt"),
        ("ec-sec1.key", "ec.crt"),
        ("ec-no-point.key", "ec.crt"),
        ("ed25519.key", "ed25519.crt"),
        ("other-rsa.key", ""),
        ("ca.key", ""),
        ("other-ed25519.key", ""),
    ];
    for (key, own_certificate) in keys {
        for certificate in ["rsa.crt", "ec.crt", "ed25519.crt"] {
            let expected = usize::from(certificate != own_certificate);
            let (chain, private) = (pem(certificate), pem(key));
            assert_eq!(
                faults(&[("tls.crt", &chain), ("tls.key", &private)]).len(),
                expected,
                "{key} {certificate}"
            );
            assert_eq!(faults(&[("both", &(private + &chain))]).len(), expected, "{key} {certificate}");
        }
    }
}

#[test]
fn an_encrypted_key_is_intact_and_is_not_compared() {
    for key in ["encrypted-pkcs8.key", "encrypted-sec1.key"] {
        assert_eq!(faults(&[("tls.crt", &pem("rsa.crt")), ("tls.key", &pem(key))]), [""; 0]);
    }
}

#[test]
fn only_keys_with_similar_names_are_a_pair() {
    for (certificate, key, is_pair) in [
        ("server.pem", "server-key.pem", true),
        ("TLS_CERT", "TLS_PRIVATE_KEY", true),
        ("fullchain.pem", "privkey.pem", true),
        ("ca.crt", "tls.key", false),
        ("client.crt", "server.key", false),
    ] {
        let found = faults(&[(certificate, &pem("rsa.crt")), (key, &pem("ec.key"))]);
        assert_eq!(found.len(), usize::from(is_pair), "{certificate} {key}");
    }
}

#[test]
fn a_leaf_must_be_in_date_and_a_bundle_needs_one_certificate_that_is() {
    let old = |name| dated(name, "2001010000", "2501010000");
    let expired = ["a holds a certificate that expired at 2025-01-01T00:00:00Z"];
    assert_eq!(faults(&[("a", &(old("ec.crt") + &pem("ca.crt")))]), expired);
    assert_eq!(faults(&[("a", &(pem("ca.crt") + &old("ec.crt") + &pem("ec.key")))]), expired);
    assert_eq!(faults(&[("a", &(old("ca.crt") + &old("ca.crt")))]), expired);
    assert_eq!(faults(&[("a", &(pem("ec.crt") + &old("ca.crt")))]), [""; 0]);
    let bundle = format!("\u{feff}# Old root\n{}\nNew root\n====\n{}", old("ca.crt"), pem("ca.crt"));
    assert_eq!(faults(&[("a", &bundle.replace('\n', "\r\n"))]), [""; 0]);
    assert_eq!(
        faults(&[("a", &dated("rsa.crt", "2701010000", "2801010000"))]),
        ["a holds a certificate that is not valid until 2027-01-01T00:00:00Z"]
    );
}

#[test]
fn a_damaged_block_is_found_by_its_first_line() {
    let (root, leaf) = (pem("ca.crt"), pem("ec.crt"));
    let second_block = root.lines().count() + 1;
    let without_line =
        |n| leaf.lines().enumerate().filter(move |(at, _)| *at != n).map(|(_, line)| format!("{line}\n"));
    for (damaged, line) in [
        (leaf[..200].to_owned(), second_block),
        (without_line(3).collect(), second_block),
        (leaf.replace('\n', " "), second_block),
        (leaf.replace("END CERTIFICATE", "END PUBLIC KEY"), second_block),
        (pem("ec.key").replace("PRIVATE KEY", "CERTIFICATE"), second_block),
        (without_line(0).collect(), second_block + leaf.lines().count() - 2),
    ] {
        let found = unparsed("ca.crt", &format!("{root}{damaged}"));
        assert_eq!(
            found.map(|found| (found.format, found.line)),
            Some((Format::Pem, Some(line))),
            "{damaged}"
        );
    }
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn an_edited_value_is_judged_without_a_panic(
        seed in "(json|yaml|toml|xml|chain\\.pem|ed25519\\.pem)",
        edits in proptest::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut value = std::fs::read(format!("{}/fuzz/seeds/values/{seed}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for (at, byte) in edits {
            *at.get_mut(&mut value) = byte;
        }
        crate::fuzzing::values(&value);
    }
}
