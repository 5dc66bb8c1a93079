use std::fs::File;
use std::os::unix::fs::FileExt;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let fabric = ib_soft::Fabric::private()?;
    let page = fabric.channel()?.allocate(4096)?;
    let buffer = fabric.device().open()?.create_pd()?.buffer(1)?;
    let (file, offset) = fabric.backing(&page).unwrap();

    let borrowed: &[u8] = &buffer;
    let after = offset as u64 + (borrowed.as_ptr().addr() - page.start().addr().get()) as u64;
    File::from(file.try_clone_to_owned()?).write_at(&[7], after)?;
    assert_eq!(borrowed, [0]);
    Ok(())
}
