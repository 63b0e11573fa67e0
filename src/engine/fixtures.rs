//! Queries and answers for the engine's tests.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Answer, Instance, Query, Selection, Status, consul};

pub fn secs(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).round() as u64)
}

pub fn consul(item: consul::Item) -> Query {
    Query::from(consul::Query { item, scope: consul::Scope::default() })
}

pub fn service(name: &str) -> Query {
    consul(consul::Item::Service { name: name.into(), select: Selection::passing(), near: None, connect: false })
}

pub fn key(path: &str) -> Query {
    consul(consul::Item::Key { path: path.into() })
}

pub fn instance(id: &str, status: Status) -> Instance {
    Instance { id: id.into(), status, ..Instance::default() }
}

pub fn listing(instances: impl IntoIterator<Item = Instance>) -> Answer {
    Answer::Instances(instances.into_iter().map(Arc::new).collect())
}
