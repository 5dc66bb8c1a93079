//! Finding a node by its name.

use super::{Client, Result};
use crate::{Name, NodeRecord, Record};

impl Client {
    /// The nodes called `name`, a record for each port with a LID. There may be none.
    ///
    /// Those whose whole description is `name` come alone. Failing that, it fetches all nodes and
    /// compares the description's first word, which is the host in `node7 mlx5_0`, without regard to
    /// case. `node7` also finds `node7.example.org`.
    ///
    /// # Errors
    ///
    /// As [`get_table`](Self::get_table).
    pub fn nodes_named(&self, name: &Name) -> Result<Vec<NodeRecord>> {
        let mut nodes = self.get_table(&NodeRecord::query().node_desc(*name))?;
        if nodes.is_empty() {
            nodes = self.get_table(&NodeRecord::query())?;
            nodes.retain(|node| is_on_host(node.node_desc.as_bytes(), name.as_bytes()));
        }
        Ok(nodes)
    }
}

fn is_on_host(description: &[u8], host: &[u8]) -> bool {
    description.split_at_checked(host.len()).is_some_and(|(start, rest)| {
        !host.is_empty()
            && start.eq_ignore_ascii_case(host)
            && matches!(rest, [] | [b' ' | b'.', ..])
    })
}

#[cfg(test)]
mod tests {
    use super::is_on_host;

    #[test]
    fn a_host_is_a_whole_word() {
        let descriptions = [
            "node7",
            "Node7 HCA-1",
            "node7.example.org mlx5_0",
            "node70 mlx5_0",
            "node7-b",
            "node",
        ];
        let matches = descriptions.map(|it| is_on_host(it.as_bytes(), b"node7"));
        assert_eq!(matches, [true, true, true, false, false, false]);
        assert!(!is_on_host(b" mlx5_0", b""));
    }
}
