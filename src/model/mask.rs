//! Answers with stand-ins for their secrets.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Answer;

pub const STAND_IN: &str = "********";

/// For an answer that is not public. It keeps its shape, so that templates still render.
pub fn mask(answer: &mut Answer) {
    match answer {
        Answer::Variable(variable) => {
            Arc::make_mut(variable).items = variable.items.iter().map(|(name, _)| (name, STAND_IN)).collect();
        }
        Answer::Secret(secret) => {
            let secret = Arc::make_mut(secret);
            let fields = secret.data.iter_mut().filter(|(name, _)| !secret.versioned || *name != "metadata");
            fields.map(|(_, value)| value).for_each(mask_value);
            secret.auth.iter_mut().chain(&mut secret.wrap_info).flat_map(Map::values_mut).for_each(mask_value);
            secret.request_id.clear();
            // A warning may quote what was written.
            secret.warnings.clear();
            if !secret.lease_id.is_empty() {
                STAND_IN.clone_into(&mut secret.lease_id);
            }
        }
        Answer::Local(text) => Arc::make_mut(text).bytes = STAND_IN.into(),
        // A Connect certificate, of which only the key is not public.
        Answer::Document(document) => {
            let fields = Arc::make_mut(document).as_object_mut().into_iter().flatten();
            fields.filter(|(name, _)| name.contains("PrivateKey")).for_each(|(_, value)| mask_value(value));
        }
        _ => {}
    }
}

fn mask_value(value: &mut Value) {
    match value {
        Value::Null => {}
        Value::Bool(_) => *value = false.into(),
        Value::Number(_) => *value = 0.into(),
        Value::String(_) => *value = STAND_IN.into(),
        Value::Array(items) => items.iter_mut().for_each(mask_value),
        Value::Object(fields) => fields.values_mut().for_each(mask_value),
    }
}
