//! A generation's digest, for comparing replicas.

use std::sync::{Arc, LazyLock};

use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};

use crate::engine::{Answers, RenderedOutput};
use crate::telemetry::redact::masked;
use crate::template::{Host, Output};

/// Computed when it is first asked for, which may take a while. Cheap to clone.
pub type Digest = Arc<LazyLock<String, Box<dyn FnOnce() -> String + Send>>>;

/// Of the content alone, as paths differ between replicas. A hash of a secret could be searched for, so output that
/// holds one counts in its masked form.
pub fn digest(mut outputs: Vec<RenderedOutput>, host: Arc<Host>) -> Digest {
    // The rest only serves to mask a secret.
    for public in outputs.iter_mut().filter(|it| it.output.is_public()) {
        public.answers = Answers::default();
        public.output.vars = None;
    }
    Arc::new(LazyLock::new(Box::new(move || {
        let mut hash = Sha256::new();
        for output in outputs.iter().map(|it| masked(it, &host).unwrap_or_default()) {
            for bytes in contents(&output) {
                hash.update((bytes.len() as u64).to_be_bytes());
                hash.update(bytes);
            }
        }
        HEXLOWER.encode(&hash.finalize()[..8])
    })))
}

fn contents(output: &Output) -> impl Iterator<Item = &[u8]> {
    let items = output.items.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]);
    [&*output.bytes].into_iter().chain(items).chain(output.side_files.iter().map(|file| &*file.bytes))
}
