//! Checksums, password hashes and AES.

use aes::Aes256;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use crate::template::go::lang::key_cache::{Pair, digest};
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Value};
use crate::template::go::lib::codec::base64::{self, STANDARD};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_sha1sum", 1, |_, args| Ok(HEXLOWER.encode(&Sha1::digest(&**args.str(0)?)).into())),
    Function::new("sprig_sha256sum", 1, |_, args| Ok(HEXLOWER.encode(&Sha256::digest(&**args.str(0)?)).into())),
    Function::new("sprig_sha512sum", 1, |_, args| Ok(HEXLOWER.encode(&Sha512::digest(&**args.str(0)?)).into())),
    Function::new("sprig_adler32sum", 1, |_, args| Ok(adler32(args.str(0)?).to_string().into())),
    Function::new("sprig_bcrypt", 1, |context, args| Ok(hash_password(context, args.str(0)?)?.into())),
    Function::new("sprig_htpasswd", 2, htpasswd),
    Function::new("sprig_derivePassword", 5, derive_password),
    Function::new("sprig_encryptAES", 2, encrypt),
    Function::new("sprig_decryptAES", 2, decrypt),
];

/// These two are slow by design. Their charges allow a render some 500 and 50 calls.
const STEPS_FOR_BCRYPT: usize = 100_000;
const STEPS_FOR_SCRYPT: usize = 1_000_000;
const BLOCK: usize = 16;

fn adler32(bytes: &[u8]) -> u32 {
    const PRIME: u32 = 65_521;
    let step = |(low, high): (u32, u32), byte: &u8| {
        let low = (low + u32::from(*byte)) % PRIME;
        (low, (high + low) % PRIME)
    };
    let (low, high) = bytes.iter().fold((1, 0), step);
    high << 16 | low
}

fn hash_password(context: &mut Context, password: &[u8]) -> Result<String> {
    if password.len() > 72 {
        return Err(GoFault::new("the password is longer than 72 bytes"));
    }
    context.spend(STEPS_FOR_BCRYPT)?;
    let salt = context.rng().u128(..).to_le_bytes();
    remembered(context, &[password, &salt], || {
        let hash =
            bcrypt::hash_with_salt(password, 10, salt).map_err(|_| GoFault::new("the password can't be hashed"))?;
        Ok(hash.format_for_version(bcrypt::Version::TwoA))
    })
}

/// What `hash` makes of `inputs`, from the last render if that made it too.
fn remembered(context: &mut Context, inputs: &[&[u8]], hash: impl FnOnce() -> Result<String>) -> Result<String> {
    let make = || hash().map(|key| Pair { certificate: String::new(), key, stale_at: None });
    Ok(context.keys().get(digest(inputs.iter().copied()), 0, make)?.key)
}

fn htpasswd(context: &mut Context, args: Args) -> Result<Value> {
    let (user, password) = (args.str(0)?, args.str(1)?);
    if user.contains(&b':') {
        return Ok([b"invalid username: ", &**user].concat().into());
    }
    Ok([user, &b":"[..], hash_password(context, password)?.as_bytes()].concat().into())
}

fn sign(key: &[u8], parts: &[&[u8]]) -> Result<[u8; 32]> {
    let mac = Hmac::<Sha256>::new_from_slice(key).map_err(|_| GoFault::new("the key can't be used"))?;
    Ok(parts.iter().fold(mac, |mac, part| mac.chain_update(part)).finalize().into_bytes().into())
}

/// The patterns of the Master Password algorithm, in its order.
fn password_patterns(kind: &[u8]) -> Option<Vec<String>> {
    const LONG: [[&str; 3]; 7] = [
        ["Cvcv", "Cvcv", "Cvcv"],
        ["Cvcc", "Cvcv", "Cvcv"],
        ["Cvcv", "Cvcc", "Cvcv"],
        ["Cvcv", "Cvcv", "Cvcc"],
        ["Cvcc", "Cvcc", "Cvcv"],
        ["Cvcv", "Cvcc", "Cvcc"],
        ["Cvcc", "Cvcv", "Cvcc"],
    ];
    let with_digit = |[a, b, c]: [&str; 3]| [format!("{a}no{b}{c}"), format!("{a}{b}no{c}"), format!("{a}{b}{c}no")];
    let patterns = match kind {
        b"long" => return Some(LONG.into_iter().flat_map(with_digit).collect()),
        b"maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        b"medium" => "CvcnoCvc CvcCvcno",
        b"short" => "Cvcn",
        b"basic" => "aaanaaan aannaaan aaannaaa",
        b"pin" => "nnnn",
        _ => return None,
    };
    Some(patterns.split(' ').map(str::to_owned).collect())
}

