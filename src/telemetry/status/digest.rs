//! A generation's digest, for comparing replicas.

use std::sync::{Arc, LazyLock};

use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};

use crate::engine::RenderedOutput;
use crate::telemetry::redact::Redactor;
use crate::template::Output;

/// Computed when it is first asked for, which may take a while. Cheap to clone.
pub type Digest = Arc<LazyLock<String, Box<dyn FnOnce() -> String + Send>>>;

/// Of the content alone, as paths differ between replicas. A hash of a secret could be searched for, so output that
/// holds one counts as `why` would show it.
pub fn digest(outputs: Vec<RenderedOutput>) -> Digest {
    let keep = |it: RenderedOutput| (it.output.secret.then_some((it.spec, it.answers)), it.output);
    let outputs: Vec<_> = outputs.into_iter().map(keep).collect();
    Arc::new(LazyLock::new(Box::new(move || {
        let mut hash = Sha256::new();
        let mut add = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_be_bytes());
            hash.update(bytes);
        };
        for (secret, output) in &outputs {
            match secret.as_ref().map(|(spec, answers)| Redactor::new(&[spec], answers.iter())) {
                None => contents(output).for_each(&mut add),
                Some(redactor) => {
                    let texts = contents(output).map(String::from_utf8_lossy);
                    let mut lines: Vec<_> = texts
                        .flat_map(|text| text.lines().map(|line| redactor.redact(line)).collect::<Vec<_>>())
                        .collect();
                    // Nor does the number of a secret's lines count.
                    lines.dedup();
                    lines.iter().for_each(|line| add(line.as_bytes()));
                }
            }
        }
        HEXLOWER.encode(&hash.finalize()[..8])
    })))
}

fn contents(output: &Output) -> impl Iterator<Item = &[u8]> {
    let items = output.items.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]);
    [&*output.bytes].into_iter().chain(items).chain(output.side_files.iter().map(|file| &*file.bytes))
}
