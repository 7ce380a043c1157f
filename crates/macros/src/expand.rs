//! The `Operator` that `#[op]` adds beside a function. It has no `unsafe`.

use std::iter::zip;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Index, ItemFn, Lit, Result, ReturnType};

use crate::function::{Parameter, Passed, doc, is_named, parameters};
use crate::options::{Backward, BackwardInput, Options};
use crate::signature::Signature;

pub(crate) fn operator(
    root: &TokenStream,
    options: &Options,
    function: &ItemFn,
) -> Result<TokenStream> {
    let (ident, visibility) = (&function.sig.ident, &function.vis);
    let parameters = parameters(&function.sig)?;
    let (ops, interface) = (quote!(#root::__ops), quote!(#root::__ops::Interface));
    let returned = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, returned) => quote!(#returned),
    };
    let output = quote!(<#returned as #ops::Output<#interface>>);

    let [stack, reply] = ["stack", "reply"].map(|name| Ident::new(name, Span::mixed_site()));
    let places = Vec::from_iter(0..parameters.len());
    let idents = Vec::from_iter(parameters.iter().map(|it| &it.ident));
    // An argument may have the function's own name.
    let locals = Vec::from_iter(
        places.iter().map(|place| format_ident!("_{place}", span = Span::mixed_site())),
    );
    let names = parameters.iter().map(|it| &it.name);
    let (takers, passed): (Vec<_>, Vec<_>) = zip(&parameters, &locals)
        .map(|(Parameter { owned, passed, .. }, local)| match passed {
            Passed::ByValue => (quote!(get), quote!(#local)),
            Passed::Shared => {
                (quote!(lend), quote!(::core::borrow::Borrow::<#owned>::borrow(&#local)))
            }
            Passed::Mutable => (quote!(get), quote!(&mut #local)),
            Passed::SharedIfAny => {
                (quote!(get), quote!(#local.as_ref().map(::core::borrow::Borrow::borrow)))
            }
        })
        .collect();
    let owned = Vec::from_iter(parameters.iter().map(|it| &it.owned));
    let arguments =
        Vec::from_iter(owned.iter().map(|it| quote!(<#it as #ops::Argument<#interface>>)));

    let (name, device) = (&options.name, optional(options.device.as_ref().map(|it| quote!(#it))));
    let Options { is_pure, is_composite, .. } = options;
    let (has_shape, doc) = (options.shape.is_some(), doc(&function.attrs));
    let autocast = optional(options.autocast.as_ref().map(|it| quote!(#root::DType::#it)));
    let positional = optional(options.signature.as_ref().map(|it| it.positional.to_token_stream()));
    let defaults = options.signature.as_ref().map(|it| defaults(it, &parameters)).transpose()?;
    let shape = options.shape.as_ref().map(cloned_parts).map(|shape| {
        quote! {
            #(#[allow(unused_variables)] let #idents = #stack.get::<Self, #arguments::Shape>(#places)?;)*
            let shape = || -> #root::Result<Self::Results> { ::core::result::Result::Ok(#shape) };
            #reply.send(&shape().map_err(<#interface as #ops::IsInterface>::failure)?);
        }
    });
    let backward =
        options.backward.as_ref().map(|it| backward(&ops, ident, it, &parameters)).transpose()?;
    let (backward, types_agree) = backward.unzip();
    let backward = optional(backward);
    let check =
        quote_spanned!(ident.span()=> const _: () = <#ident as #ops::Operator>::SIGNATURE.check(););
    let outcome = quote!(::core::result::Result<(), #ops::Failure>);

    Ok(quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types, missing_debug_implementations)]
        #visibility enum #ident {}

        #[allow(unused_mut, clippy::all)]
        impl #ops::Operator for #ident {
            type Interface = #interface;
            type Arguments = (#(#arguments::Shape,)*);
            type Results = #output::Shape;
            const SIGNATURE: #ops::Signature = #ops::Signature {
                name: #name,
                device: #device,
                doc: #doc,
                is_pure: #is_pure,
                is_composite: #is_composite,
                autocast: #autocast,
                positional: #positional,
                arguments: &[#((#names, #arguments::TYPE)),*],
                results: #output::TYPES,
                backward: #backward,
            };
            const HAS_SHAPE: bool = #has_shape;

            #[allow(unused_variables)]
            fn defaults(__defaults: &mut #ops::Defaults<'_, #interface>) {
                #defaults
            }

            #[inline]
            fn kernel(#stack: #ops::Stack<'_>, #reply: #ops::Reply<'_, #interface>) -> #outcome {
                #(let mut #locals = #stack.#takers::<Self, #owned>(#places)?;)*
                #reply.send(&#output::into_results(#ident(#(#passed),*))?);
                ::core::result::Result::Ok(())
            }

            #[allow(unused_variables)]
            fn shape(#stack: #ops::Stack<'_>, #reply: #ops::Reply<'_, #interface>) -> #outcome {
                #shape
                ::core::result::Result::Ok(())
            }
        }

        #check
        #types_agree
    })
}

/// So that `shape = (x, x)` moves nothing twice.
fn cloned_parts(shape: &Expr) -> TokenStream {
    let Expr::Tuple(tuple) = shape else { return shape.to_token_stream() };
    let part = |it: &Expr| match it {
        Expr::Path(_) if it.to_token_stream().to_string() != "None" => {
            quote_spanned!(it.span()=> #it.clone())
        }
        other => other.to_token_stream(),
    };
    let parts = tuple.elems.iter().map(part);
    quote_spanned!(tuple.span()=> (#(#parts,)*))
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(
        quote!(::core::option::Option::None),
        |it| quote!(::core::option::Option::Some(#it)),
    )
}

/// Statements that add each default, as a value of its parameter's type.
fn defaults(signature: &Signature, parameters: &[Parameter]) -> Result<TokenStream> {
    signature.check(parameters)?;
    let each = zip(&signature.arguments, parameters).filter_map(|((_, default), parameter)| {
        let (default, Parameter { name, declared, .. }) = (default.as_ref()?, parameter);
        Some(if matches!(default, Expr::Path(it) if it.path.is_ident("None")) {
            // What the option may hold, such as a guard, need not be a value.
            quote!(let _: #declared = #default; __defaults.add(#name, ());)
        } else if is_named(declared, &["Scalar"]) {
            quote!(__defaults.add(#name, <#declared>::from(#default));)
        } else if is_float_literal(default) {
            // As an `f32`, 0.1 would show as 0.10000000149.
            quote!(let _: #declared = #default; __defaults.add(#name, #default);)
        } else {
            quote!(let __value: #declared = #default; __defaults.add(#name, __value);)
        })
    });
    Ok(each.collect())
}

fn is_float_literal(value: &Expr) -> bool {
    match value {
        Expr::Unary(negated) => is_float_literal(&negated.expr),
        other => matches!(other, Expr::Lit(ExprLit { lit: Lit::Float(_), .. })),
    }
}

/// A `Backward`, and an item that compiles only if that operator takes and gives the right types.
fn backward(
    ops: &TokenStream,
    forward: &Ident,
    Backward { operator, sources, targets }: &Backward,
    parameters: &[Parameter],
) -> Result<(TokenStream, TokenStream)> {
    let place = |name: &Ident, expected: &str| {
        let found = parameters.iter().position(|it| it.ident == *name);
        found.ok_or_else(|| Error::new(name.span(), format!("expected {expected}")))
    };
    let source = |BackwardInput { name, index }: &BackwardInput| -> Result<_> {
        let argument = place(name, "`grad`, `output` or one of the function's arguments");
        let variant = match name.to_string().as_str() {
            "grad" => quote!(Gradient),
            "output" => quote!(Result),
            _ if index.is_some() => {
                return Err(Error::new_spanned(index, "only `grad` and `output` have parts"));
            }
            _ => {
                let place = Index::from(argument?);
                return Ok((
                    quote!(#ops::BackwardInput::Argument(#place)),
                    quote!(arguments.#place),
                ));
            }
        };
        if argument.is_ok() {
            return Err(Error::new(name.span(), "an argument has this name too. Rename that"));
        }
        let (part, place) = (index.iter(), index.as_ref().map_or(quote!(0), |it| quote!(#it)));
        Ok((quote!(#ops::BackwardInput::#variant(#place)), quote!(results #(.#part)*)))
    };
    let (sources, taken): (Vec<_>, Vec<_>) = sources.iter().map(source).collect::<Result<_>>()?;
    if let Some((_, twice)) =
        targets.iter().enumerate().find(|(at, it)| targets[..*at].contains(it))
    {
        return Err(Error::new(twice.span(), "this has one gradient"));
    }
    let targets =
        targets.iter().map(|name| place(name, "one of the function's arguments").map(Index::from));
    let targets = targets.collect::<Result<Vec<_>>>()?;

    let (forward, backward) =
        (quote!(<#forward as #ops::Operator>), quote!(<#operator as #ops::Operator>));
    let (takes, gives) = (quote!((#(#taken.clone(),)*)), quote!((#(arguments.#targets.clone()),*)));
    let (arguments, results) = (quote!(arguments), quote!(results));
    let types_agree = quote_spanned! {operator.span()=>
        #[allow(unused, clippy::all)]
        const _: () = {
            fn types_agree(#arguments: #forward::Arguments, #results: #forward::Results) {
                let backward_takes: #backward::Arguments = #takes;
                let backward_gives: #backward::Results = #gives;
            }
        };
    };
    let backward = quote! {
        #ops::Backward { name: #backward::SIGNATURE.name, sources: &[#(#sources),*], targets: &[#(#targets),*] }
    };
    Ok((backward, types_agree))
}
