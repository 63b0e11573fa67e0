//! Private keys: making them, and signing with them. They draw on the system's randomness, as no seed would be secret
//! enough.

use der::asn1::{Any, OctetStringRef, UintRef};
use der::oid::db::{rfc5912, rfc8410};
use der::pem::{self, LineEnding};
use der::{Decode, Encode};
use getrandom::SysRng;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use rsa::pkcs1::EncodeRsaPrivateKey;
use rsa::pkcs8::PrivateKeyInfoRef;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use sec1::{EcParameters, EcPrivateKey};
use x509_cert::spki::AlgorithmIdentifierRef;
use x509_cert::{AlgorithmIdentifier, SubjectPublicKeyInfo};

#[derive(Clone, Copy)]
pub enum KeyKind {
    Rsa { bits: usize },
    Dsa,
    Ecdsa,
    Ed25519,
}

impl KeyKind {
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"" | b"rsa" => Some(Self::Rsa { bits: 4096 }),
            b"dsa" => Some(Self::Dsa),
            b"ecdsa" => Some(Self::Ecdsa),
            b"ed25519" => Some(Self::Ed25519),
            _ => None,
        }
    }

    /// A new key in PEM, in the form that Sprig gives this kind.
    pub fn generate(self) -> Option<String> {
        match self {
            Self::Rsa { bits } => {
                let key = rsa::PrivateKey::new(&mut SysRng, bits).ok()?;
                to_pem("RSA PRIVATE KEY", key.to_pkcs1_der().ok()?.as_bytes())
            }
            Self::Dsa => to_pem("DSA PRIVATE KEY", &dsa_key()?),
            Self::Ecdsa => to_pem("EC PRIVATE KEY", &ecdsa_key()?),
            Self::Ed25519 => to_pem("PRIVATE KEY", &ed25519_key()?),
        }
    }
}

fn dsa_key() -> Option<Vec<u8>> {
    let group = dsa::Components::try_generate_from_rng_with_key_size(&mut SysRng, dsa::KeySize::DSA_2048_256).ok()?;
    let key = dsa::SigningKey::try_generate_from_rng_with_components(&mut SysRng, group.clone()).ok()?;
    let version = dsa::BoxedUint::zero();
    let numbers: [&dsa::BoxedUint; 6] = [&version, group.p(), group.q(), group.g(), key.verifying_key().y(), key.x()];
    let numbers = numbers.map(dsa::BoxedUint::to_be_bytes);
    numbers.iter().map(|number| UintRef::new(number).ok()).collect::<Option<Vec<_>>>()?.to_der().ok()
}

fn ecdsa_key() -> Option<Vec<u8>> {
    let wrapped =
        EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &ring::rand::SystemRandom::new()).ok()?;
    let bare = PrivateKeyInfoRef::from_der(wrapped.as_ref()).ok()?.private_key;
    let parameters = Some(EcParameters::NamedCurve(rfc5912::SECP_256_R_1));
    EcPrivateKey { parameters, ..EcPrivateKey::from_der(bare.as_bytes()).ok()? }.to_der().ok()
}

/// Any 32 bytes are a key. ring's own form adds the public half, which OpenSSL 3.0 can't read.
fn ed25519_key() -> Option<Vec<u8>> {
    let seed = OctetStringRef::new(&random::<32>()?).ok()?.to_der().ok()?;
    let algorithm = AlgorithmIdentifierRef { oid: rfc8410::ID_ED_25519, parameters: None };
    PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(&seed).ok()?).to_der().ok()
}

pub fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).ok().map(|()| bytes)
}

pub fn to_pem(label: &str, der: &[u8]) -> Option<String> {
    pem::encode_string(label, LineEnding::LF, der).ok()
}

pub struct Signer {
    pub public: SubjectPublicKeyInfo,
    pub algorithm: AlgorithmIdentifier,
    inner: Box<dyn rustls::sign::Signer>,
}

impl Signer {
    pub const KINDS: &str = "a PEM key of the kind RSA (2048 to 4096 bits), P-256, P-384 or Ed25519";

    pub fn read(pem: &[u8]) -> Option<Self> {
        let key = rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(pem).ok()?).ok()?;
        let schemes = [
            (SignatureScheme::RSA_PKCS1_SHA256, rfc5912::SHA_256_WITH_RSA_ENCRYPTION, Some(Any::null())),
            (SignatureScheme::ECDSA_NISTP256_SHA256, rfc5912::ECDSA_WITH_SHA_256, None),
            (SignatureScheme::ECDSA_NISTP384_SHA384, rfc5912::ECDSA_WITH_SHA_384, None),
            (SignatureScheme::ED25519, rfc8410::ID_ED_25519, None),
        ];
        let (inner, algorithm) = schemes.into_iter().find_map(|(scheme, oid, parameters)| {
            Some((key.choose_scheme(&[scheme])?, AlgorithmIdentifier { oid, parameters }))
        })?;
        Some(Self { public: SubjectPublicKeyInfo::from_der(&key.public_key()?).ok()?, algorithm, inner })
    }

    pub fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        self.inner.sign(message).ok()
    }
}