fn password_letter(class: u8, choice: u8) -> u8 {
    const ANY: &[u8] = b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()";
    let letters: &[u8] = match class {
        b'v' => &ANY[5..10],
        b'C' => &ANY[10..31],
        b'c' => &ANY[31..52],
        b'a' => &ANY[..52],
        b'n' => &ANY[52..62],
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => ANY,
    };
    letters[usize::from(choice) % letters.len()]
}

fn derive_password(context: &mut Context, args: Args) -> Result<Value> {
    let scoped = |name: &[u8]| [b"com.lyndir.masterpassword", &(name.len() as u32).to_be_bytes()[..], name].concat();
    let counter = u32::try_from(args.int(0)?).map_err(|_| args.wrong(0, "a counter from 0 to 4294967295"))?;
    let (kind, password, user, site) = (args.str(1)?, args.str(2)?, args.str(3)?, args.str(4)?);
    let Some(patterns) = password_patterns(kind) else {
        return Ok([b"cannot find password template ", &**kind].concat().into());
    };
    context.spend(STEPS_FOR_SCRYPT)?;
    let derive = || {
        let mut key = [0; 64];
        let costs = scrypt::Params::new(15, 8, 2).ok();
        let derived = costs.and_then(|costs| scrypt::scrypt(password, &scoped(user), &costs, &mut key).ok());
        derived.ok_or_else(|| GoFault::new("no key can be derived"))?;
        let [first, choices @ ..] = sign(&key, &[&scoped(site), &counter.to_be_bytes()])?;
        let pattern = &patterns[usize::from(first) % patterns.len()];
        Ok(pattern.bytes().zip(choices).map(|(class, choice)| char::from(password_letter(class, choice))).collect())
    };
    remembered(context, &[kind, password, user, site, &counter.to_be_bytes()], derive).map(Value::from)
}

/// The password itself, cut or padded with zeros.
fn aes_key(password: &[u8]) -> [u8; 32] {
    std::array::from_fn(|index| password.get(index).copied().unwrap_or(0))
}

fn encrypt(context: &mut Context, args: Args) -> Result<Value> {
    let (key, text) = (aes_key(args.str(0)?), args.str(1)?);
    if text.is_empty() {
        return Ok(Value::EMPTY);
    }
    // The random numbers repeat at each render. Signing makes an IV that only the key can predict, and that no two texts share.
    let signed = sign(&key, &[&context.rng().u64(..).to_le_bytes(), text])?;
    let iv: [u8; BLOCK] = std::array::from_fn(|index| signed[index]);
    let encrypted = cbc::Encryptor::<Aes256>::new(&key.into(), &iv.into()).encrypt_padded_vec::<Pkcs7>(text);
    Ok(base64::encode(&[&iv, &encrypted[..]].concat(), &STANDARD)?.into())
}

fn decrypt(_: &mut Context, args: Args) -> Result<Value> {
    let key = aes_key(args.str(0)?);
    if args.str(1)?.is_empty() {
        return Ok(Value::EMPTY);
    }
    let text = base64::decode(args.str(1)?, &STANDARD)?.split_first_chunk::<BLOCK>().and_then(|(iv, encrypted)| {
        cbc::Decryptor::<Aes256>::new(&key.into(), &(*iv).into()).decrypt_padded_vec::<Pkcs7>(encrypted).ok()
    });
    text.map(Value::from).ok_or_else(|| GoFault::new("the password is wrong, or the text is not from encryptAES"))
}
