//! Reloader's regular expressions, with bounds on their memory and time.
//!
//! Any tenant can write them, and `[ab]{1000}` compiles to a thousand states. So a workload keeps
//! only the text, the compiled forms share one cache of fixed size, and a [`RegexBudget`] limits the
//! work that one workload's expressions can take for each name.

use std::{cell::RefCell, collections::HashMap, fmt};

use regex_automata::{
    nfa::thompson::{
        self, WhichCaptures,
        pikevm::{self, PikeVM},
    },
    util::syntax,
};

const MAX_TEXT_BYTES: usize = 2048;
/// Compilation gives up at this size, which no expression within the budget reaches.
const MAX_COMPILED_BYTES: usize = 96 << 10;
/// All of one workload's expressions fit, so evaluating a workload compiles each at most twice.
const MAX_CACHE_BYTES: usize = 4 << 20;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// A valid expression over source names, with the anchors that Reloader adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameRegex(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error("it is not a regular expression")]
    Syntax,
    #[error(
        "the workload's regular expressions are too large, so this one and those after it are left out; \
         list names, or use fewer counted repeats such as {{200}}"
    )]
    TooLarge,
}

/// How many more automaton states one workload's expressions may have. Matching visits each state
/// at most once for each character of a name.
pub struct RegexBudget(usize);

impl Default for RegexBudget {
    /// Enough for a full list of entries like `app-config-.*`.
    fn default() -> RegexBudget {
        RegexBudget(1024)
    }
}

impl NameRegex {
    /// Anchors `text` as Reloader does, without a group: `a|b` means "starts with a, or ends with b".
    pub fn new(text: &str, budget: &mut RegexBudget) -> Result<NameRegex, RegexError> {
        if text.contains(char::is_control) {
            return Err(RegexError::Syntax);
        }
        let anchored = format!("^{text}$");
        let states = if budget.0 == 0 || text.len() > MAX_TEXT_BYTES {
            Err(RegexError::TooLarge)
        } else {
            with_compiled(&anchored, |compiled| compiled.matcher.get_nfa().states().len())
        };
        match states.map(|states| cost(text, states)) {
            Ok(cost) if cost <= budget.0 => {
                budget.0 -= cost;
                Ok(NameRegex(anchored.into()))
            }
            Err(RegexError::Syntax) => Err(RegexError::Syntax),
            // Compiling an expression only to refuse it takes time too, so the rest are not tried.
            Ok(_) | Err(RegexError::TooLarge) => {
                budget.0 = 0;
                Err(RegexError::TooLarge)
            }
        }
    }

    pub fn is_match(&self, name: &str) -> bool {
        with_compiled(&self.0, |compiled| compiled.matcher.is_match(&mut compiled.scratch, name)) == Ok(true)
    }
}

impl fmt::Display for NameRegex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The states that count against the budget. Those of a plain prefix such as `app-config-` are free,
/// as each is visited only once for a whole name.
fn cost(text: &str, states: usize) -> usize {
    const MAX_FREE_PREFIX: usize = 63;
    /// The two anchors, and the match.
    const FIXED_STATES: usize = 3;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.');
    let prefix = text.bytes().take(MAX_FREE_PREFIX).take_while(is_plain).count();
    states.saturating_sub(prefix + FIXED_STATES).max(1)
}

fn with_compiled<T>(anchored: &str, use_it: impl FnOnce(&mut Compiled) -> T) -> Result<T, RegexError> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(compiled) = cache.by_text.get_mut(anchored) {
            return Ok(use_it(compiled));
        }
        let mut compiled = Compiled::new(anchored)?;
        let result = use_it(&mut compiled);
        cache.insert(anchored, compiled);
        Ok(result)
    })
}

#[derive(Default)]
struct Cache {
    by_text: HashMap<Box<str>, Compiled>,
    bytes: usize,
}

impl Cache {
    /// A full cache starts again empty. That also drops the expressions of deleted workloads.
    fn insert(&mut self, anchored: &str, compiled: Compiled) {
        let bytes = anchored.len() + compiled.bytes();
        if self.bytes + bytes > MAX_CACHE_BYTES {
            *self = Cache::default();
        }
        self.bytes += bytes;
        self.by_text.insert(anchored.into(), compiled);
    }
}

/// The PikeVM is the one engine whose memory does not grow while it matches.
struct Compiled {
    matcher: PikeVM,
    scratch: pikevm::Cache,
}

impl Compiled {
    fn new(anchored: &str) -> Result<Compiled, RegexError> {
        // Names are ASCII, so Unicode classes would only make the automaton larger.
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let automaton = thompson::Config::new()
            .utf8(false)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES));
        match PikeVM::builder().syntax(syntax).thompson(automaton).build(anchored) {
            Ok(matcher) => Ok(Compiled { scratch: matcher.create_cache(), matcher }),
            Err(error) if error.size_limit().is_some() => Err(RegexError::TooLarge),
            Err(_) => Err(RegexError::Syntax),
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Compiled>() + self.matcher.get_nfa().memory_usage() + self.scratch.memory_usage()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted(texts: impl IntoIterator<Item = String>) -> Vec<NameRegex> {
        let mut budget = RegexBudget::default();
        texts.into_iter().filter_map(|text| NameRegex::new(&text, &mut budget).ok()).collect()
    }

    #[test]
    fn ordinary_lists_fit_the_budget() {
        assert_eq!(accepted((0..256).map(|n| format!("shop-checkout-config-{n}-.*"))).len(), 256);
        assert_eq!(accepted((0..256).map(|n| format!("tls.host-{n}.example.com"))).len(), 256);
        let names: Vec<_> = (0..40).map(|n| format!("{n}-checkout-config")).collect();
        assert_eq!(accepted([format!("({})", names.join("|")), ".*-[a-z0-9]{10}".into()]).len(), 2);
    }

    #[test]
    fn counted_repeats_use_up_the_budget() {
        assert_eq!(accepted((0..256).map(|n| format!("[ab]*a[ab]{{200}}0x{n}"))).len(), 4);
        assert_eq!(accepted(["((a{999}){999}){999}".into(), "a.*".into()]), []);
        assert_eq!(accepted(["bad[".into(), "a.*".into()]).len(), 1);
    }

    #[test]
    fn many_workloads_share_a_cache_of_fixed_size_and_still_match() {
        let workloads: Vec<_> = (0..300).map(|n| accepted([format!("{n}-[ab]{{1000}}|x{n}")])).collect();
        let (entries, bytes) = CACHE.with_borrow(|cache| (cache.by_text.len(), cache.bytes));
        assert!(entries < 300 && bytes <= MAX_CACHE_BYTES, "{entries} entries, {bytes} bytes");
        assert!(workloads[0][0].is_match("x0") && !workloads[0][0].is_match("x1"));
    }
}
