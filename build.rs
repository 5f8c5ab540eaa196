//! The built-in scenarios and fixtures are compiled in, and cargo does not notice a new file by itself.

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    println!("cargo::rerun-if-changed=crd-fixtures");
}
