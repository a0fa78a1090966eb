//! Patterns against a real PCRE, the one behind `grep -P`.
//!
//! Its tables know no letter above ASCII, unlike RabbitMQ's, so the only other script here is Hebrew, whose bytes are
//! no letters in either. The conformance suite has names that show the difference.

use std::io::Write;
use std::process::{Command, Stdio};

use duemq_pattern::Pattern;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const ALPHABET: [&str; 18] =
    ["a", "b", "B", "f", "1", "_", ".", "-", " ", "\t", "\x0B", "<", "[", "]", "{", "&", "א", "ב"];
const ATOMS: &str = r"a b B 1 _ - & < ] } א \א . \. \- \< \> \[ \{ \w \W \d \D \s \S \h \H \v \V \N \R \C \t \cI \x61 \x9
    \x{D7} \x90 \141 \011 \o{142} \Qa.\E \Q[\E \pL \p{Lu} \PN [ab] [^a] [a-f] []a] [^]a] [a-] [-a] [\w.-] [^\W_] [\h\d]
    [^\H] [\s\S] [א] [^ב] [א-ב] [a&&b] [a[] [+--] [.-<] [\b\t] [\Q]-\E] [\141-\x66] [~~a] [[:alpha:]] [^[:space:]1]
    [[:^digit:]] [[:xdigit:][:blank:]] {a} a(?#[)";
const ASSERTIONS: [&str; 7] = ["^", "$", r"\b", r"\B", r"\A", r"\z", r"\Z"];
const COUNTS: [&str; 12] = ["", "", "", "", "*", "+", "?", "+?", "*+", "{2}", "{1,}", "{0,2}"];

/// Every name of one or two characters, and some longer ones.
fn names() -> Vec<String> {
    let pairs =
        ALPHABET.iter().flat_map(|first| ALPHABET.iter().chain(&[""]).map(move |last| format!("{first}{last}")));
    pairs
        .chain(["a.b-1", "aab", "abab", "a b", "<a>", "{a}", "a{start}", "a.a", "אבא", "1א_"].map(String::from))
        .collect()
}

fn matched_by_pcre(source: &str, names: &[String]) -> Vec<String> {
    let mut grep = Command::new("grep");
    grep.args(["-aP", "--", source]).env("LC_ALL", "C").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut grep = grep.spawn().unwrap();
    writeln!(grep.stdin.take().unwrap(), "{}", names.join("\n")).unwrap();
    let output = grep.wait_with_output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "PCRE refuses {source}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[track_caller]
fn assert_agrees(source: &str) {
    let (pattern, mut names) = (Pattern::try_from(source.to_owned()).unwrap(), names());
    let expected = matched_by_pcre(source, &names);
    names.retain(|name| pattern.matches(name) != expected.contains(name));
    assert!(names.is_empty(), "{source} differs from PCRE on {names:?}");
}

fn patterns() -> impl Strategy<Value = String> {
    let counted = (select(ATOMS.split_whitespace().collect::<Vec<_>>()), select(&COUNTS[..]));
    let piece = prop_oneof![
        4 => counted.prop_map(|(atom, count)| format!("{atom}{count}")),
        1 => select(&ASSERTIONS[..]).prop_map(String::from),
    ];
    piece.prop_recursive(3, 8, 3, |inner| {
        let opening = select(&["(", "(?:", "(?i:", "(?=", "(?!", "(?>"][..]);
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 2..4).prop_map(|pieces| pieces.concat()),
            1 => (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("{left}|{right}")),
            1 => (opening, inner).prop_map(|(opening, inside)| format!("{opening}{inside})")),
        ]
    })
}

#[test]
fn each_atom_matches_what_it_does_in_pcre() {
    for atom in ATOMS.split_whitespace() {
        assert_agrees(&format!("^{atom}+$"));
    }
}

#[test]
fn references_and_longer_patterns_match_what_they_do_in_pcre() {
    let all = r"^[\w.-]{1,64}$ ^(.)\1 ^(.)\g1 ^(.)\g{-1} ^(?<x>.)\k{x} ^(?P<x>.)(?P=x) (?<=a)b a\b{start} \<a\> (?i)^b";
    all.split_whitespace().for_each(assert_agrees);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(600) })]

    #[test]
    fn any_pattern_matches_what_it_does_in_pcre(source in patterns()) {
        assert_agrees(&source);
    }
}
