//! The library's modules import one another in one direction only.

use std::path::Path;

fn sources(path: &Path, found: &mut Vec<String>) {
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| sources(&entry.unwrap().path(), found)),
        Err(_) => found.push(std::fs::read_to_string(path.with_extension("rs")).unwrap()),
    }
}

#[test]
fn a_module_imports_only_those_listed_above_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/datafusion-warper/src");
    let root = std::fs::read_to_string(folder.join("lib.rs")).unwrap();
    let listed = root
        .lines()
        .filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    let modules: Vec<_> = listed.collect();
    assert_eq!(
        modules.len(),
        root.lines()
            .filter(|line| line.trim_start_matches("pub ").starts_with("mod "))
            .count()
    );
    for (at, module) in modules.iter().enumerate() {
        let mut files = Vec::new();
        sources(&folder.join(module), &mut files);
        let code = files.iter().flat_map(|file| file.lines());
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            for path in line.split("crate::").skip(1) {
                let name = path
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .unwrap();
                assert!(
                    modules[..=at].contains(&name),
                    "{module} has `{}`",
                    line.trim()
                );
            }
        }
    }
}
