//! ring, and the ECDSA that Go accepts and ring lacks: the curve P-521, and SHA-512 on the others.

use std::fmt;
use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::pkcs8::DecodePrivateKey;
use rustls::SignatureScheme::ECDSA_NISTP521_SHA512;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    alg_id,
};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// Given a public key, a hash and a signature, whether they fit.
macro_rules! on_curve {
    ($curve:ident) => {
        |key, hash, signature| {
            let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)?;
            key.verify_prehash(hash, &$curve::ecdsa::Signature::from_der(signature)?)
        }
    };
}

#[derive(Debug)]
struct Ecdsa(Curve, Hash);
type Curve = (AlgorithmIdentifier, fn(&[u8], &[u8], &[u8]) -> Result<(), p521::ecdsa::Error>);
type Hash = (AlgorithmIdentifier, fn(&[u8]) -> Vec<u8>);

const P256: Curve = (alg_id::ECDSA_P256, on_curve!(p256));
const P384: Curve = (alg_id::ECDSA_P384, on_curve!(p384));
const P521: Curve = (alg_id::ECDSA_P521, on_curve!(p521));
const SHA256: Hash = (alg_id::ECDSA_SHA256, |message| Sha256::digest(message).to_vec());
const SHA384: Hash = (alg_id::ECDSA_SHA384, |message| Sha384::digest(message).to_vec());
const SHA512: Hash = (alg_id::ECDSA_SHA512, |message| Sha512::digest(message).to_vec());

/// The first three are for SHA-512, where TLS 1.3 takes the first alone.
static EXTRA: [Algorithm; 5] =
    [&Ecdsa(P521, SHA512), &Ecdsa(P384, SHA512), &Ecdsa(P256, SHA512), &Ecdsa(P521, SHA384), &Ecdsa(P521, SHA256)];

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let Self((_, verify), (_, hash)) = self;
        verify(key, &hash(message), signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.0
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1.0
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and needs only a C compiler")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: std::sync::LazyLock<Arc<CryptoProvider>> = std::sync::LazyLock::new(|| {
        let mut provider = rustls::crypto::ring::default_provider();
        let WebPkiSupportedAlgorithms { all, mapping } = &mut provider.signature_verification_algorithms;
        *all = [*all, &EXTRA].concat().leak();
        *mapping = [*mapping, &[(ECDSA_NISTP521_SHA512, &EXTRA[..3])]].concat().leak();
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// For RSA of 2048 to 4096 bits, P-256, P-384, P-521 or Ed25519.
pub fn signing_key(key: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let p521 = match key {
        PrivateKeyDer::Pkcs8(key) => p521::SecretKey::from_pkcs8_der(key.secret_pkcs8_der()).ok(),
        PrivateKeyDer::Sec1(key) => p521::SecretKey::from_sec1_der(key.secret_sec1_der()).ok(),
        _ => None,
    };
    match p521 {
        Some(key) => Some(Arc::new(P521Key(key.into()))),
        None => rustls::crypto::ring::sign::any_supported_type(key).ok(),
    }
}

#[derive(Clone)]
struct P521Key(p521::ecdsa::SigningKey);

impl fmt::Debug for P521Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("P521Key(..)")
    }
}

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&ECDSA_NISTP521_SHA512).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Result<p521::ecdsa::DerSignature, _> = self.0.try_sign(message);
        Ok(signature.map_err(|_| rustls::Error::General("signing failed".to_owned()))?.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        ECDSA_NISTP521_SHA512
    }
}
