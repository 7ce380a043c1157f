//! What stands between the brackets of `#[op(..)]`.

use std::mem;

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitInt, LitStr, Path, Result, Token, parenthesized, token};

use crate::names::check_name;
use crate::signature::Signature;

pub(crate) struct Options {
    pub(crate) name: LitStr,
    pub(crate) device: Option<LitStr>,
    pub(crate) is_pure: bool,
    pub(crate) is_composite: bool,
    pub(crate) autocast: Option<Ident>,
    pub(crate) signature: Option<Signature>,
    pub(crate) shape: Option<Expr>,
    pub(crate) backward: Option<Backward>,
}

/// `operator(grad, x, output.1) -> (x, y)`
pub(crate) struct Backward {
    pub(crate) operator: Path,
    pub(crate) sources: Vec<BackwardInput>,
    pub(crate) targets: Vec<Ident>,
}

/// `x` or `grad.1`
pub(crate) struct BackwardInput {
    pub(crate) name: Ident,
    pub(crate) index: Option<LitInt>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name = input.parse().map_err(|error| {
            Error::new(error.span(), "name the operator first, as in #[op(\"mine::scale\")]")
        })?;
        check_name(&name)?;
        let mut options = Self {
            name,
            device: None,
            is_pure: false,
            is_composite: false,
            autocast: None,
            signature: None,
            shape: None,
            backward: None,
        };
        while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
            let key: Ident = input.parse()?;
            let is_repeated = match key.to_string().as_str() {
                "pure" => mem::replace(&mut options.is_pure, true),
                "composite" => mem::replace(&mut options.is_composite, true),
                "device" => options.device.replace(value(input)?).is_some(),
                "autocast" => options.autocast.replace(autocast(input)?).is_some(),
                "signature" => options.signature.replace(value(input)?).is_some(),
                "shape" => options.shape.replace(value(input)?).is_some(),
                "backward" => options.backward.replace(value(input)?).is_some(),
                _ => {
                    let why = "expected `signature`, `shape`, `backward`, `pure`, `composite`, \
                               `autocast` or `device`";
                    return Err(Error::new(key.span(), why));
                }
            };
            let Self { shape, backward, device, .. } = &options;
            if options.is_composite && (shape.is_some() || backward.is_some() || device.is_some()) {
                let why = "a composite operator has no `shape`, `backward` or `device`. It gets them \
                           from the operators that it calls";
                return Err(Error::new(key.span(), why));
            }
            if is_repeated {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
        }
        Ok(options)
    }
}

fn value<T: Parse>(input: ParseStream<'_>) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

fn autocast(input: ParseStream<'_>) -> Result<Ident> {
    match value::<Ident>(input)? {
        dtype if ["F32", "F16", "BF16"].iter().any(|it| dtype == it) => Ok(dtype),
        other => Err(Error::new(other.span(), "expected `F32`, `F16` or `BF16`")),
    }
}

impl Parse for Backward {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (operator, sources) = (Path::parse_mod_style(input)?, list(input)?);
        input.parse::<Token![->]>().map_err(|error| {
            Error::new(
                error.span(),
                "say whose gradients it gives, as in `-> x` or `-> (x, weight)`",
            )
        })?;
        let targets = if input.peek(token::Paren) { list(input)? } else { vec![input.parse()?] };
        Ok(Self { operator, sources, targets })
    }
}

impl Parse for BackwardInput {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name = input.parse()?;
        let index = input.parse::<Option<Token![.]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { name, index })
    }
}

fn list<T: Parse>(input: ParseStream<'_>) -> Result<Vec<T>> {
    let items;
    parenthesized!(items in input);
    Ok(Punctuated::<T, Token![,]>::parse_terminated(&items)?.into_iter().collect())
}
