//! The function that `#[op]` is put on.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, Expr, ExprLit, FnArg, GenericArgument, Ident, Lit, Pat, PathArguments,
    Result, ReturnType, Signature, Type, TypeArray, TypeSlice,
};

use crate::names::{is_identifier, is_python_keyword};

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
    /// As an `Option<&T>`.
    SharedIfAny,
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
    if let ReturnType::Type(_, returned) = &signature.output
        && is_named(
            only_argument(returned, "Result").unwrap_or(returned),
            &["Buffer", "Contiguous", "DeviceRead", "DeviceWrite", "ReadGuard", "WriteGuard"],
        )
    {
        let why = "return a TensorPtr, as from Buffer::collect(values)?.into_tensor(shape). An operator \
                   that only writes to an argument returns nothing";
        return Err(Error::new_spanned(returned, why));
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
    let (owned, passed) = match (&*typed.ty, only_argument(&typed.ty, "Option")) {
        (Type::Reference(it), _) if it.mutability.is_none() => (owner_of(&it.elem), Passed::Shared),
        (Type::Reference(it), _) => (owner_of(&it.elem), Passed::Mutable),
        (_, Some(Type::Reference(it))) if it.mutability.is_none() => {
            let owner = owner_of(&it.elem);
            (quote_spanned!(typed.ty.span()=> ::core::option::Option<#owner>), Passed::SharedIfAny)
        }
        (other, _) => (other.to_token_stream(), Passed::ByValue),
    };
    if let Some(why) = mistake(&typed.ty) {
        return Err(Error::new_spanned(&typed.ty, why));
    }
    let name = ident.unraw().to_string();
    let name = if is_python_keyword(&name) { name + "_" } else { name };
    Ok(Parameter { name, ident, declared: (*typed.ty).clone(), owned, passed })
}

/// What is wrong with a type that the compiler would take, or would refuse with no advice.
fn mistake(declared: &Type) -> Option<&'static str> {
    let (referent, is_mutable) = match declared {
        Type::Reference(it) => (&*it.elem, it.mutability.is_some()),
        other => (other, false),
    };
    let item = match referent {
        Type::Slice(TypeSlice { elem, .. }) | Type::Array(TypeArray { elem, .. }) => Some(&**elem),
        other => only_argument(other, "Vec"),
    };
    if is_named(referent, &["Python", "Bound", "Borrowed", "TensorRef"]) {
        Some(
            "a kernel runs without the GIL, so it cannot take this. For a tensor, take a &TensorPtr",
        )
    } else if ["Contiguous", "ReadGuard", "WriteGuard"].iter().any(|guard| {
        only_argument(referent, guard).is_some_and(|it| is_named(it, &["usize", "isize"]))
    }) {
        Some("a tensor of indices holds i64")
    } else if matches!(item, Some(Type::Reference(_))) {
        Some("a list owns its items. Take a &[TensorPtr] or a &[String]")
    } else if is_mutable && is_named(referent, &["TensorPtr"]) {
        Some("to write to a tensor, take a TensorMut or a WriteGuard")
    } else if is_mutable && item.is_some_and(|it| is_named(it, &["f32", "f64", "i32", "i64", "u8"]))
    {
        Some("this is a copy of a Python list. To write to a tensor, take a WriteGuard<T>")
    } else {
        None
    }
}

pub(crate) fn is_named(it: &Type, names: &[&str]) -> bool {
    let Type::Path(it) = it else { return false };
    it.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// The `T` of a `name<T>`.
fn only_argument<'a>(outer: &'a Type, name: &str) -> Option<&'a Type> {
    let Type::Path(outer) = outer else { return None };
    let last = outer.path.segments.last().filter(|it| it.ident == name)?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let Some(GenericArgument::Type(inner)) = arguments.args.first() else { return None };
    Some(inner)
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
