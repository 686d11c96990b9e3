#![no_main]

// The bytes of the last line choose the time at which the windows before it are asked.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let (windows, time) = text.rsplit_once('\n').unwrap_or((text, ""));
    let minutes = time.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(128).wrapping_add(byte.into()));
    freshen::fuzzing::window(windows, minutes);
});
