//! The build script that has ctest check kvm-bindings, without what it cannot translate.

fn main() {
    println!("cargo:rerun-if-changed=../kvm/src");
    let source = std::fs::read_to_string("../kvm/src/x86_64/bindings.rs").unwrap();
    let is_made_up =
        |name: &str| ["__", "Kvm", "_nested_state_data"].iter().any(|it| name.contains(it));
    // Whether the field is a bit-field, a flexible array or of a type that has no name in C.
    let is_untranslatable = move |owner: &str, field: &str| {
        let body = source.split(&format!(" {owner} {{\n    pub ")).nth(1).unwrap_or_default();
        let ty = format!(" {body}")
            .split(&format!(" {field}:"))
            .nth(1)
            .map(|it| it.split(',').next().unwrap().to_lowercase());
        field.starts_with("_bit")
            || field.contains("bindgen")
            || ty.is_some_and(|it| it.contains("bindgen") || it.contains('<'))
    };
    let in_union = is_untranslatable.clone();
    let mut ctest = ctest::TestGenerator::new();
    let include = std::env::var("INCLUDE").unwrap();
    ctest.header("linux/kvm.h").include(&include).include(format!("{include}/x86_64-linux-gnu"));
    ctest.skip_alias(|it| it.ident().contains("bindgen")).flag("-Wno-overflow");
    ctest.rename_type(|name| name.starts_with("_bindgen").then(|| "unsigned".into()));
    ctest.edition(2024).skip_private(true);
    ctest
        .skip_struct(move |it| is_made_up(it.ident()))
        .skip_union(move |it| is_made_up(it.ident()));
    ctest.skip_struct_field(move |it, field| is_untranslatable(it.ident(), field.ident()));
    ctest.skip_union_field(move |it, field| in_union(it.ident(), field.ident()));
    ctest.rename_struct_field(|_, field| field.ident().strip_suffix('_').map(Into::into));
    ctest.alias_is_c_enum(|name| ["kvm_device_type", "sev_cmd_id"].contains(&name));
    ctest.rename_constant(|it| {
        Some(it.ident()[it.ident().find("KVM_")?..].into())
            .filter(|_| it.ident().starts_with(char::is_lowercase))
    });
    ctest::generate_test(&mut ctest, "../kvm/src/lib.rs", "all.rs").unwrap();
}
