//! The body of a notification, in each format.

use serde_json::{Value, json};

use crate::operator::sinks::announcement::Announcement;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Json,
    Slack,
    Teams,
    Gchat,
}

/// The formats that people read.
#[derive(Clone, Copy)]
pub enum Chat {
    Slack,
    Teams,
    Google,
}

impl Format {
    pub(super) fn chat(self) -> Option<Chat> {
        match self {
            Format::Json => None,
            Format::Slack => Some(Chat::Slack),
            Format::Teams => Some(Chat::Teams),
            Format::Gchat => Some(Chat::Google),
        }
    }
}

pub fn json(announcement: &Announcement) -> Value {
    let workload = &announcement.workload;
    json!({
        "time": announcement.time,
        "severity": if announcement.is_warning { "warning" } else { "normal" },
        "reason": announcement.reason,
        "kind": workload.kind.kind,
        "namespace": workload.namespace,
        "name": workload.name,
        "message": announcement.note,
    })
}

impl Chat {
    /// The text may quote a tenant, who must not be able to mention a channel or plant a link. So each
    /// service is told, in its own way, that the text is not markup.
    pub fn message(self, text: &str) -> Value {
        match self {
            Chat::Slack => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false, "unfurl_links": false})
            }
            Chat::Teams => json!({
                "type": "message",
                "attachments": [{
                    "contentType": "application/vnd.microsoft.card.adaptive",
                    "content": {
                        "type": "AdaptiveCard",
                        "version": "1.2",
                        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
                    },
                }],
            }),
            // Google Chat has no escapes. A code block turns formatting off, and a mention needs a '<'.
            Chat::Google => {
                let text = text.replace('`', "'").replace('<', "\u{2039}");
                json!({"text": format!("```\n{text}\n```")})
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::sinks::announcement::tests::warning;

    #[test]
    fn markup_stays_text_in_every_format() {
        let text = "_A_ <!channel> ``` &";
        assert_eq!(json(&warning("web", text))["message"], text);
        assert_eq!(Chat::Slack.message(text)["text"], "_A_ &lt;!channel&gt; ``` &amp;");
        assert_eq!(Chat::Slack.message(text)["mrkdwn"], false);
        let card = &Chat::Teams.message(text)["attachments"][0]["content"];
        assert_eq!(card["body"][0]["inlines"][0], json!({"type": "TextRun", "text": text}));
        assert_eq!(Chat::Google.message(text)["text"], "```\n_A_ \u{2039}!channel> ''' &\n```");
    }
}
