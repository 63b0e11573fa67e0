//! The stored form of shared answers.
//!
//! Answers are spread over shards by a hash of their query. A shard is gzipped JSON, cut into parts that fit the store.
//! The manifest names the checksum of each, and is written last, so an update shows whole or not at all.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use data_encoding::HEXLOWER;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Answer, Query, Server};

pub const MANIFEST: &str = "manifest";
const VERSION: u64 = 1;
pub const SHARDS: u8 = 64;
/// A shard's versions take turns in this many places, so that one which is being fetched is not overwritten.
const COPIES: u8 = 3;
/// Of a shard's JSON.
pub const MOST_BYTES: usize = 64 << 20;
/// Of the objects and lists in it. Each may take some hundred bytes of memory, though it is written in two.
const MOST_VALUES: usize = 500_000;
const MOST_PARTS: usize = 2048;

/// Answers, by the text of their [`QueryKey`].
pub type Shard = BTreeMap<Box<str>, Answer>;

/// Stands for a query, whose own text may have been made from a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryKey {
    pub shard: u8,
    pub text: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Rises with every write, also from one reader to the next.
    pub sequence: u64,
    pub reader: String,
    /// The settings that decide what a query means, such as the default namespace.
    pub settings: String,
    /// Stands for the rights of the reader's Consul token. Empty without ACLs.
    #[serde(default)]
    pub consul_rights: String,
    /// How often the reader polls Nomad's checks, in milliseconds.
    #[serde(default)]
    pub nomad_poll: Option<u64>,
    /// The reader has stopped, and given back its lock.
    pub resigned: bool,
    /// The sequence at which each server was last found to have been away, or to have lost data.
    pub consul_upset: u64,
    pub nomad_upset: u64,
    pub shards: BTreeMap<u8, ShardRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRef {
    copy: u8,
    parts: usize,
    /// Of the parts together.
    pub checksum: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    data: T,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the shared data is damaged")]
    Damaged,
    #[error("the shared data has version {0}, which this becalm does not know")]
    UnknownVersion(u64),
    #[error("the shared data is larger than a reader would publish")]
    TooLarge,
}

impl QueryKey {
    pub fn of(query: &Query) -> Self {
        let hash = Sha256::digest(serde_json::to_vec(query).unwrap_or_default());
        Self { shard: hash[0] % SHARDS, text: HEXLOWER.encode(&hash[..16]).into() }
    }
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&Versioned { version: VERSION, data: self }).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let any: serde_json::Value = serde_json::from_slice(bytes).map_err(|_| FormatError::Damaged)?;
        match any["version"].as_u64() {
            Some(VERSION) => {}
            version => return Err(version.map_or(FormatError::Damaged, FormatError::UnknownVersion)),
        }
        let Versioned::<Self> { data, .. } = serde_json::from_slice(bytes).map_err(|_| FormatError::Damaged)?;
        let is_sound = |(number, shard): (&u8, &ShardRef)| *number < SHARDS && shard.parts <= MOST_PARTS;
        // A sequence that can't rise would make every later reader look dead.
        (data.shards.iter().all(is_sound) && data.sequence < 1 << 53).then_some(data).ok_or(FormatError::Damaged)
    }

    pub fn upset_mut(&mut self, server: Server) -> &mut u64 {
        if server == Server::Nomad { &mut self.nomad_upset } else { &mut self.consul_upset }
    }

    /// The servers that have had an upset since the manifest with this sequence.
    pub fn upsets_since(&self, sequence: u64) -> impl Iterator<Item = Server> {
        let upsets = [(Server::Consul, self.consul_upset), (Server::Nomad, self.nomad_upset)];
        upsets.into_iter().filter(move |(_, at)| *at > sequence).map(|(server, _)| server)
    }
}

impl ShardRef {
    /// For an encoded shard that takes the place of `before`, in parts of up to `part_size`.
    pub fn new(bytes: &[u8], part_size: usize, before: Option<&Self>) -> Self {
        let copy = before.map_or(0, |before| (before.copy % COPIES + 1) % COPIES);
        Self { copy, parts: bytes.len().div_ceil(part_size), checksum: checksum(bytes) }
    }

    /// Where its parts are, in order.
    pub fn names(&self, shard: u8) -> impl Iterator<Item = String> + use<> {
        let copy = self.copy;
        (0..self.parts).map(move |part| format!("shard-{shard}-{copy}-{part}"))
    }

