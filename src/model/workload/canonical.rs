//! Writes a pod template in one form, however its writers spell it.
//!
//! The API server stores a custom resource as it is sent. Argo Rollouts writes its object back through Go
//! types, which adds `resources: {}`, drops zero values and turns `0.5` into `500m`. The next apply undoes
//! that. Neither is a deploy.

use serde_json::Value;

const QUANTITY_MAPS: [&str; 3] = ["limits", "requests", "overhead"];
const QUANTITY_FIELDS: [&str; 2] = ["sizeLimit", "divisor"];

/// `value` without its zero values, and with each quantity as a number. It is null if nothing is left.
pub fn canonical(value: &Value) -> Value {
    rewrite(value, false)
}

fn rewrite(value: &Value, is_quantity: bool) -> Value {
    let rewritten = match value {
        Value::Object(fields) => {
            let rewrite_field = |(name, field): (&String, &Value)| {
                let has_quantities =
                    QUANTITY_MAPS.contains(&name.as_str()) || QUANTITY_FIELDS.contains(&name.as_str());
                (name.clone(), rewrite(field, is_quantity || has_quantities))
            };
            Value::Object(fields.iter().map(rewrite_field).filter(|(_, field)| !field.is_null()).collect())
        }
        Value::Array(items) => items.iter().map(|item| rewrite(item, false)).collect(),
        Value::String(text) if is_quantity => {
            parse_quantity(text).map_or_else(|| value.clone(), in_thousandths)
        }
        Value::Number(number) if is_quantity => in_thousandths(number.as_f64().unwrap_or_default()),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => value.clone(),
    };
    let is_zero = match &rewritten {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    };
    if is_zero { Value::Null } else { rewritten }
}

/// Kubernetes keeps no finer part of a pod's resources.
fn in_thousandths(quantity: f64) -> Value {
    (quantity * 1000.0).round().into()
}

fn parse_quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[number.len()..];
    let power_of =
        |letter: &str| (1..).zip(["K", "M", "G", "T", "P", "E"]).find(|(_, known)| *known == letter);
    let factor = match (suffix, suffix.strip_suffix('i')) {
        ("", _) => 1.0,
        ("m", _) => 0.001,
        ("k", _) => 1000.0,
        (_, Some(letter)) => 1024_f64.powi(power_of(letter)?.0),
        (letter, None) => 1000_f64.powi(power_of(letter)?.0),
    };
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_argo_rollouts_writes_back_is_the_same_template() {
        let applied = json!({"nodeSelector": {}, "tolerations": [], "hostNetwork": false, "containers": [
            {"name": "a", "env": [{"name": "E", "value": ""}], "readinessProbe": {"initialDelaySeconds": 0, "periodSeconds": 1}},
            {"name": "b", "resources": {"limits": {"cpu": 1, "memory": "1024Mi"}, "requests": {"cpu": "0.5", "memory": "1e3"}}},
        ]});
        let written_back = |cpu: &str| {
            json!({"containers": [
                {"name": "a", "env": [{"name": "E"}], "readinessProbe": {"periodSeconds": 1}, "resources": {}},
                {"name": "b", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": cpu, "memory": "1k"}}},
            ]})
        };
        assert_eq!(canonical(&applied), canonical(&written_back("500m")));
        assert_ne!(canonical(&applied), canonical(&written_back("501m")));
    }
}
