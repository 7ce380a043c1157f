//! What stands between the brackets of `#[op(..)]`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitInt, LitStr, Path, Result, Token, parenthesized, token};

pub(crate) struct Options {
    pub(crate) name: LitStr,
    pub(crate) device: Option<LitStr>,
    pub(crate) is_pure: bool,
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
        let mut options = Self { name, device: None, is_pure: false, shape: None, backward: None };
        while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
            let key: Ident = input.parse()?;
            if key != "pure" {
                input.parse::<Token![=]>()?;
            }
            let is_repeated = match key.to_string().as_str() {
                "pure" => std::mem::replace(&mut options.is_pure, true),
                "device" => options.device.replace(input.parse()?).is_some(),
                "shape" => options.shape.replace(input.parse()?).is_some(),
                "backward" => options.backward.replace(input.parse()?).is_some(),
                _ => {
                    return Err(Error::new(
                        key.span(),
                        "expected `device`, `shape`, `backward` or `pure`",
                    ));
                }
            };
            if is_repeated {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
        }
        Ok(options)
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
