//! The keys and certificates that Sprig's functions make, as OpenSSL reads them.

use std::os::unix::fs::PermissionsExt;

use crate::support::becalm::Folder;
use crate::support::engine::Engine;
use crate::support::servers;

const CHAINS: &str = r#"
{{- $ips := sprig_list "10.0.0.1" "::1" }}{{ $names := sprig_list "a.example" "*.b.example" }}
{{- $ec := sprig_genPrivateKey "ecdsa" }}{{ $ed := sprig_genPrivateKey "ed25519" }}
{{- range sprig_list (sprig_genCA "ča, O=x" 20000) (sprig_genCAWithKey "ec" 2 $ec) (sprig_genCAWithKey "ed" 2 $ed) }}
{{- $leaf := sprig_genSignedCertWithKey "leaf" $ips $names 1 . (sprig_genPrivateKey "ecdsa") }}
{{- .Cert }}~{{ $leaf.Cert }}~{{ end }}
{{- $alone := sprig_genSelfSignedCertWithKey "" nil $names 30 $ec }}{{ $alone.Cert }}~{{ $alone.Cert }}"#;

fn openssl(folder: &Folder, line: &str) -> String {
    folder.program(servers::program("openssl").unwrap(), line.split(' ')).finish().expect_status(0).stdout
}

/// All that two runs have in common.
fn describe(certificate: &str) -> String {
    let folder = Folder::new();
    let text = openssl(folder.write("it", certificate), "x509 -in it -noout -text -certopt no_serial,no_validity");
    let is_random = |line: &&str| line.trim().chars().all(|c| c == ':' || c.is_ascii_hexdigit());
    let dates = openssl(&folder, "x509 -in it -noout -dates -dateopt iso_8601");
    let times: Vec<jiff::Timestamp> =
        dates.lines().map(|line| line.split_once('=').unwrap().1.parse().unwrap()).collect();
    let hours = (times[1].as_second() - times[0].as_second()) / 3600;
    format!("{hours} hours\n{}", text.lines().filter(|line| !is_random(line)).collect::<Vec<_>>().join("\n"))
}

#[test]
fn certificates_verify_and_have_the_fields_that_the_engine_gives_them() {
    let Some((engine, _)) = Engine::start().zip(servers::program("openssl")) else { return };
    let [theirs, ours] = engine.both(CHAINS).map(|text| text.split('~').map(str::to_owned).collect::<Vec<_>>());
    assert_eq!((theirs.len(), ours.len()), (8, 8));
    for (theirs, ours) in theirs.iter().zip(&ours) {
        assert_eq!(describe(ours), describe(theirs));
    }
    for chain in ours.chunks(2) {
        let folder = Folder::new();
        folder.write("ca", &chain[0]).write("leaf", &chain[1]);
        openssl(&folder, "verify -check_ss_sig -CAfile ca -verify_hostname x.b.example leaf");
    }
}

#[test]
fn each_kind_of_key_is_valid_and_written_privately() {
    let Some(_) = servers::program("openssl") else { return };
    for (kind, label, size) in [
        ("rsa", "RSA PRIVATE KEY", "4096 bit"),
        ("dsa", "DSA PRIVATE KEY", "2048 bit"),
        ("ecdsa", "EC PRIVATE KEY", "P-256"),
        ("ed25519", "PRIVATE KEY", "ED25519"),
    ] {
        let folder = Folder::new();
        folder.write("t", format!(r#"{{{{ sprig_genPrivateKey "{kind}" }}}}"#));
        folder.becalm(["render", "-t", "t:key", "--timeout", "1m"]).finish().expect_status(0);
        assert!(folder.read("key").starts_with(&format!("-----BEGIN {label}-----\n")), "{kind}");
        let text = openssl(&folder, "pkey -in key -check -noout -text");
        assert!(text.contains("Key is valid") && text.contains(size), "{kind}");
        assert_eq!(folder.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
