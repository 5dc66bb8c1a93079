fn given(connection: ibkit::Connection) -> ibkit::Result<()> {
    Ok(())
}
