//! What stands between the brackets of `#[op(..)]`.

use std::mem;

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitInt, LitStr, Path, Result, Token, parenthesized, token};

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

/// torch's parser takes no others.
pub(crate) fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// torch.compile writes its calls as Python, where such a word cannot be a name.
pub(crate) fn is_python_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "\
        False None True and as assert async await break class continue def del elif else except finally \
        for from global if import in is lambda nonlocal not or pass raise return try while with yield";
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}

fn check_name(literal: &LitStr) -> Result<()> {
    let whole = literal.value();
    let refuse = |why: &str| {
        Err(Error::new(literal.span(), format!("{whole:?} cannot name an operator: {why}")))
    };
    let Some((namespace, rest)) = whole.split_once("::") else {
        return refuse("it needs a namespace of your own, as in \"mine::scale\"");
    };
    if !rest.splitn(2, '.').chain([namespace]).all(is_identifier) {
        return refuse(
            "write namespace::name or namespace::name.overload, in ASCII letters, digits and `_`",
        );
    }
    if rest.split('.').chain([namespace]).any(is_python_keyword) {
        return refuse("torch.compile writes it as Python, where part of it is a keyword");
    }
    if ["aten", "prim", "prims"].contains(&namespace) {
        return refuse("that namespace is torch's");
    }
    if rest.ends_with(".default") || rest.split('.').any(|part| part.starts_with("__")) {
        return refuse("torch keeps `default` and names that start with `__` for itself");
    }
    Ok(())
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
