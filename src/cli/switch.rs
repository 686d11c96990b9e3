//! Boolean flags, as kubectl has them.

use clap::{Arg, ArgAction, builder::BoolishValueParser};

/// A flag that may be given bare, or as `--flag=false` to override a variable or a default.
pub trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Arg {
        self.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .hide_default_value(!default)
    }
}
