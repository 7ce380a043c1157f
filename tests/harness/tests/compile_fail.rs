//! What must not compile. It is here, and not beside the crate, so that trybuild does not build tch.

#[test]
fn misuse_does_not_compile() {
    // SAFETY: this is the only test here, so no other thread reads the environment.
    unsafe { std::env::set_var("RTORCHPTR_CHECK_ONLY", "1") };
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
