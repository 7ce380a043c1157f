//! The function that `#[op]` is put on.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, ExprLit, Lit, FnArg, Ident, Pat, Result, Signature, Type};

use crate::options::{is_identifier, is_python_keyword};

pub(crate) struct Parameter {
    pub(crate) ident: Ident,
    /// In the schema.
    pub(crate) name: String,
    pub(crate) declared: Type,
    /// What is taken from torch. For a reference, that is what it refers to.
    pub(crate) owned: TokenStream,
    pub(crate) passed: Passed,
}

#[derive(Clone, Copy)]
pub(crate) enum Passed {
    ByValue,
    Shared,
    Mutable,
}

pub(crate) fn parameters(signature: &Signature) -> Result<Vec<Parameter>> {
    if let Some(keyword) = signature.asyncness {
        return Err(Error::new(keyword.span, "torch waits for an operator, so it cannot be async"));
    }
    if !signature.generics.params.is_empty() {
        let why = "an operator has one schema, so it cannot be generic. Take a guard with no element \
                   type, and choose one with with_float!";
        return Err(Error::new_spanned(&signature.generics, why));
    }
    signature.inputs.iter().map(parameter).collect()
}

fn parameter(input: &FnArg) -> Result<Parameter> {
    let FnArg::Typed(typed) = input else {
        return Err(Error::new_spanned(input, "an operator is a free function, and has no `self`"));
    };
    let ident = match &*typed.pat {
        Pat::Ident(pattern) if is_identifier(&pattern.ident.unraw().to_string()) => {
            pattern.ident.clone()
        }
        other => {
            return Err(Error::new_spanned(
                other,
                "the schema needs an ASCII name for each argument",
            ));
        }
    };
    let (owned, passed) = match &*typed.ty {
        Type::Reference(reference) => (
            owner_of(&reference.elem),
            reference.mutability.map_or(Passed::Shared, |_| Passed::Mutable),
        ),
        Type::Path(it)
            if it.path.segments.last().is_some_and(|last| needs_the_gil(&last.ident)) =>
        {
            return Err(Error::new_spanned(
                it,
                "a kernel runs without the GIL, so it cannot take this",
            ));
        }
        other => (other.to_token_stream(), Passed::ByValue),
    };
    let name = ident.unraw().to_string();
    let name = if is_python_keyword(&name) { name + "_" } else { name };
    Ok(Parameter { name, ident, declared: (*typed.ty).clone(), owned, passed })
}

fn needs_the_gil(name: &Ident) -> bool {
    ["Python", "Bound", "Borrowed", "TensorRef"].iter().any(|it| name == it)
}

fn owner_of(referent: &Type) -> TokenStream {
    match referent {
        Type::Path(it) if it.path.is_ident("str") => quote!(::std::string::String),
        Type::Slice(slice) => {
            let item = &slice.elem;
            quote_spanned!(slice.span()=> ::std::vec::Vec<#item>)
        }
        other => other.to_token_stream(),
    }
}

/// The text of the function's doc comment.
pub(crate) fn doc(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if attribute.path().is_ident("doc") => {
            Some(text.value())
        }
        _ => None,
    };
    let lines = Vec::from_iter(attributes.iter().filter_map(line));
    Vec::from_iter(lines.iter().map(|it| it.strip_prefix(' ').unwrap_or(it))).join("\n")
}
