//! Base64 as Go reads it: line breaks are skipped, and bits left over may be set.

use std::sync::LazyLock;

use data_encoding::{BASE64, BASE64URL, Encoding};

use crate::template::functions::lenient;
use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::{GoFault, Result, Str};

pub static STANDARD: LazyLock<Encoding> = LazyLock::new(|| lenient(BASE64, "\r\n"));
pub static URL_SAFE: LazyLock<Encoding> = LazyLock::new(|| lenient(BASE64URL, "\r\n"));

pub fn encode(bytes: &[u8], encoding: &Encoding) -> Result<Str> {
    check_bytes(bytes.len() / 3 * 4)?;
    Ok(encoding.encode(bytes).into())
}

pub fn decode(text: &[u8], encoding: &Encoding) -> Result<Str> {
    let invalid = || GoFault::new("this is not base64");
    // The crate would take several padded texts in a row.
    if text.iter().skip_while(|byte| **byte != b'=').any(|byte| !b"=\r\n".contains(byte)) {
        return Err(invalid().detail("there is more after the padding"));
    }
    encoding.decode(text).map(Str::from).map_err(|error| invalid().detail(error))
}