    pub fn matches(&self, bytes: &[u8]) -> bool {
        self.checksum == checksum(bytes)
    }
}

/// Gives nothing for a shard that is empty, or past the limit. Followers read its queries for themselves.
pub fn encode_shard(shard: &Shard) -> Option<Vec<u8>> {
    let json = serde_json::to_vec(shard).ok().filter(|json| !shard.is_empty() && is_within_limits(json))?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&json).and_then(|()| encoder.finish()).ok()
}

pub fn decode_shard(bytes: &[u8]) -> Result<Shard, FormatError> {
    let mut json = Vec::new();
    GzDecoder::new(bytes).take(MOST_BYTES as u64 + 1).read_to_end(&mut json).map_err(|_| FormatError::Damaged)?;
    if !is_within_limits(&json) {
        return Err(FormatError::TooLarge);
    }
    serde_json::from_slice(&json).map_err(|_| FormatError::Damaged)
}

/// Brackets within a text count too, which errs on the safe side.
fn is_within_limits(json: &[u8]) -> bool {
    json.len() <= MOST_BYTES
        && memchr::memchr2_iter(b'{', b'[', json).nth(MOST_VALUES).is_none()
        && memchr::memchr_iter(b',', json).nth(8 * MOST_VALUES).is_none()
}

fn checksum(bytes: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::consul;

    #[test]
    fn version_1_stays_readable_and_its_keys_stay_the_same() {
        let stored = br#"{"version":1,"data":{"sequence":9,"reader":"h pid 1","settings":"","resigned":false,
            "consul_upset":8,"nomad_upset":2,"shards":{"5":{"copy":2,"parts":2,"checksum":"00"}}}}"#;
        let manifest = Manifest::decode(stored).unwrap();
        assert_eq!(Vec::from_iter(manifest.shards[&5].names(5)), ["shard-5-2-0", "shard-5-2-1"]);
        assert_eq!(Vec::from_iter(manifest.upsets_since(7)), [Server::Consul]);
        assert_eq!(Manifest::decode(&manifest.encode()), Ok(manifest));
        let item = consul::Item::Key { path: "a".into() };
        let key = QueryKey::of(&Query::from(consul::Query { item, scope: consul::Scope::default() }));
        assert_eq!((key.shard, &*key.text), (35, "a33e1aa58fd0070607e57f98d1b18643"));
    }

    #[test]
    fn a_small_shard_that_would_unfold_to_a_huge_one_is_refused() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        write!(encoder, r#"{{"a":{{"pairs":[{}{{}}]}}}}"#, "{},".repeat(MOST_VALUES)).unwrap();
        assert_eq!(decode_shard(&encoder.finish().unwrap()), Err(FormatError::TooLarge));
    }

    #[test]
    fn another_version_is_told_from_damage() {
        assert_eq!(Manifest::decode(br#"{"version":2,"other":[]}"#), Err(FormatError::UnknownVersion(2)));
        let endless = Manifest { sequence: u64::MAX, ..Manifest::default() }.encode();
        for bytes in [&b""[..], b"[]", b"{}", br#"{"version":1}"#, &endless] {
            assert_eq!(Manifest::decode(bytes), Err(FormatError::Damaged));
        }
    }

    #[test]
    fn a_shard_survives_the_round_trip_and_any_change_to_it_is_noticed() {
        let shard = Shard::from([("a".into(), Answer::Text(vec![0xff; 9000].into())), ("b".into(), Answer::Absent)]);
        let bytes = encode_shard(&shard).unwrap();
        let stored = ShardRef::new(&bytes, 10, None);
        assert!(bytes.len() < 900 && stored.matches(&bytes) && stored.parts * 10 >= bytes.len());
        assert_eq!(decode_shard(&bytes), Ok(shard));
        for length in 0..bytes.len() {
            assert!(!stored.matches(&bytes[..length]) && decode_shard(&bytes[..length]).is_err());
        }
    }

    #[test]
    fn a_new_version_of_a_shard_leaves_the_two_before_it_in_place() {
        let versions =
            std::iter::successors(Some(ShardRef::new(b"x", 1, None)), |last| Some(ShardRef::new(b"x", 1, Some(last))));
        assert_eq!(Vec::from_iter(versions.take(4).map(|version| version.copy)), [0, 1, 2, 0]);
    }
}
