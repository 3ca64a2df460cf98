fn main() {
    // A link to the examples, which are the templates of `quorate init`. A package holds a copy.
    println!("cargo::rerun-if-changed=templates");
}
