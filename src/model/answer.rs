//! What a source says about a query.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Instance, LocalText, Query, Secrecy, consul, nomad, vault};

/// The answers that templates see at one moment. An entry mostly keeps its index from one moment to the next.
pub type Snapshot = indexmap::IndexMap<Query, Answer, foldhash::fast::RandomState>;

/// The data for a query. Cheap to clone, and equal whenever the data is, so it holds no index of the server's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The server is sure that there is no such thing. A list with nothing in it is an empty list instead.
    Absent,
    Instances(Arc<[Arc<Instance>]>),
    Services(Arc<[Listed]>),
    Nodes(Arc<[Arc<consul::Node>]>),
    Text(#[serde(with = "super::binary")] Bytes),
    Local(Arc<LocalText>),
    Pairs(Arc<[Pair]>),
    Document(Arc<serde_json::Value>),
    Variable(Arc<nomad::Variable>),
    Variables(Arc<[nomad::Variable]>),
    Secret(Arc<vault::Secret>),
    Names(Arc<[String]>),
}

impl Answer {
    pub fn local(bytes: impl Into<Bytes>, secrecy: Secrecy) -> Self {
        Self::Local(Arc::new(LocalText::new(bytes, secrecy)))
    }

    /// Who may see this answer to `query`.
    pub fn secrecy(&self, query: &Query) -> Secrecy {
        match self {
            Self::Local(text) => text.secrecy,
            _ if query.is_secret() => Secrecy::Secret,
            _ => Secrecy::Public,
        }
    }

    pub fn relays_secret(&self) -> bool {
        matches!(self, Self::Local(text) if text.relays_secret)
    }

    /// Like `==`, but immediate for a copy.
    pub fn is_same(&self, other: &Self) -> bool {
        self.shares_data_with(other) || self == other
    }

    /// Known only for the kinds that are often large.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Instances(own), Self::Instances(other)) => Arc::ptr_eq(own, other),
            (Self::Services(own), Self::Services(other)) => Arc::ptr_eq(own, other),
            (Self::Pairs(own), Self::Pairs(other)) => Arc::ptr_eq(own, other),
            (Self::Text(own), Self::Text(other)) => std::ptr::eq(&**own, &**other),
            _ => false,
        }
    }

    /// In bytes. It costs no more than a look at each item.
    pub fn rough_size(&self) -> usize {
        const ITEM: usize = 200;
        match self {
            Self::Absent => 0,
            Self::Instances(list) => list.len() * size_of::<Instance>(),
            Self::Services(list) => list.len() * ITEM,
            Self::Nodes(list) => list.len() * ITEM,
            Self::Variables(list) => list.len() * ITEM,
            Self::Names(list) => list.len() * ITEM,
            Self::Text(bytes) => bytes.len(),
            Self::Local(text) => text.bytes.len(),
            Self::Pairs(list) => list.iter().map(|pair| ITEM + pair.value.len()).sum(),
            Self::Variable(variable) => variable.items.iter().map(|(_, value)| ITEM + value.len()).sum(),
            Self::Document(document) => json_size(document),
            Self::Secret(secret) => secret.data.values().map(json_size).sum(),
        }
    }

    /// Whether this is what a server that had lost its data would say.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Instances(list) => list.is_empty(),
            // Consul always lists itself.
            Self::Services(list) => list.iter().all(|service| service.name == "consul"),
            Self::Nodes(list) => list.is_empty(),
            Self::Pairs(list) => list.is_empty(),
            Self::Variables(list) => list.is_empty(),
            Self::Names(list) => list.is_empty(),
            Self::Text(_) | Self::Local(_) | Self::Document(_) | Self::Variable(_) | Self::Secret(_) => false,
        }
    }
}

fn json_size(value: &serde_json::Value) -> usize {
    let inner = match value {
        serde_json::Value::String(text) => text.len(),
        serde_json::Value::Array(items) => items.iter().map(json_size).sum(),
        serde_json::Value::Object(fields) => fields.values().map(json_size).sum(),
        _ => 0,
    };
    size_of_val(value) + inner
}

/// A service in a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    /// Those of all its instances, sorted.
    pub tags: Vec<String>,
}

/// A Consul key. A path that ends in a slash is a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pair {
    /// From the root of the store.
    pub path: String,
    #[serde(with = "super::binary")]
    pub value: Bytes,
    pub flags: u64,
    pub create_index: u64,
    pub modify_index: u64,
    pub lock_index: u64,
    pub session: String,
}

/// News of one watch. A cause is logged, so it holds no secret, and it stays the same while the fault does.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Answer(Answer),
    /// The first answer after the server lost its leader or its index went back. For a while, it and the server's
    /// other answers are not believed if they turn empty.
    AfterUpset(Answer),
    /// The last answer is a lease or a certificate that ends after this long. Sent right after such an answer, after
    /// each renewal, and after a suspend of the host.
    Expires(std::time::Duration),
    /// What an earlier run left that can stand in, if the query is refused and a template goes on without it.
    Spare(Answer),
    /// The server is there, but won't answer this query. The last answer stands.
    Refused(String),
    /// Like `Refused`, where no right and no change in the data could help. It ends a run that renders once.
    Invalid(String),
    /// The server gives no answer that can be used. The last answer stands, and damping's timers stop.
    Unreachable(String),
    /// The retries that the config allows are used up, so becalm ends.
    GaveUp(String),
}
