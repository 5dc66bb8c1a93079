use ibkit::WcStatus;
use ibkit::soft::Fabric;
