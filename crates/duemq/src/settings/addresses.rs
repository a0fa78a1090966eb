//! The addresses on which one protocol is served.

use std::net::SocketAddr;
use std::str::FromStr;

/// Written as `none`, or with commas between them.
#[derive(Clone, Default)]
pub struct Addresses(pub Vec<SocketAddr>);

impl FromStr for Addresses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self::default()),
            _ => text.split(',').map(|one| super::address(one.trim())).collect::<Result<_, _>>().map(Self),
        }
    }
}
