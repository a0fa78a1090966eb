//! Declaring and deleting exchanges.

use duemq_core::exchanges::{self, ExchangeRequest};
use duemq_core::{Caller, Core};
use duemq_sections::Item;

use super::failure;
use super::request::{Fields, Response, Result, check_unreserved};

pub(super) fn put(core: &mut Core, caller: &Caller, name: &[u8], body: Item) -> Result {
    let fields = Fields::of(body, &["type", "durable", "auto_delete", "internal", "arguments"])?;
    let exists = !name.is_empty() && core.access(caller).find_exchange(name).is_ok();
    if !exists {
        check_unreserved(name)?;
    }
    let arguments = fields.arguments()?;
    let request = ExchangeRequest {
        name,
        type_name: fields.text("type")?.unwrap_or(b"direct"),
        durable: fields.flag("durable", true)?,
        auto_delete: fields.flag("auto_delete", false)?,
        internal: fields.flag("internal", false)?,
        arguments: arguments.as_table(),
    };
    exchanges::declare(core, caller, request).map_err(|refusal| failure(if exists { 409 } else { 400 }, refusal))?;
    Ok(Response::empty())
}

pub(super) fn delete(core: &mut Core, caller: &Caller, name: &[u8]) -> Result {
    check_unreserved(name)?;
    exchanges::delete(core, caller, name, false).map_err(|refusal| failure(400, refusal))?;
    Ok(Response::empty())
}
