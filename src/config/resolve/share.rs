//! Where replicas share their reads: `share`, or consul-template's `deduplicate` block.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::config::section::Section;
use crate::config::{Config, Delivery, LockPlace, TemplateSource, words};

const USUAL_PREFIX: &str = "consul-template/dedup";

pub fn read(top: &Section, config: &Config) -> Option<LockPlace> {
    let (own, older) =
        (top.parsed("share", words::lock_place), top.block("deduplicate", |block| deduplicate(block, config)));
    if !config.once && config.data.is_none() && config.delivery == Delivery::Write {
        return own.or(older);
    }
    for (key, _) in [("share", own), ("deduplicate", older)].into_iter().filter(|(_, place)| place.is_some()) {
        top.unused(key, "each instance reads for itself when it renders once, dry or from a data file");
    }
    None
}

fn deduplicate(block: &Section, config: &Config) -> Option<LockPlace> {
    let place = |prefix: &str| {
        let prefix = Some(prefix.trim().trim_matches('/')).filter(|prefix| !prefix.is_empty()).unwrap_or(USUAL_PREFIX);
        words::lock_place(&format!("consul:{prefix}/becalm/{}", fleet_name(config)))
    };
    let given = block.parsed("prefix", place);
    for key in ["ttl", "max_stale", "block_query_wait"] {
        block.duration(key);
        block.unused(key, "becalm's own timers decide when shared data is stale");
    }
    given.or_else(|| place("").ok()).filter(|_| block.switch("enabled").unwrap_or(block.has_any()))
}

/// Unrelated fleets may have the same prefix, and each needs a reader. A template's folder may differ from host to host.
fn fleet_name(config: &Config) -> String {
    let mut hash = Sha256::new();
    for template in &config.templates {
        match &template.source {
            TemplateSource::File(path) => hash.update(path.file_name().unwrap_or_default().as_encoded_bytes()),
            TemplateSource::Inline { text, .. } => hash.update(text.as_bytes()),
            TemplateSource::Mapping(_) => {}
        }
        hash.update([0]);
    }
    HEXLOWER.encode(&hash.finalize()[..8])
}
