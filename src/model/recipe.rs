//! Recipes, which say how a program is told to read its files again. Only the administrator defines them.

use std::num::NonZeroU16;

use http::{Method, uri::PathAndQuery};
use serde::Deserialize;

/// The recipes that ship with the chart.
pub const SHIPPED: &str = include_str!("../../charts/freshen/recipes.yaml");

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Row")]
pub struct Recipe {
    pub name: String,
    /// `None` stands for the first container that mounts a ConfigMap or Secret.
    pub container: Option<String>,
    /// It has to succeed before the program is told.
    pub check: Option<Command>,
    pub trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Exec(Command),
    Http(HttpCall),
    /// The program watches its own files.
    Nothing,
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Command(Vec<String>);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "HttpRow")]
pub struct HttpCall {
    pub port: u16,
    pub path: PathAndQuery,
    pub method: Method,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    name: String,
    container: Option<String>,
    check: Option<Command>,
    exec: Option<Command>,
    http: Option<HttpCall>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpRow {
    port: NonZeroU16,
    path: String,
    method: Option<String>,
}

/// Whether `text` could name a recipe or a container: both are DNS labels.
pub fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

impl TryFrom<Row> for Recipe {
    type Error = String;

    fn try_from(Row { name, container, check, exec, http }: Row) -> Result<Recipe, String> {
        if let Some(bad) = container.iter().chain([&name]).find(|name| !is_name(name)) {
            return Err(format!("{bad:?} is not a name of lower-case letters, digits and '-'"));
        }
        let trigger = match (exec, http) {
            (Some(command), None) => Trigger::Exec(command),
            (None, Some(call)) => Trigger::Http(call),
            (None, None) => Trigger::Nothing,
            (Some(_), Some(_)) => return Err(format!("the recipe {name} has both exec and http; keep one")),
        };
        Ok(Recipe { name, container, check, trigger })
    }
}

impl Command {
    pub fn words(&self) -> &[String] {
        &self.0
    }

    pub fn program(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }
}

impl TryFrom<Vec<String>> for Command {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Command, &'static str> {
        let command = Command(words);
        if command.program().is_empty() || command.program().contains(char::is_whitespace) {
            return Err("a command is a list of a program and its arguments, as in [nginx, -s, reload]");
        }
        Ok(command)
    }
}

impl TryFrom<HttpRow> for HttpCall {
    type Error = String;

    fn try_from(HttpRow { port, path, method }: HttpRow) -> Result<HttpCall, String> {
        let method = match method.as_deref().unwrap_or("POST").to_ascii_uppercase().as_str() {
            "POST" => Method::POST,
            "PUT" => Method::PUT,
            "GET" => Method::GET,
            other => return Err(format!("the method {other:?} is not POST, PUT or GET")),
        };
        match path.parse() {
            Ok(parsed) if path.starts_with('/') => Ok(HttpCall { port: port.get(), path: parsed, method }),
            Ok(_) | Err(_) => Err(format!("{path:?} is not a path such as /-/reload")),
        }
    }
}
