//! `ibkit` gives the connection manager the resolver's paths.

#![cfg(feature = "soft")]

use ibkit::cm::{Lookup, Options};
use ibkit::{Devices, Result};

#[test]
fn a_lookup_has_the_path_that_the_manager_would_find() -> Result<()> {
    let (manager, address) = (Devices::embedded().manager()?, "127.0.0.1:7471");
    let resolved =
        || Ok::<_, ibkit::Error>(manager.resolve(address, &Options::new())?.route().path);
    let own = resolved()?.unwrap();
    let found = manager.lookup(address, Lookup::RouteOnly)?[0].path.unwrap();
    for path in [found, resolved()?.unwrap()] {
        assert_eq!(
            (path.sgid, path.dgid, path.dlid, path.mtu, path.pkey),
            (own.sgid, own.dgid, own.dlid, own.mtu, own.pkey)
        );
    }
    assert_eq!(manager.lookup("203.0.113.254:7471", Lookup::RouteOnly)?, []);
    Ok(())
}
