//! What must not compile. It is here, and not beside the crate, so that trybuild does not build tch.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
