//! The option `signature = (x, *, by = 0.5)`, as PyO3 spells it.

use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Result, Token, parenthesized};

use crate::function::Parameter;

pub(crate) struct Signature {
    span: proc_macro2::Span,
    /// Each argument's name and default.
    pub(crate) arguments: Vec<(Ident, Option<Expr>)>,
    /// How many of them come before the `*`.
    pub(crate) positional: usize,
}

impl Parse for Signature {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let items;
        let span = parenthesized!(items in input).span.join();
        let (mut arguments, mut star) = (Vec::<(Ident, Option<Expr>)>::new(), None);
        while !items.is_empty() {
            if items.peek(Token![/]) {
                return Err(items.error("torch lets every argument be given by name. Drop the `/`"));
            } else if let Some(token) = items.parse::<Option<Token![*]>>()? {
                if star.replace(arguments.len()).is_some() || !items.peek(Token![,]) {
                    let why = "an operator has no *args or **kwargs, and one `*` at most, which its \
                               keyword-only arguments follow. For several values, take a Vec";
                    return Err(Error::new(token.span, why));
                }
            } else {
                let name: Ident = items.parse()?;
                let default =
                    items.parse::<Option<Token![=]>>()?.map(|_| items.parse()).transpose()?;
                let follows_default = arguments.last().is_some_and(|(_, it)| it.is_some());
                if star.is_none() && default.is_none() && follows_default {
                    let why = "this follows an argument with a default. Give it one too, or put it after a `*`";
                    return Err(Error::new(name.span(), why));
                }
                arguments.push((name, default));
            }
            if !items.is_empty() {
                items.parse::<Token![,]>()?;
            }
        }
        Ok(Self { span, positional: star.unwrap_or(arguments.len()), arguments })
    }
}

impl Signature {
    /// Fails unless it names just the function's parameters, in their order.
    pub(crate) fn check(&self, parameters: &[Parameter]) -> Result<()> {
        if self.arguments.iter().map(|(name, _)| name).eq(parameters.iter().map(|it| &it.ident)) {
            return Ok(());
        }
        let names = Vec::from_iter(parameters.iter().map(|it| it.ident.to_string())).join(", ");
        Err(Error::new(
            self.span,
            format!("list the function's arguments in their order: ({names})"),
        ))
    }
}
