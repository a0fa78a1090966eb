//! The list of nodes as an operator writes it: `1=host-a:25672,2=host-b:25672`.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::ids::NodeId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peers(pub BTreeMap<NodeId, String>);

/// Names are resolved at each connection, so only the form is checked.
pub(crate) fn check_address(address: &str) -> Result<(), String> {
    let is_host =
        |host: &str| !host.is_empty() && host.chars().all(|it| it.is_alphanumeric() || "-_.:[]%".contains(it));
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => Ok(()),
        _ => Err(format!("{address:?} is not an address; write HOST:PORT")),
    }
}

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut peers = BTreeMap::<NodeId, String>::new();
        for peer in text.trim().trim_end_matches(',').split(',') {
            let (id, address) = peer.split_once('=').ok_or_else(|| format!("{peer:?} is not ID=HOST:PORT"))?;
            let id =
                id.trim().parse().map_err(|_| format!("{id:?} is not a node id, a number up to {}", NodeId::MAX))?;
            let address = address.trim();
            check_address(address)?;
            if peers.values().any(|known| known == address) {
                return Err(format!("the address {address} is repeated; give each node its own"));
            }
            if peers.insert(id, address.into()).is_some() {
                return Err(format!("the node id {id} is repeated; give each node its own"));
            }
        }
        Ok(Self(peers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_both_ip_versions_and_spaces_are_accepted() {
        let Peers(peers) = " 1=mq-a.example:1, 2 = [::1]:2,3=10.0.0.3:3,".parse().unwrap();
        assert_eq!(Vec::from_iter(peers.values()), ["mq-a.example:1", "[::1]:2", "10.0.0.3:3"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, reason) in [
            ("1=a:1,1=b:1", "node id 1 is repeated"),
            ("1=a:1,2=a:1", "address a:1 is repeated"),
            ("a:1", "not ID=HOST:PORT"),
            ("one=a:1", "not a node id"),
            ("1=a", "write HOST:PORT"),
        ] {
            assert!(text.parse::<Peers>().unwrap_err().contains(reason), "{text}");
        }
    }
}
