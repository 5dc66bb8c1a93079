//! A node on the command line.

use std::str::FromStr;

use anyhow::{Result, ensure};
use ibkit::Lid;
use ibkit::sa::{Client, Name, NodeRecord, Record};

/// One port by its LID, or all the ports of the nodes with a name.
#[derive(Clone, Copy, Debug)]
pub(super) enum Node {
    Lid(Lid),
    Named(Name),
}

/// A lookup has found nothing. It says what.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NothingFound(pub(super) String);

impl FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_number =
            text.bytes().all(|it| it.is_ascii_digit()) || text.to_lowercase().starts_with("0x");
        match text.parse() {
            Err(_) if !is_number => Ok(Self::Named(text.parse()?)),
            lid => Ok(Self::Lid(lid?)),
        }
    }
}

impl Node {
    /// Its records. An unknown name is an error, which an unknown LID is not.
    pub(super) fn records(self, client: &Client) -> Result<Vec<NodeRecord>> {
        match self {
            Self::Lid(lid) => Ok(client.get_table(&NodeRecord::query().lid(lid))?),
            Self::Named(name) => {
                let nodes = client.nodes_named(&name)?;
                let text = || format!("no node is named {name:?}; `ibkit sa node` lists them");
                ensure!(!nodes.is_empty(), NothingFound(text()));
                Ok(nodes)
            }
        }
    }
}

/// What `ask` finds for each LID of `node`, or with no node for no LID.
pub(super) fn for_each_lid<R>(
    client: &Client,
    node: Option<Node>,
    ask: impl Fn(Option<Lid>) -> Result<Vec<R>>,
) -> Result<Vec<R>> {
    match node {
        None => ask(None),
        Some(Node::Lid(lid)) => ask(Some(lid)),
        Some(named) => {
            let tables = named.records(client)?.into_iter().map(|node| ask(Some(node.lid)));
            Ok(tables.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        }
    }
}
