fn main() {
    // The examples are the templates of `quorate init`.
    println!("cargo::rerun-if-changed=../../examples");
}
