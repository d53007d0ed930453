//! Has the broker built again when a file is added to the console, which it embeds.

fn main() {
    println!("cargo::rerun-if-changed=console");
}
