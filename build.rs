//! Hands `link/rare.ld` to the linker, for a release build.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=link/rare.ld");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    // GNU ld and lld read the script. Another linker may not, and the program is the same without it.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let usual_linker = variable("RUSTC_LINKER").is_empty() && !flags.contains("link");
    if variable("PROFILE") == "release" && usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/link/rare.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
