//! What may name an operator or an argument.

use syn::{Error, LitStr, Result};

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

pub(crate) fn check_name(literal: &LitStr) -> Result<()> {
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
