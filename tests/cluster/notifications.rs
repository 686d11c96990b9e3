//! The notification webhook.
