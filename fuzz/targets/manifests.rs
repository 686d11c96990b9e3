#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| freshen::fuzzing::manifests(text));
