//! envconsul's `prefix`, `service` and `secret` blocks.

use super::ConfigRequest;
use crate::config::mapping::{self, Format, Keys, Mapping, SERVICE_FIELDS, Service};
use crate::config::section::Section;

const SERVICE_FORMAT_KEYS: [&str; SERVICE_FIELDS.len()] =
    ["format_id", "format_name", "format_address", "format_tag", "format_port"];

/// What the blocks amount to. With `is_placed`, a `template` block says what becomes of the variables.
pub fn read(top: &Section, request: &ConfigRequest, is_placed: bool) -> Mapping {
    let mapping = Mapping {
        prefixes: top.blocks("prefix", |block| keys(block, request, false)),
        services: top.blocks("service", service),
        secrets: top.blocks("secret", |block| keys(block, request, true)),
        // An env file can't hold a name such as `web/port`.
        sanitize: top.switch("sanitize").unwrap_or(is_placed),
        upcase: top.switch("upcase").unwrap_or(false),
        written_as: None,
    };
    if mapping.is_empty() {
        ["sanitize", "upcase"].into_iter().for_each(|key| top.unused(key, "there is no prefix, service or secret"));
    }
    mapping
}

fn keys(block: &Section, request: &ConfigRequest, is_secret: bool) -> Option<Keys> {
    let format = block.parsed("format", Format::of_key);
    let mut selected = block.blocks("key", |key| {
        let format = key.parsed("format", Format::of_key);
        if !key.has("name") {
            key.refuse_block("a key block needs a name");
        }
        Some((key.text("name")?, format))
    });
    if !is_secret || format.is_some() {
        block.unused("key", "key blocks apply only in a secret block that has no format");
        selected.clear();
    }
    let named_by_path = !block.switch("no_prefix").unwrap_or(!is_secret);
    if !block.has("path") {
        block.warn_block("this block has no effect: it has no path");
    }
    block.parsed("path", |path| {
        let path = Format::fill_path(path, &request.env)?;
        let query = if is_secret { mapping::secret_query(&path) } else { mapping::prefix_query(&path) }?;
        Ok(Keys { query, name_prefix: named_by_path.then_some(path), format, selected })
    })
}

fn service(block: &Section) -> Option<Service> {
    let formats = SERVICE_FORMAT_KEYS.map(|key| block.parsed(key, Format::of_service));
    if !block.has("query") {
        block.refuse_block("a service block needs a query");
    }
    Some(Service { query: block.parsed("query", mapping::service_query)?, formats })
}
