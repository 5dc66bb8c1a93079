//! `check` and `diff` read the tree that was named, or refuse.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::*;

const USER_SA: &str = "rdma/ib_user_sa.h";
const BROKEN: &str = "ib_uverbs_wc.slid: u16 in Rust, big-endian u16 in C";

fn broken() -> TempDir {
    edited("__u16 slid;", "__be16 slid;")
}

fn check(tree: impl AsRef<Path>) -> Command {
    let mut command = harness(&["check", "--headers"]);
    command.arg(tree.as_ref());
    command
}

fn diff(old: impl AsRef<Path>, new: impl AsRef<Path>, headers: &[&str]) -> Command {
    let mut command = harness(&["diff"]);
    command.args([old.as_ref(), new.as_ref()]);
    command.args(headers.iter().map(|name| format!("--header={name}")));
    command
}

/// A tree of links to each file of `from` under `parts`, so that a test may replace some.
fn linked(from: &Path, parts: &[&str]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mut copy = Command::new("cp");
    copy.current_dir(from).args(["-rs", "--parents"]);
    let status = copy.args(parts.iter().map(|it| from.join(it))).arg(dir.path()).status();
    assert!(status.unwrap().success());
    let copied = dir.path().join(from.strip_prefix("/").unwrap());
    fs::rename(copied, dir.path().join("tree")).unwrap();
    dir
}

fn replace(path: PathBuf, old: &str, new: &str) {
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old));
    fs::remove_file(&path).unwrap();
    fs::write(path, text.replacen(old, new, 1)).unwrap();
}

#[test]
fn a_kernel_is_read_by_its_root_its_include_or_its_uapi() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    require!(libibverbs().and(Kernel::V6_12.available()));
    let parts = ["Makefile", "include/uapi", "include/linux", "arch/x86/include/uapi"];
    let copy = linked(&Kernel::V6_12.source_tree().unwrap(), &parts);
    let root = copy.path().join("tree");
    let verbs = root.join("include/uapi").join(USER_VERBS);

    // Its own Makefile says whether it is newer than ibkit.
    replace(verbs.clone(), "struct ib_uverbs_sge {", "enum { NEW }; struct ib_uverbs_sge {");
    replace(verbs, "__u16 slid;", "__be16 slid;");
    assert_fails(&mut check(&root), 1, &[BROKEN, "MISMATCH  NEW"]);
    replace(root.join("Makefile"), "PATCHLEVEL = 12", "PATCHLEVEL = 13");
    assert_fails(&mut check(root.join("include")), 1, &[BROKEN, "addition  NEW"]);
    for name in ["", "include", "include/uapi"] {
        let mut diff = diff("/usr/include", root.join(name), &[USER_VERBS]);
        assert_fails(&mut diff, 1, &["BREAKS      ib_uverbs_wc.slid"]);
    }

    #[cfg(target_arch = "x86_64")]
    {
        replace(root.join("arch/x86/include/uapi/asm/bitsperlong.h"), "#define", "#error");
        let mut diff = diff("/usr/include", &root, &[USER_VERBS]);
        assert_fails(&mut diff, 1, &["does not compile", "arch/x86"]);
    }
}

#[test]
fn what_a_whole_tree_lacks_is_not_taken_from_the_system() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    require!(libibverbs());
    let copy = linked(Path::new("/usr/include"), &["rdma"]);
    let tree = copy.path().join("tree");
    let included = || diff("/usr/include", &tree, &["rdma/rdma_user_cm.h"]);
    let refused = |words: &[&str]| {
        assert_fails(&mut check(&tree), 1, words);
        assert_fails(&mut included(), 1, words);
    };
    assert_eq!(run(&mut included()).0, 0);

    fs::remove_file(tree.join(USER_SA)).unwrap();
    refused(&["lacks <rdma/ib_user_sa.h>"]);
    assert_eq!(run(check(&tree).args(["--headers", "/usr/include"])).0, 0);
    symlink("gone.h", tree.join(USER_SA)).unwrap();
    refused(&["ib_user_sa.h: it is a dangling link to gone.h"]);
    fs::remove_dir_all(tree.join("rdma")).unwrap();
    symlink("gone", tree.join("rdma")).unwrap();
    refused(&["rdma: it is a dangling link to gone"]);
}

#[test]
fn a_tree_that_gives_nothing_is_refused() {
    ibkit_testing::require!(ibkit_testing::needs::slow());
    require!(libibverbs());
    let (other, new) = (tree("linux/in.h", ""), broken());
    let empty = tempfile::tempdir().unwrap();
    let name = empty.path().to_str().unwrap();
    assert_fails(&mut check(&empty), 1, &[name, "has none of the headers"]);
    assert_fails(check(&new).args(["--headers", name]), 1, &["no header was read from", name]);
    for (old, headers) in [(&empty, &[][..]), (&empty, &[USER_VERBS]), (&other, &[])] {
        let words = [old.path().to_str().unwrap(), "has none of the headers"];
        assert_fails(&mut diff(old, &new, headers), 1, &words);
    }
}

#[test]
fn no_other_directory_stands_in_for_the_tree() {
    let new = broken();
    let dir = new.path().display();
    let diff = || diff("/usr/include", &new, &[USER_VERBS]);
    let found = ["BREAKS      ib_uverbs_wc.slid"];
    for variable in ["CPATH", "C_INCLUDE_PATH"] {
        assert_fails(diff().env(variable, new.path()), 1, &found);
    }
    let refusal = ["in place of /usr/include/rdma/ib_user_verbs.h"];
    assert_fails(diff().env("CC", format!("cc -I{dir}")), 1, &refusal);

    // A sysroot has a `usr/local/include` too, which the compiler searches before `usr/include`.
    let root = tempfile::tempdir().unwrap();
    let (old, local) = (root.path().join("usr/include"), root.path().join("usr/local"));
    fs::create_dir_all(&local).unwrap();
    symlink("/usr/include", &old).unwrap();
    symlink(new.path(), local.join("include")).unwrap();
    let cc = format!("cc -isysroot {}", root.path().display());
    assert_fails(self::diff(&old, &new, &[USER_VERBS]).env("CC", cc), 1, &found);
}

#[test]
fn each_header_that_is_named_is_compared() {
    let diff = |headers| diff("/usr/include", "/usr/include", headers);
    let words = ["neither tree has the header <rdma/ib_user_verb.h>"];
    assert_fails(&mut diff(&[USER_SA, "rdma/ib_user_verb.h"]), 1, &words);
    let (status, report) = json(&mut diff(&["./rdma/ib_user_sa.h", "rdma//ib_user_sa.h"]));
    assert_eq!((status, &report["headers"]), (0, &json!([USER_SA])));
}
