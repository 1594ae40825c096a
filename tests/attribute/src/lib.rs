//! The `#[test]` attribute of the test programs whose tests can skip.

use proc_macro::TokenStream;

/// Adds a function to the tests that `hwtrace_tests::run_tests` runs.
#[proc_macro_attribute]
pub fn test(_: TokenStream, mut function: TokenStream) -> TokenStream {
    let mut tokens = function.clone().into_iter().skip_while(|token| token.to_string() != "fn");
    let name = tokens.nth(1).expect("a test is a function");
    let entry = format!("::hwtrace_tests::register_test!({name});");
    function.extend(entry.parse::<TokenStream>().expect("this is a valid item"));
    function
}
