//! `#[op]`, which `rtorchptr` and `rtorchptr-ext` re-export and document.

#![forbid(unsafe_code)]

mod expand;
mod function;
mod names;
mod options;
mod signature;

use proc_macro::TokenStream;
use quote::quote;

#[doc(hidden)]
#[proc_macro_attribute]
pub fn op_of_engine(options: TokenStream, item: TokenStream) -> TokenStream {
    op(quote!(::rtorchptr), options, item)
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn op_of_ext(options: TokenStream, item: TokenStream) -> TokenStream {
    op(quote!(::rtorchptr_ext), options, item)
}

/// The function stays as it is, also after an error, so that its callers get none of their own.
fn op(root: proc_macro2::TokenStream, options: TokenStream, mut item: TokenStream) -> TokenStream {
    let expand = || expand::operator(&root, &syn::parse(options)?, &syn::parse(item.clone())?);
    let added = expand().unwrap_or_else(syn::Error::into_compile_error);
    item.extend(TokenStream::from(added));
    item
}
