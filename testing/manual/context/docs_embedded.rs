use ibkit::WcStatus;
